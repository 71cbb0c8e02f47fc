"""Z-Reward: a judge's rating is a distribution q, which is trained directly too (arXiv:2606.09076).

GRPO pays for how near q's mean is to the true score, and its gap to the other side to the true gap.
The method adds -log q(true score) and that error of the gap as losses. The claim is a smaller
`error` of the mean than under GRPO alone. The `student` learns the method's q without reasoning.

Text stands in for images. Ours: the gap's loss is to the other side's mean, which has no gradient,
and the student imitates sampled ratings, which lowers the paper's KL in expectation.
"""

import bisect
from collections.abc import Iterable, Iterator
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict
from rlx.experiments._judges import Bench
from rlx.experiments._judging import asked_as, carry, pipe
from rlx.experiments.judges._sides import on_sides

from rlx import Sweep, data, losses, use
from rlx.config import Component
from rlx.data.chat import open_chat
from rlx.data.labels import unlabelled
from rlx.judges import form_of, local
from rlx.models.sources import open_model
from rlx.rewards import judge_training, judged
from rlx.rewards.batch import Groups, batch_reward

Figure = Literal["error", "reward", "true", "wanted"]


@batch_reward(verifies=False)
def of_rating(groups: Groups, judge: Component, figure: Figure) -> np.ndarray:
    """`wanted` is the mean that would give the true gap. An answer without a rating errs by 1."""
    means, other = judge_training.own_values(groups, judge), judge_training.partners(groups)
    true = np.array([row["verdict"] for row in groups.rows]) + np.zeros_like(means)
    wanted = (means + true[other] - true)[other]
    point = np.nan_to_num(np.abs(means - true), nan=1)
    pair = np.nan_to_num(judged.known_mean(np.abs(means[..., None] - wanted[:, None])), nan=1)
    target = np.broadcast_to(judged.known_mean(wanted[:, None]), means.shape)
    return {"error": point, "reward": 2 - point - pair, "true": true, "wanted": target}[figure]


@batch_reward("token", verifies=False)
def rating_token(groups: Groups, judge: Component) -> np.ndarray:
    found, form = np.zeros(groups.rollouts.mask.shape), form_of(judge)
    answers = local.answers_of(groups.model("policy"), groups.chat, groups.rollouts)
    hard = Component(judge.fn, {**judge.options, "soft": False})
    for b, g in np.argwhere(~np.isnan(judge_training.own_values(groups, hard))):
        text, starts, *_ = answers[b][g]
        found[b, g, bisect.bisect_right(starts, form.parser.read(text).offsets[0]) - 1] = 1
    return found


@losses.term(reads_hidden=True, reads_advantage=True)
def direct(
    tokens: losses.Tokens, batch: losses.Batch, owners: tuple[tuple[int, int], ...]
) -> losses.Term:
    """`owners` has each token that spells a rating, with that rating's place on the scale."""
    assert tokens.to_logits and tokens.hidden is not None
    at, true, wanted = (batch.advantages[name] for name in ("rating_token", "true", "wanted"))
    (ids, places), size = np.array(owners).T, max(place for _, place in owners) + 1
    logits = tokens.to_logits((tokens.hidden * at.values[..., None]).sum(2))
    q = jax.nn.softmax(logits[..., ids]) @ jnp.eye(size)[places]
    chance = (q * jax.nn.one_hot(jnp.round(true.values * (size - 1)).astype(int), size)).sum(-1)
    values = -jnp.log(chance + 1e-9) + wanted.valid * jnp.abs(
        q @ jnp.linspace(0, 1, size) - wanted.values
    )
    return losses.Term(
        jnp.broadcast_to(values[..., None], at.values.shape), at.values > 0, "tokens"
    )


def ratings_alone(rows: Iterable[data.Row], mark: str) -> Iterator[data.Row]:
    for row in rows:
        said = (text.rpartition(mark) for text in row["completions"])
        yield from (
            unlabelled(row) | {"completion": x.strip()} for _, has, x in said if has and x.strip()
        )


def trained(bench: Bench, judge: ConfigDict, with_direct: bool) -> ConfigDict:
    config = on_sides(bench, judge)
    del config.rewards.ordered
    for name in ("error", "reward", *("true", "wanted") * with_direct):
        config.rewards[name] = use(
            of_rating, judge=judge, figure=name, weight=float(name == "reward")
        )
    if with_direct:
        chat = open_chat(open_model(bench.start, weights=False).folder, ())
        owners = tuple(local.label_tokens(chat, judge.parser.labels).items())
        config.rewards.rating_token = use(rating_token, judge=judge, weight=0.0)
        config.credit.carry = use(carry, channels=("rating_token", "true", "wanted"))
        config.loss.direct = use(direct, owners=owners, weight=1.0)
    return config


def get_config(base: str = "judge", with_direct: bool = True) -> ConfigDict:
    bench = Bench(base)
    return bench.finish(trained(bench, bench.judge("pointwise", soft=True), with_direct))


def student(base: str) -> ConfigDict:
    bench = Bench(base)
    teacher = trained(bench, bench.judge("pointwise", soft=True), True)
    model, teacher.evaluation.data = bench.add("teacher", teacher, shared=True), None
    quick = bench.judge("pointwise", lead=bench.either("?", ""), direct=True, soft=True)
    rated = bench.samples("rated", None, model, teacher.data, shared=True)
    rows = pipe(rated, use(ratings_alone, mark=bench.mark), use(asked_as, judge=quick))
    config = trained(bench, quick, False)
    config.model.name, config.steps = bench.sft("student", rows, model, 150), 0
    return bench.finish(config)


def get_sweep(base: str = "judge") -> Sweep:
    arms = {"grpo": get_config(base, False), "z_reward": get_config(base), "student": student(base)}
    return Sweep(arms, "reward/error", "min", seeds=4)
