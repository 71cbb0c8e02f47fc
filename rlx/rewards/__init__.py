"""Host rewards, which are plain functions of a completion and its row, and their grader.

Workers import this package, so it does without JAX. The batch rewards need that, and are imported
by name: `learned`, `process`, `judged`, `intrinsic`, `similarity`, `turns` and `judge_training`.
"""

from collections.abc import Callable, Mapping
from typing import Any

from rlx.rewards import extraction
from rlx.rewards.adapters import trl
from rlx.rewards.choices import multiple_choice
from rlx.rewards.claims import cooccurrence
from rlx.rewards.corpus import passages
from rlx.rewards.estimates import closeness
from rlx.rewards.grader import Grader, Grades
from rlx.rewards.grounding import (
    box_iou,
    gaussian_box,
    interval_iou,
    mask_iou,
    matched_boxes,
    point_in_box,
)
from rlx.rewards.mathematics import math
from rlx.rewards.programs import each_python_test, python_tests
from rlx.rewards.protocol import Sample, checked_by, itemized, per_group, stepwise
from rlx.rewards.queries import sql, sql_equivalent, sql_overlap, sql_schema
from rlx.rewards.reasoning import key_steps, numbered_steps, steps_then_answer
from rlx.rewards.shaping import finished, length_penalty, repetition_penalty, tags
from rlx.rewards.tables import chart_data, table_similarity
from rlx.rewards.text import exact_match, f1, unigram_overlap
from rlx.rewards.tools import Call, calls_in, tool_call_overlap, tool_calls
from rlx.rewards.traces import each_state, returned_value
from rlx.sandbox.worker import blame_input

SHIPPED: Mapping[str, Callable[..., Any]] = {
    "math": math,
    "multiple_choice": multiple_choice,
    "exact_match": exact_match,
    "f1": f1,
    "closeness": closeness,
    "unigram_overlap": unigram_overlap,
    "key_steps": key_steps,
    "numbered_steps": numbered_steps,
    "steps_then_answer": steps_then_answer,
    "cooccurrence": cooccurrence,
    "python_tests": python_tests,
    "each_python_test": each_python_test,
    "each_state": each_state,
    "returned_value": returned_value,
    "sql": sql,
    "sql_equivalent": sql_equivalent,
    "sql_overlap": sql_overlap,
    "sql_schema": sql_schema,
    "tool_calls": tool_calls,
    "tool_call_overlap": tool_call_overlap,
    "box_iou": box_iou,
    "gaussian_box": gaussian_box,
    "interval_iou": interval_iou,
    "mask_iou": mask_iou,
    "matched_boxes": matched_boxes,
    "point_in_box": point_in_box,
    "chart_data": chart_data,
    "table_similarity": table_similarity,
    "tags": tags,
    "finished": finished,
    "length_penalty": length_penalty,
    "repetition_penalty": repetition_penalty,
    "trl": trl,
}

__all__ = [
    "Call",
    "Grader",
    "Grades",
    "Sample",
    "blame_input",
    "box_iou",
    "calls_in",
    "chart_data",
    "checked_by",
    "closeness",
    "cooccurrence",
    "each_python_test",
    "each_state",
    "exact_match",
    "extraction",
    "f1",
    "finished",
    "gaussian_box",
    "interval_iou",
    "itemized",
    "key_steps",
    "length_penalty",
    "mask_iou",
    "matched_boxes",
    "math",
    "multiple_choice",
    "numbered_steps",
    "passages",
    "per_group",
    "point_in_box",
    "python_tests",
    "repetition_penalty",
    "returned_value",
    "sql",
    "sql_equivalent",
    "sql_overlap",
    "sql_schema",
    "steps_then_answer",
    "stepwise",
    "table_similarity",
    "tags",
    "tool_call_overlap",
    "tool_calls",
    "trl",
    "unigram_overlap",
]
