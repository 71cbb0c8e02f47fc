"""DG-PRM: criteria are retrieved from a tree, and only a reply that dominates is preferred.

A judge writes criteria from labelled pairs. Near copies merge, and the rest cluster under parents.
For each prompt, an analysis picks the nearest parents, and of their children those near it. Samples
are scored on each. DPO then prefers those on the Pareto front to those that they dominate. The
baseline orders as many pairs by one criterion, drawn at random.

Ours: the thresholds. Whole samples are scored, and DPO sees the first step in which two differ.
On the testbed scripts write the criteria and the analysis, and byte counts stand in for embeddings.
"""

import itertools
import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from ml_collections import ConfigDict
from rlx.configs.distill import TEACHER
from rlx.experiments._judges import Bench
from rlx.experiments._judging import pipe, varied, vectors
from rlx.experiments.judges._reasons import differences, reading
from scipy.cluster import hierarchy

from rlx import RunError, Sweep, data, judges, use, weighted
from rlx.config import Component, EncoderName
from rlx.data.replies import split_steps
from rlx.judges import Case, lessons, rubrics
from rlx.judges.parsers import Criterion
from rlx.rewards import judged
from rlx.rewards.batch import Groups, batch_reward

CONTRAST = (
    "<request>\n{prompt}\n</request>\n\n<good>\n{first}\n</good>\n\n<bad>\n{second}\n</bad>\n\n"
    "By which general criteria is the good reply better? {format}"
)


def writes(case: Case, rng: np.random.Generator) -> str:
    texts, answer = [str(text) for text in case.texts.values()], case.row["answer"]
    places = differences(texts, answer) if texts else case.row["rubric"]
    return "Criteria:\n" + "".join(f"- {place}\n" for place in places)


def clusters(points: Float[np.ndarray, "N E"], distance: float) -> Int[np.ndarray, " N"]:
    if len(points) < 2:
        return np.ones(len(points), int)
    return hierarchy.fclusterdata(points, distance, "distance", "cosine", method="average")


def retrieve(
    points: np.ndarray, parents: np.ndarray, analysis: np.ndarray, near: float
) -> Int[np.ndarray, " K"]:
    names = np.unique(parents)
    centres = np.stack([points[parents == name].mean(0) for name in names])
    chosen = names[(analysis @ centres.T / np.linalg.norm(centres, axis=1)).argmax(1)]
    return np.flatnonzero(np.isin(parents, chosen) & ((1 - points @ analysis.T).min(1) <= near))


@batch_reward("item", verifies=False)
def by_criterion(
    groups: Groups,
    examples: Component,
    writer: Component,
    analyst: Component,
    judge: Component,
    encoder: EncoderName | None,
    merge: float = 0.15,
    near: float = 0.6,
) -> Float[np.ndarray, "B G K"]:
    def grow() -> tuple[list[str], np.ndarray, np.ndarray]:
        pairs = [row for row in lessons.pairs(examples()) if row["verdict"] == [1]]
        cases = [Case(row, {side: row[side] for side in ("first", "second")}) for row in pairs]
        texts = sorted({c.text for own in judging.ask(writer, cases) for c in own[0].criteria})
        if not texts:
            raise RunError("The judge wrote no criterion for any of the examples.")
        points = vectors(texts, groups, encoder)
        kept = np.sort(np.unique(clusters(points, merge), return_index=True)[1])
        return [texts[n] for n in kept], points[kept], clusters(points[kept], near)

    judging = groups.judging
    texts, points, parents = groups.once("tree", grow)
    found = (
        retrieve(points, parents, vectors([c.text for c in own], groups, encoder), near)
        if own
        else ()
        for own in rubrics.generated(judging, analyst)
    )
    chosen = [[Criterion(texts[n]) for n in own] for own in found]
    return judged.stacked(judging, rubrics.met(judging, judge, chosen))


def pareto_pairs(scores: Sequence[Sequence[float]]) -> list[tuple[int, int]]:
    table = np.array(scores, float)
    table = table[:, ~np.isnan(table).all(0)]
    beats: Any = (table[:, None] >= table).all(-1) & (table[:, None] > table).any(-1)
    return [(i, j) for i, j in np.argwhere(beats).tolist() if not beats[:, i].any()]


def paired(row: data.Row, rng: random.Random, pareto: bool, step_end: str) -> Iterator[data.Row]:
    scores, texts = np.array(row["reward_items"]["criteria"], float), row["completions"]
    pairs = pareto_pairs(scores.tolist())
    if not pareto:
        leads = np.argwhere(scores[:, None] > scores)[:, :2].tolist()
        pairs = sorted(leads, key=lambda _: rng.random())[: len(pairs)]
    for i, j in itertools.islice(sorted(pairs, key=lambda _: rng.random()), 4):
        one, other = split_steps(texts[i], step_end), split_steps(texts[j], step_end)
        if differing := [n for n, (a, b) in enumerate(zip(one, other, strict=False)) if a != b]:
            at, prompt = differing[0], row["prompt"]
            if start := "".join(one[:at]):
                prompt = [*data.as_messages(prompt), {"role": "assistant", "content": start}]
            yield {"prompt": prompt, "chosen": one[at], "rejected": other[at], "partial": True}


def get_config(base: str = "judge", pareto: bool = True) -> ConfigDict:
    config = (bench := Bench(base)).policy()
    by = bench.either({"model": None, "script": writes}, {"model": TEACHER})
    reward = use(
        by_criterion,
        examples=pipe(bench.rated(), use(data.steps.take, count=32)),
        writer=judges.criteria_writer(**by, template=CONTRAST),
        analyst=judges.criteria_writer(**by),
        judge=bench.frozen("rubric"),
        encoder=reading(bench)["encoder"],
    )
    some = pipe(config.data, use(data.steps.take, count=128))
    rows = bench.samples("scored", None, config.model.name, some)
    bench.stages["scored"].rewards = weighted(criteria=reward)
    pairs = pipe(rows, varied(paired, pareto=pareto, step_end=config.reply.step_end))
    config.model.name = bench.scorer("dpo", pairs, config.model.name, "dpo", steps=24)
    config.steps, config.rewards.quality.weight = 0, 1.0
    return bench.finish(config)


def get_sweep(base: str = "judge") -> Sweep:
    arms = {"one_criterion": get_config(base, False), "pareto": get_config(base)}
    return Sweep(arms, "reward/quality", seeds=6)
