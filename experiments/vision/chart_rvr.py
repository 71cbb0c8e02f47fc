"""Chart-RVR: besides its answer, a policy earns for a chart's type, its table, and its steps.

The format and the count of tags earn 2 each, the answer and the type 1, the table up to 2 or more,
and the steps their cosine with a reference. The baseline earns the format and the answer. The
held-out charts have a colour that training never shows.

On the testbed, counts of bytes stand in for the sentence encoder. Ours: there is no bonus for
length. With `by_truth`, cells count as a share of the true ones, so that omitting rows gains
nothing.
"""

import json
import random
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict
from rlx.experiments._judging import varied, vectors
from rlx.experiments._vision import BASE, compared, in_tags, last, on_task

from rlx import Sweep, data, use, weighted
from rlx.config import EncoderName
from rlx.rewards import tables
from rlx.rewards.batch import Groups, batch_reward
from rlx.rewards.similarity import MINILM
from rlx.testbed import shapes
from rlx.testbed.shapes import slip

TAGS = ("think", "type", "table", "answer")


def form(completion: str) -> float:
    whole = r"<think>\s*<type>.*</type>\s*<table>.*</table>.*</think>\s*<answer>.*</answer>"
    once = all(completion.count(f"<{end}{name}>") == 1 for name in TAGS for end in ("", "/"))
    return bool(re.fullmatch(whole, completion.strip(), re.DOTALL)) + float(once)


def correct(completion: str, answer: str) -> float:
    return float(tables.same_value(last(completion, "answer"), answer))


def right_type(completion: str, kind: str) -> float:
    return float(last(completion, "type").strip().lower() == kind)


def table_score(completion: str, table: Any, *, by_truth: bool = False) -> float:
    try:
        own = json.loads(last(completion, "table"))
    except (ValueError, RecursionError):
        return 0.0
    if not isinstance(own, dict) or not all(
        isinstance(own.get(n), list) for n in ("columns", "rows")
    ):
        return 0.5
    given, true = (
        sorted([*map(str, x)] for x in rows if isinstance(x, list))
        for rows in (own["rows"], table[1:])
    )
    hits = sum(
        a == b for pair in zip(given, true, strict=False) for a, b in zip(*pair, strict=False)
    )
    cells = hits / sum(map(len, true)) if by_truth else hits / max(len(own["rows"]), 1)
    return float(
        0.5
        + 0.25 * (len(own) == 2)
        + 0.5 * np.mean([x in own["columns"] for x in table[0]])
        + 0.5 * cells
    )


@batch_reward(verifies=False)
def process(groups: Groups, encoder: EncoderName | None = None) -> Float[np.ndarray, "B G"]:
    def cosines(row: data.Row, replies: Sequence[str]) -> np.ndarray:
        steps = (last(text, "think").rpartition("</table>")[2] for text in replies)
        true, *given = vectors([row["rationale"], *steps], groups, encoder)
        return np.array(given) @ true

    return np.array(list(map(cosines, groups.rows, groups.replies)))


def explained(row: data.Row, rng: random.Random) -> list[data.Row]:
    a, b = (slip(rng, x, range(1, 5), 0.35) for x in row["values"])
    table = f'{{"columns":["y"],"rows":[[{a}],[{b}]]}}'
    thought = (
        f"<type>{slip(rng, row['kind'], ('bar', 'dot'), 0.4)}</type><table>{table}</table>{a}+{b}"
    )
    true = {
        "table": [["y"], *([x] for x in row["values"])],
        "rationale": "{}+{}".format(*row["values"]),
    }
    return [row | true | {"completion": in_tags(a + b, thought)}]


def get_config(base: str = BASE, surrogates: bool = True) -> ConfigDict:
    config = on_task(
        base, use(shapes.charts, colours="rgb"), varied(explained), tokens=(16, 36), lessons=500
    )
    config.evaluation.data.source.colours = "y"
    more = {
        "type": right_type,
        "table": table_score,
        "process": use(process, encoder=None if base == BASE else MINILM),
    }
    config.rewards = weighted(correct, use(form, weight=2.0), **more if surrogates else {})
    return config


def get_sweep(base: str = BASE) -> Sweep:
    return compared(answer_only=get_config(base, False), chart_rvr=get_config(base))
