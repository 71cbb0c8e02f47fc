"""Data steps and small functions that the experiments with judges share."""

import random
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict

from rlx import credit, data, recipes, use
from rlx.config import Component, Part
from rlx.data.labels import unlabelled
from rlx.judges import Case, Form, Judging, lessons
from rlx.judges.parsers import Labels
from rlx.rewards.batch import Groups
from rlx.testbed import copying
from rlx.types import Rollouts, Scores


def pipe(source: ConfigDict, *steps: Part) -> ConfigDict:
    return recipes.piped(source, **{f"step_{n}": step for n, step in enumerate(steps, 1)})


def updated(by: Any, **options: Any) -> ConfigDict:
    return use(data.steps.update, by=use(by, **options))


def varied(by: Any, **options: Any) -> ConfigDict:
    return use(data.steps.augment, by=use(by, **options), originals=False)


def true_steps(row: data.Row) -> data.Row:
    marks = copying.marks(row["reply"], row["answer"])
    return {"steps": [row["reply"]], "verdict": [float(mark == "+") for mark in marks]}


def by_script(row: data.Row, rng: random.Random, column: str, script: Component) -> list[data.Row]:
    return [row | {column: script(row, rng)}]


def filled(rows: Iterable[data.Row], template: str, column: str | None) -> Iterator[data.Row]:
    """Demonstrations: the filled template, and as its completion the `column`."""
    form = Form(template, Labels(), "{text}")
    for row in rows:
        answer = {"completion": row[column]} if column else {}
        yield {"prompt": form.question(Case(row, {})), "origin": row, **answer}


def answered(rows: Iterable[data.Row], column: str) -> Iterator[data.Row]:
    return (row["origin"] | {column: row["completions"][0]} for row in rows)


def said(judging: Judging, writer: Component, cases: Sequence[Case]) -> list[str]:
    """What a `Bench.writer` answers in each case, or nothing."""
    return [
        own[0].criteria[0].text if own[0].criteria else "" for own in judging.ask(writer, cases)
    ]


def vectors(
    texts: Sequence[str], groups: Groups | None = None, encoder: str | None = None
) -> Float[np.ndarray, "N E"]:
    """Of unit length: the encoder's embeddings, or else the counts of the texts' bytes."""
    if groups and encoder:
        return np.stack([each.sentence for each in groups.encoder(encoder).embed(list(texts))])
    counts = np.array([np.bincount(list(text.encode()) or [0], minlength=256) for text in texts])
    return counts / np.linalg.norm(counts, axis=1, keepdims=True)


def right_ones(rows: Iterable[data.Row], most: int = 1) -> Iterator[data.Row]:
    """A row for each of the first distinct samples that have full marks."""
    for row in rows:
        each = zip(row["completions"], row["scores"], strict=True)
        for text in [*dict.fromkeys(text for text, score in each if text and (score or 0) >= 1)][
            :most
        ]:
            yield unlabelled(row) | {"completion": text}


def first_sample(row: data.Row) -> data.Row:
    """As if there had been only one."""
    return {name: row[name][:1] for name in ("completions", "scores", "finished")}


def asked_as(rows: Iterable[data.Row], judge: Component) -> Iterator[data.Row]:
    """The same answers, to another judge's question."""
    for row in rows:
        (new,) = lessons.questions([row | {"prompt": row["request"]}], judge)
        yield row | {"prompt": new["prompt"]}


def hinted(row: data.Row, rng: random.Random, hint: str, share: float = 1.0) -> list[data.Row]:
    """A pair with its winner as the `note`, where `hint` has {}."""
    note = hint.format("BA"[round(row["verdict"][0])])
    return [row | {"note": note * (rng.random() < share)}]


def tenth(rows: Iterable[data.Row], labelled: bool) -> Iterator[data.Row]:
    """Every tenth row, or all the others."""
    return (row for n, row in enumerate(rows) if (n % 10 == 0) == labelled)


def confident(rows: Iterable[data.Row], above: float) -> Iterator[data.Row]:
    """Pairs as a judge's `scores` order them, where its winner's is `above` that."""
    for row in rows:
        if None not in row["scores"] and max(row["scores"]) > above + 1e-6:
            texts = data.labels.completions_of(row)[:: 1 if row["scores"][0] > 0.5 else -1]
            yield unlabelled(row) | dict(zip(("chosen", "rejected"), texts, strict=True))


def carry(scores: Scores, rollouts: Rollouts, channels: tuple[str, ...]) -> Scores:
    """Hands watched channels to the loss, with no part in the advantage."""
    return credit.each(scores, channels, lambda channel: channel.replace(weight=0.0))
