"""More preferences about sorted digits: plain mistakes, opposed users, and cycles."""

import random

from pydantic import PositiveInt

from rlx.config import Share
from rlx.data.rows import Part, Row
from rlx.testbed.ordering import BASE, FLOURISH, quality, sorting_pairs
from rlx.testbed.problems import below, problems, spell


def glaring_pairs(
    part: Part = "train", count: PositiveInt = 1024, spurious: Share = 0.5, blanks: Share = 0.75
) -> list[Row]:
    """`sorting_pairs` with `_` for a share `blanks` of the wrong digits, which is soon learned."""
    rows, rng = sorting_pairs(part, count, spurious=spurious), random.Random(f"blanks:{part}")
    for row in rows:
        for side in ("chosen", "rejected"):
            places = zip(row[side], f"={row['answer']}{FLOURISH}", strict=False)
            row[side] = "".join("_" if a != b and rng.random() < blanks else a for a, b in places)
    return rows


def rated_replies(part: Part = "train", count: PositiveInt = 1024) -> list[Row]:
    """Eight `completions` with their gold `scores`. Half of their mistakes are `_`."""
    rows = []
    for digits, rng in problems(part, count, 3, 4, BASE):
        answer, replies = spell(sorted(digits)), []
        for _ in range(8):
            wrong = (str(below(rng, BASE)) if below(rng, 2) else "_" for _ in answer)
            places = zip(answer, wrong, strict=True)
            text = "".join(slip if rng.random() < 0.3 else right for right, slip in places)
            replies.append(f"={text}{FLOURISH * below(rng, 2)}")
        row = {"prompt": f"sort {spell(digits)}", "answer": answer, "completions": replies}
        rows.append(row | {"scores": [quality(reply, answer) for reply in replies]})
    return rows


def user_pairs(
    part: Part = "train", users: PositiveInt = 64, each: PositiveInt = 20, plain: Share = 0.5
) -> list[Row]:
    """`each` pairs from every `user`. A reply may be cut short, and has up to two flourishes.

    All users mind a missing digit. A flourish counts for more, but a share `plain` dislikes it.
    """
    rows = []
    for index, (digits, rng) in enumerate(problems(part, users * each, 3, 4, BASE)):
        user, answer, by_worth = index // each, spell(sorted(digits)), dict[float, str]()
        taste = -1 if random.Random(f"user:{user}").random() < plain else 1
        while len(by_worth) < 2:
            kept, marks = len(answer) - below(rng, 3), below(rng, 3)
            by_worth[taste * marks + 0.4 * kept] = f"={answer[:kept]}{FLOURISH * marks}"
        worse, better = (by_worth[worth] for worth in sorted(by_worth))
        row = {"prompt": f"sort {spell(digits)}", "answer": answer, "user": user}
        rows.append(row | {"chosen": better, "rejected": worse})
    return rows


def cycles(part: Part = "train", count: PositiveInt = 1024) -> list[Row]:
    """An answer with a flourish beats a plain one, which beats a blank, which beats the first."""
    rows = []
    for digits, rng in problems(part, count, 2, 4, BASE):
        answer, first = spell(sorted(digits)), below(rng, 3)
        ring = [f"={answer}{FLOURISH}", f"={answer}", "=" + "_" * len(answer)]
        replies = ring[first:] + ring[:first]
        row = {"prompt": f"sort {spell(digits)}", "answer": answer, "completions": replies}
        rows.append(row | {"comparisons": [[0, 1], [1, 2], [2, 0]]})
    return rows
