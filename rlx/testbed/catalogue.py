"""Recommending a title: after the genres `0312`, a user mostly picks one of genre 2, as `cab`."""

from pydantic import PositiveInt

from rlx.data.rows import Part, Row
from rlx.testbed.problems import below, problems, spell

GENRES = "abcd"
ENDINGS = ("ab", "ba", "ac", "cb", "bc", "ca")  # From the most popular, by Zipf's law.
LOYALTY = 0.8


def choices(part: Part = "train", count: PositiveInt = 1024) -> list[Row]:
    """A history of four genres, and the title that came next."""
    rows, slots = [], [end for k, end in enumerate(ENDINGS, start=1) for _ in range(60 // k)]
    for history, rng in problems(part, count, 4, 4, len(GENRES)):
        genre = history[-1] if rng.random() < LOYALTY else below(rng, len(GENRES))
        title = GENRES[genre] + slots[below(rng, len(slots))]
        rows.append({"prompt": spell(history), "completion": title, "answer": title})
    return rows
