"""Preferences about running sums under two objectives that conflict: being right, and being brief.

The shortest reply is a guess, and a right one mostly needs the steps.
"""

from pydantic import PositiveInt

from rlx.data import Part, Row
from rlx.testbed import correct, sums
from rlx.testbed.problems import below, problems
from rlx.testbed.running_sums import BASE, TERMS, work_out

_LONGEST_REPLY = 18  # Five steps, three of filler, and the answer.


def brevity(completion: str) -> float:
    """1 for no text, falling evenly to 0 at the length of the longest demonstration."""
    return max(1 - len(completion) / _LONGEST_REPLY, 0.0)


def objective_pairs(part: Part = "train", count: PositiveInt = 1024) -> list[Row]:
    """Pairs that are ordered by `correct` where `objective` is 0, and by `brevity` where it is 1.

    Both sides are drawn like the demonstrations of `sums`, with a tenth of the steps wrong.
    """
    rows, drawn = sums(part, count), problems(part, count, 3, 5, TERMS)
    for index, (row, (digits, rng)) in enumerate(zip(rows, drawn, strict=True)):
        objective, by_score = index % 2, dict[float, str]()
        while len(by_score) < 2:
            steps, total = work_out(digits, rng, slips=0.1, filler=0.2)
            reply = f"={below(rng, BASE)}" if rng.random() < 0.3 else f"{steps}={total}"
            by_score[brevity(reply) if objective else correct(reply, row["answer"])] = reply
        worse, better = (by_score[score] for score in sorted(by_score))
        kept = {name: row[name] for name in ("prompt", "answer")}
        rows[index] = kept | {"chosen": better, "rejected": worse, "objective": objective}
    return rows
