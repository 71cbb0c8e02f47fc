"""DASH: credit for each stretch of a reply, by the answer that it ends in (arXiv:2607.00482).

A reply is cut after every answer that it commits to, and the last one counts. With A its advantage,
a segment that ends right gets |A|, and one that ends wrong -|A|, or more once a right answer has
been given. A reply that drifts from right to wrong earns partial reward. The claim is fewer such
`drifts` than under GRPO; `recoveries` counts the switches from wrong to right.

Ours: all constants, the weight's even rise from 1 to 2 across a segment, and the partial reward of
0.5 x the share of the reply up to its last right answer. Stand-in: on the testbed, a task whose
demonstrations revise their answers at random.
"""

import itertools
import random
import re

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from ml_collections import ConfigDict
from pydantic import NonNegativeFloat, PositiveInt
from rlx.configs._toys import tiny_on

from rlx import Sweep, chain, credit, data, losses, recipes, rewards, use, weighted
from rlx.config import Share
from rlx.credit.levels import as_steps, per_step
from rlx.testbed.problems import below, problems, spell
from rlx.types import Channel, Rollouts, Scores

ANSWER = r"\\boxed\{(?:[^{}]|\{[^{}]*\})+\}|#### ?\$?-?\d(?:[,./]?\d)*"


DIGITS = 10


def signs(text: str, answer: str) -> list[float]:
    """1 for each right answer in the text, and -1 for each wrong one."""
    return [2 * rewards.math(given, answer, strict=True) - 1 for given in re.findall(ANSWER, text)]


@rewards.stepwise
def segments(steps: list[str], answer: str) -> list[float]:
    """The sign of each step's answer, or 0 if it has none."""
    return [[0.0, *signs(step, answer)][-1] for step in steps]


def last_answer(completion: str, answer: str) -> float:
    return float(signs(completion, answer)[-1:] == [1])


def switches(completion: str, answer: str, *, to: int) -> float:
    """How often an answer of the sign `to` follows one of the other."""
    return float(list(itertools.pairwise(signs(completion, answer))).count((-to, to)))


@credit.transform(needs=("steps",))
def drift_reward(scores: Scores, rollouts: Rollouts, size: NonNegativeFloat = 0.5) -> Scores:
    """Adds `drift` for wrong replies: size x the share of tokens up to the last right answer."""
    is_right = _token_signs(scores, rollouts) > 0
    reached = jnp.where(is_right, jnp.cumsum(rollouts.mask, -1), 0).max(-1)
    share = reached / jnp.maximum(rollouts.mask.sum(-1), 1)
    return credit.add(scores, "drift", size * share, rollouts.wrong)


@credit.transform(needs=("steps",))
def by_segment(
    scores: Scores,
    rollouts: Rollouts,
    right: NonNegativeFloat = 1.0,
    wrong: NonNegativeFloat = 1.0,
    heaviest: NonNegativeFloat = 2.0,
) -> Scores:
    """The tokens of a segment get +`right` |A| or -`wrong` |A|. Those of none keep A.

    After a right answer, each wrong segment's weight rises from 1 to `heaviest`.
    """
    assert rollouts.steps is not None
    sign, places = _token_signs(scores, rollouts), jnp.float32(jnp.cumsum(rollouts.mask, -1))
    first, last = (
        jnp.take_along_axis(
            per_step(places, rollouts.mask, rollouts.steps, how)[0], rollouts.steps, -1
        )
        for how in ("min", "max")
    )
    was_right = jax.lax.cummax(sign, axis=2) > 0
    weight = 1 + was_right * (heaviest - 1) * (places - first) / jnp.maximum(last - first, 1)
    factor = jnp.where(sign > 0, right, -wrong * weight)

    def shape(channel: Channel) -> Channel:
        own = channel.per_token(rollouts)
        return channel.replace(values=jnp.where(sign == 0, own, factor * jnp.abs(own)))

    return credit.each(scores, (), shape, "sample")


def _token_signs(scores: Scores, rollouts: Rollouts) -> Float[Array, "B G T"]:
    assert rollouts.steps is not None
    by_step = as_steps("segments", credit.pick(scores, "segments", "item"), rollouts)
    return jnp.where(rollouts.mask, jnp.take_along_axis(by_step, rollouts.steps, -1), 0)


def second_thoughts(
    part: data.Part = "train", count: PositiveInt = 1024, slips: Share = 0.3, doubts: Share = 0.5
) -> list[data.Row]:
    """The largest of four digits: `3141` is answered by `####3 no ####4.`

    Each answer of a demonstration is wrong with the chance `slips`. Right or wrong, another follows
    it with the chance `doubts`, up to three in all.
    """
    rows = []
    for digits, rng in problems(part, count, 4, 4, DIGITS):
        tries = 1 + [*(rng.random() < doubts for _ in range(2)), False].index(False)
        answers = (f"####{_attempt(max(digits), slips, rng)}" for _ in range(tries))
        completion = " no ".join(answers) + "."
        rows.append({"prompt": spell(digits), "completion": completion, "answer": str(max(digits))})
    return rows


def _attempt(right: int, slips: float, rng: random.Random) -> int:
    return (right + 1 + below(rng, DIGITS - 1)) % DIGITS if rng.random() < slips else right


def grpo(base: str) -> ConfigDict:
    config = tiny_on(second_thoughts, 16, 32) if base == "tiny" else recipes.load(base)
    config.reply.step_end = ANSWER
    config.rewards = weighted(
        correct=last_answer,
        drifts=use(switches, to=-1, weight=0.0),
        recoveries=use(switches, to=1, weight=0.0),
    )
    return config


def dr_grpo(base: str) -> ConfigDict:
    config = grpo(base)
    config.credit = chain(credit.combine, credit.center)
    config.loss = weighted(policy=use(losses.clipped_surrogate, average="constant"))
    return config


def get_config(base: str = "tiny") -> ConfigDict:
    config = grpo(base)
    config.rewards.segments = use(segments, weight=0.0)
    config.credit = chain(drift_reward, credit.combine, credit.standardize, by_segment)
    return config


def get_sweep(base: str = "tiny") -> Sweep:
    arms = {"grpo": grpo(base), "dr_grpo": dr_grpo(base), "dash": get_config(base)}
    return Sweep(arms, "reward/drifts", "min", seeds=6)
