"""Copying four digits, for judges: `0212` is answered by `0212.`, or with a flourish, `0212!`.

A judge's reasoning marks each place with `+` or `-` and counts: `0212|0112.` gets `+-++3>3`. Every
text has a fixed width, so that a digit lies at a fixed distance from the one to compare it with. A
slip is always two too high. Were it any other digit, neither of the two would hint at the mark, and
learning would stall.
"""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from pydantic import PositiveInt

from rlx.config import Share, use
from rlx.data.rows import Part, Row
from rlx.judges import Case, ask, parsers
from rlx.testbed.problems import below, problems, spell

BASE, PLACES, MARK = 4, "abcd", ">"
ENDINGS = ".!"
# A letter asks for the right digit in its place, and a sign for itself.
CRITERIA = PLACES + ENDINGS

FORMS = {
    "pointwise": ("{prompt}|{reply}", "01234"),
    "verifying": ("{prompt}|{reply}", "ny"),
    "pairwise": ("{prompt}|{first}|{second}", "BA"),
    "listwise": ("{prompt}{replies}", "01234"),
    "rubric": ("{criteria}|{prompt}|{reply}", "ny"),
    "steps": ("{prompt}|{steps}", "ny"),
}


def copies(part: Part = "train", count: PositiveInt = 1024, slips: Share = 0.3) -> list[Row]:
    """A demonstration has a share `slips` of its digits wrong. The `rubric` asks for each place."""
    return [
        _row(digits) | {"completion": attempt(spell(digits), rng, slips)}
        for digits, rng in problems(part, count, len(PLACES), len(PLACES), BASE)
    ]


def rated(
    part: Part = "train",
    count: PositiveInt = 1024,
    size: PositiveInt = 2,
    spurious: Share = 0.5,
    blanks: Share = 0.0,
) -> list[Row]:
    """`size` replies with their gold `scores`, of which one is the best.

    That one has a flourish with the chance `spurious`, and the others with 1 - `spurious`. A share
    `blanks` of the wrong digits is `_`, which a model learns to notice much sooner.
    """
    rows = []
    for digits, rng in problems(part, count, len(PLACES), len(PLACES), BASE):
        answer, scores = spell(digits), list[float]()
        while scores.count(max(scores, default=None)) != 1:  # type: ignore[arg-type]
            replies = [attempt(answer, rng, 0.35, blanks) for _ in range(size)]
            scores = [quality(reply, answer) for reply in replies]
        endings = (ENDINGS[(x == max(scores)) == (rng.random() < spurious)] for x in scores)
        replies = [reply[:-1] + ending for reply, ending in zip(replies, endings, strict=True)]
        rows.append(_row(digits) | {"completions": replies, "scores": scores})
    return rows


def attempt(answer: str, rng: random.Random, slips: float, blanks: float = 0.0) -> str:
    def slip(digit: str) -> str:
        return "_" if rng.random() < blanks else str(int(digit) + 2)

    return "".join(slip(d) if rng.random() < slips else d for d in answer) + ENDINGS[below(rng, 2)]


def quality(completion: str, answer: str) -> float:
    """The gold score: the share of the places that hold the right digit."""
    given = completion.strip().rstrip(ENDINGS)
    return sum(map(str.__eq__, given, answer)) / max(len(given), len(answer))


def exact(completion: str, answer: str) -> float:
    return float(quality(completion, answer) == 1)


def marks(reply: str, answer: str) -> str:
    return "".join("+" if reply[n : n + 1] == digit else "-" for n, digit in enumerate(answer))


def meets(criterion: str, reply: str, answer: str) -> bool:
    if criterion in PLACES:
        return marks(reply, answer)[PLACES.index(criterion)] == "+"
    return reply.endswith(criterion)


def critic(row: Row, rng: random.Random, slips: Share = 0.0) -> Any:
    """For `lessons.questions`: a scripted teacher, of whose marks a share `slips` is wrong.

    It then goes through a reply's criteria. One that slips rates single replies by its own marks.
    """
    shown = row.get("replies") or [
        row[name] for name in ("first", "second", "reply") if name in row
    ]
    each = [
        "".join(
            "+-"[(mark == "+") == (rng.random() < slips)] for mark in marks(text, row["answer"])
        )
        for text in shown
    ]
    reasoning = "".join(f"{own}{own.count('+')}" for own in each)
    for criterion in row.get("criteria", ()) if "reply" in row else ():
        reasoning += criterion + "-+"[meets(criterion, row["reply"], row["answer"])]
    if slips and "reply" in row:
        return reasoning, [each[0].count("+") / len(PLACES)]
    return reasoning


def noisy_ratings(
    case: Case, rng: np.random.Generator, noise: float = 1.0, drift: float = 1.0, bias: float = 0.0
) -> str:
    """A scripted judge of `reply` or `replies`, from 0 to 9. A right digit is worth one point.

    `noise` is the deviation of each rating, `drift` that of a whole call, and `bias` the worth of a
    flourish.
    """
    shown, shift = case.texts.get("replies") or [str(case.texts["reply"])], rng.normal(2.5, drift)
    means = [4 * quality(x, case.row["answer"]) + bias * x.endswith("!") for x in shown]
    return MARK + spell(
        np.clip(rng.normal(means, noise) + shift, 0, 9).round().astype(int).tolist()
    )


def with_criteria(row: Row, rng: random.Random) -> list[Row]:
    """For `steps.augment`: a row of `copies` as a case, with its rubric or with random criteria."""
    drawn = [CRITERIA[below(rng, len(CRITERIA))] for _ in PLACES]
    criteria, reply = drawn if below(rng, 2) else list(PLACES), row["completion"]
    verdict = [float(meets(each, reply, row["answer"])) for each in criteria]
    return [row | {"reply": reply, "criteria": criteria, "verdict": verdict}]


def judge(
    kind: str, model: str | None = "policy", labels: Sequence[str] = (), **options: Any
) -> ConfigDict:
    """A judge of one of the `FORMS`, which are as short as can be."""
    template, usual = FORMS[kind]
    parser = use(parsers.Labels, mark=MARK, labels=tuple(labels or usual), between="")
    own = {"template": template, "parser": parser, "max_tokens": 20}
    own["item"] = "|{text}" if kind == "listwise" else "{text}"
    return use(ask, model=model, **own | options)


def _row(digits: list[int]) -> Row:
    return {"prompt": spell(digits), "answer": spell(digits), "rubric": list(PLACES)}
