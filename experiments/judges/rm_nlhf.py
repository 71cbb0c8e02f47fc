"""RM-NLHF: a critique is paid for matching a person's, and a model extends that to all rows.

A right verdict gets 0.5 more if the F1 between its reasons and the row's `reasons` is over 0.5. A
fifth of the rows has those. For the others a MetaRM predicts that bonus. It first learns from the
cold start's samples, and then stays `frozen` or goes on learning `online`. The claim is more right
verdicts with right reasons, `grounded`, than GRPO on the verdict gives.

A script stands in for the people, and exact matches or embeddings for the matching model. All seeds
share the first MetaRM. The paper's tournament for a policy is `judged.tournament` with lives=2.
"""

import copy
from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict
from rlx.experiments._judges import Bench
from rlx.experiments._judging import pipe
from rlx.experiments.judges._reasons import listed, matched, reading, reasoner

from rlx import Sweep, data, losses, recipes, use, weighted
from rlx.config import Component, EncoderName, ScorerName
from rlx.data.labels import unlabelled
from rlx.rewards import judge_training
from rlx.rewards.batch import Groups, batch_reward

Table = Float[np.ndarray, "B G"]


def mostly_unexplained(rows: Iterable[data.Row]) -> Iterator[data.Row]:
    return (row | {"reasons": []} if n % 5 else row for n, row in enumerate(rows))


@batch_reward(verifies=False)
def similar(groups: Groups, pattern: str, encoder: EncoderName | None) -> Table:
    """Whether the F1 is over 0.5. NaN for a row without reasons."""

    def score(answer: str, true: list[str]) -> float:
        hits = matched(groups, listed(answer, pattern), true, encoder) > 0.5
        return float(2 * hits.sum() / (len(hits) + len(true)) > 0.5) if true else np.nan

    each = zip(groups.rows, groups.replies, strict=True)
    return np.array([[score(text, row.get("reasons") or []) for text in own] for row, own in each])


@batch_reward(verifies=False)
def grounded(groups: Groups, known: Component, meta: ScorerName | None = None) -> Table:
    found = known(groups)
    if meta:
        found = np.where(np.isnan(found), np.clip(groups.verdict(meta).rewards, 0, 1), found)
    return found * np.asarray(groups.rollouts.correct)


def explained(groups: Groups, known: Component) -> list[data.Row]:
    each = zip(groups.rows, groups.replies, known(groups).tolist(), strict=True)
    return [unlabelled(r) | {"completions": t, "scores": s} for r, t, s in each if r.get("reasons")]


def get_config(base: str = "judge", meta: str | None = "online") -> ConfigDict:
    config = reasoner(bench := Bench(base))
    known, judge, annotated = (
        use(similar, **reading(bench)),
        config.rewards.right.judge,
        config.data,
    )
    config.data = pipe(annotated, mostly_unexplained)
    config.rewards.form = use(judge_training.well_formed, judge=judge, weight=1.0)
    config.rewards.grounded = use(grounded, known=known, weight=0.0)
    if meta:
        some = pipe(config.data, use(data.steps.keep, where=has_reasons))
        rows = bench.samples("tried", None, config.model.name, some, shared=True)
        bench.stages["tried"].rewards = weighted(copy.deepcopy(known))
        model = bench.scorer("meta", rows, config.model.name)
        first = bench.stages["meta"]
        first.loss, first.fixed_seed, first.batch_size = weighted(losses.regression), True, 2
        if meta == "online":
            config.online.meta = online = recipes.online(model)
            online.examples, online.loss = use(explained, known=known), weighted(losses.regression)
            online.optimizer.learning_rate, model = config.optimizer.learning_rate, "online:meta"
        config.rewards.process = use(grounded, known=known, meta=model, weight=0.5)
    return bench.finish(config)


def has_reasons(row: data.Row) -> bool:
    return bool(row.get("reasons"))


def get_sweep(base: str = "judge") -> Sweep:
    arms = {"outcome": None, "frozen": "frozen", "online": "online"}
    return Sweep(
        {name: get_config(base, x) for name, x in arms.items()}, "reward/grounded", seeds=4
    )
