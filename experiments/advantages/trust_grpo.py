"""Trust-GRPO: a reward for reasoning counts as far as the outcome agrees (arXiv:2505.17018).

A reward model rates the text before the answer from 0 to 1. In a group where wrong samples get the
higher mean rating, the ratings shrink by exp(-the gap); a group that is all right or all wrong gets
none. Their weight of 0.3 also decays. The baseline adds them at that `fixed` weight.

Text stands in for images, and the share of key steps for a large model's ratings, on which the
reward model is trained. On the testbed we invert it on a third of the prompts. We set the decay's
time to the run's length, and keep the ratings of wrong samples, without which trust is always 1.

    rlx sweep trust_grpo:gsm8k:data/gsm8k --workdir runs/trust_grpo
"""

import zlib

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict
from rlx.experiments._learned import labelled_samples, scorer_for
from rlx.experiments.verifiers.stepgrpo import keys_found

from rlx import Sweep, chain, credit, data, losses, recipes, use, weighted
from rlx.config import ScorerName, Share
from rlx.recipes import piped
from rlx.rewards.batch import Groups, batch_reward
from rlx.types import Channel, Rollouts, Scores


@credit.transform(min_group_size=2)
def trust_weighted(
    scores: Scores, rollouts: Rollouts, channels: tuple[str, ...], at_least: float = 1.0
) -> Scores:
    """Shrinks `channels` in the groups where they favour the wrong samples.

    The factor is min(1, exp(mean of the right - mean of the wrong)), where right is a correctness
    of `at_least`. A group that lacks either kind gives no evidence, and its factor is 0.
    """
    is_right = jnp.asarray(rollouts.marks) >= at_least

    def weigh(channel: Channel) -> Channel:
        known, values = credit.subset(scores, rollouts) & channel.valid, channel.filled()
        right, wrong = (
            credit.moments(values, known & is_right),
            credit.moments(values, known & ~is_right),
        )
        trust = jnp.exp(jnp.minimum(right.mean - wrong.mean, 0))
        return channel.replace(values=jnp.where(right.size * wrong.size > 0, trust * values, 0))

    return credit.each(scores, channels, weigh, "sample")


def without_answers(row: data.Row, mark: str) -> data.Row:
    return {"completions": [text.partition(mark)[0] for text in row["completions"]]}


@batch_reward(verifies=False)
def thinking(groups: Groups, model: ScorerName, inverted: Share = 0.0) -> Float[np.ndarray, "B G"]:
    mark = groups.reply.answer_mark
    reasoning = [[text.partition(mark)[0] for text in group] for group in groups.replies]
    ratings = np.clip(groups.scorer(model)(groups.rows, reasoning).rewards, 0, 1)
    lots = np.array([[zlib.crc32(str(row["prompt"]).encode()) / 2**32] for row in groups.rows])
    return np.where(lots < inverted, 1 - ratings, ratings)


def with_fixed_weight(base: str) -> ConfigDict:
    config = recipes.load(base)
    mark, inverted = config.reply.answer_mark, 1 / 3 if base.startswith("tiny") else 0.0
    samples = labelled_samples(config, weighted(use(keys_found, mark=mark)))
    rows = piped(samples, use(data.steps.update, by=use(without_answers, mark=mark)))
    config.stages.rm = scorer_for(config, rows, batch_size=3)
    config.stages.rm.loss = weighted(losses.regression)
    config.rewards.thinking = use(thinking, model="stage:rm", inverted=inverted, weight=0.3)
    return config


def get_config(base: str = "tiny") -> ConfigDict:
    config = with_fixed_weight(base)
    config.credit = chain(
        use(trust_weighted, channels=["thinking"], at_least=0.5),
        use(credit.anneal, channels=["thinking"], steps=float(config.steps)),
        credit.combine,
        credit.standardize,
    )
    return config


def get_sweep(base: str = "tiny") -> Sweep:
    return Sweep({"fixed": with_fixed_weight(base), "trust_grpo": get_config(base)}, seeds=6)
