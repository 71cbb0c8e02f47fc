"""ASRR: a length penalty only for the prompts that the whole group already solves.

The penalty's window is the token limit, in place of 2,048 tokens. The paper also begins each reply
with a phrase that declares the thinking over. The testbed has no such phase, so none is set; for a
model that has one, pass it as --config.reply.start.
"""

import jax.numpy as jnp
from ml_collections import ConfigDict
from pydantic import NonNegativeFloat, PositiveFloat
from rlx.experiments._comparison import beside_grpo

from rlx import Sweep, chain, credit, recipes, use
from rlx.config import Share
from rlx.types import Rollouts, Scores


@credit.transform(min_group_size=2)
def excess_length_penalty(
    scores: Scores,
    rollouts: Rollouts,
    size: NonNegativeFloat = 0.5,
    threshold: Share = 1.0,
    window: PositiveFloat | None = None,
) -> Scores:
    """Adds `excess_length`, for the tokens beyond a group's shortest correct sample.

    The penalty grows to its full `size` over `window` tokens, by default the token limit, and as
    the group's pass rate goes from `threshold` to 1. Below `threshold` there is none.
    """
    solved = credit.moments(rollouts.written, credit.subset(scores, rollouts, "correct"))
    window = rollouts.tokens.shape[-1] if window is None else window
    excess = jnp.clip((rollouts.written - solved.min) / window, 0, 1)
    rate = credit.pass_rate(scores, rollouts)
    # The margin is for rounding: a compiler may turn n / n into n * (1 / n).
    is_easy = (rate >= threshold - 1e-6) & (solved.size > 0)
    ramp = jnp.where(threshold < 1, (rate - threshold) / (1 - threshold), 1)
    return credit.add(scores, "excess_length", -size * jnp.clip(ramp, 0, 1) * excess, is_easy)


def get_config(base: str = "tiny") -> ConfigDict:
    config = recipes.load(base)
    penalty = use(excess_length_penalty, size=0.5, threshold=1.0)
    config.credit = chain(penalty, credit.combine, credit.standardize)
    return config


def get_sweep(base: str = "tiny") -> Sweep:
    return beside_grpo("asrr", get_config(base), base, "length_if_correct", "min")
