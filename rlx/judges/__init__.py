"""Generative judges: a template, a model and a parser.

A judge is a component `(judging, cases, **options)` that gives each case a list of `Judgment`s.
`ask` is the plain one, the presets configure it, and `panels` builds judges out of others.
"""

from rlx.judges import lessons, panels, parsers, rubrics
from rlx.judges.asking import ask
from rlx.judges.cases import Case, Judging, Judgment, Judgments
from rlx.judges.presets import (
    by_principle,
    by_reference,
    by_rubric,
    by_step,
    criteria_writer,
    listwise,
    pairwise,
    pointwise,
)
from rlx.judges.questions import Form, form_of

__all__ = [
    "Case",
    "Form",
    "Judging",
    "Judgment",
    "Judgments",
    "ask",
    "by_principle",
    "by_reference",
    "by_rubric",
    "by_step",
    "criteria_writer",
    "form_of",
    "lessons",
    "listwise",
    "pairwise",
    "panels",
    "parsers",
    "pointwise",
    "rubrics",
]
