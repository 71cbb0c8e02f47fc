"""Models that write a weighted checklist for a prompt and a user's `summary`.

On the testbed the summary names the place that matters most, which counts for more than all the
others.
"""

import random
from collections.abc import Iterator
from typing import Any

from ml_collections import ConfigDict
from rlx.experiments._judges import Bench
from rlx.experiments._judging import filled, pipe

from rlx import data, judges, use
from rlx.judges import parsers
from rlx.testbed import copying

LEAD = "<user>\n{summary}\n</user>\n\n"


def with_priority(row: data.Row, rng: random.Random) -> Iterator[data.Row]:
    place, answer = copying.PLACES[int(rng.random() * 4)], row["answer"]
    scores = [
        (3 * copying.meets(place, text, answer) + 4 * copying.quality(text, answer)) / 7
        for text in row["completions"]
    ]
    yield row | {"summary": place, "scores": scores}


def writer(bench: Bench, model: str = "policy", **more: Any) -> ConfigDict:
    if not bench.is_tiny:
        usual = judges.criteria_writer(None).template
        return judges.criteria_writer(model, template=LEAD + usual, **more)
    parser = use(parsers.Criteria, mark=bench.mark, pattern=r"(?P<text>[a-d.!])(?P<weight>\d+)?")
    return judges.criteria_writer(
        model, template="{summary}|{prompt}", parser=parser, max_tokens=20, **more
    )


def checklist(weights: dict[str, int], tiny: bool) -> str:
    """As the writer should give it."""
    if tiny:
        return copying.MARK + "".join(f"{text}{weight}" for text, weight in weights.items())
    return "Criteria:\n" + "\n".join(f"- [{weight}] {text}" for text, weight in weights.items())


def questions(bench: Bench, rows: ConfigDict, column: str | None = "checklist") -> ConfigDict:
    template = writer(bench).template.replace("{format}", parsers.Criteria().instruction())
    return pipe(rows, use(filled, template=template, column=column))
