"""DeepCompress: short answers to easy prompts, long ones to hard prompts (arXiv:2510.27419).

Both arms are DAPO with -1 for a wrong answer, and the baseline always prefers short ones. The
moving average forgets faster than the paper's 0.99, for the sake of short runs, and it is of the
groups that DAPO keeps.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from ml_collections import ConfigDict
from pydantic import NonNegativeFloat
from rlx.experiments._comparison import beside

from rlx import Sweep, chain, credit, recipes, use
from rlx.config import Share
from rlx.types import Rollouts, Scores


@credit.transform(min_group_size=2, init=lambda: jnp.float32(1))
def length_by_difficulty(
    scores: Scores,
    rollouts: Rollouts,
    state: Float[Array, ""],
    size: NonNegativeFloat = 0.2,
    decay: Share = 0.99,
) -> tuple[Scores, Float[Array, ""]]:
    """Adds `length_bonus` for correct samples: short ones in easy groups, long ones in hard groups.

    A group is easy if its pass rate is above the state, a moving average of the batches' rates.
    """
    known, ease = credit.subset(scores, rollouts), credit.pass_rate(scores, rollouts) - state
    z = credit.moments(rollouts.written, known).z(rollouts.written, 1e-6)
    average = decay * state + (1 - decay) * credit.pass_rate(scores, rollouts, "batch")[0, 0]
    bonus = size * jax.nn.sigmoid(-ease * z)
    scores = credit.add(scores, "length_bonus", bonus, rollouts.correct, known)
    return scores, jnp.where(known.any(), average, state)


def shaped(length: ConfigDict) -> ConfigDict:
    return chain(
        length, credit.wrong_penalty, credit.overlong_penalty, credit.combine, credit.standardize
    )


def get_config(base: str = "tiny") -> ConfigDict:
    config = recipes.load(f"dapo:{base}")
    config.credit = shaped(use(length_by_difficulty, size=0.2, decay=0.7))
    return config


def get_sweep(base: str = "tiny") -> Sweep:
    fixed = get_config(base)
    fixed.credit = shaped(use(credit.relative_brevity, rate=0.05))
    return beside("deepcompress", get_config(base), fixed, baseline="always_short")
