"""THR: a token's advantage is reweighted by what its update does to the group's correct samples.

Tokens of little effect are dropped. A positive `tilt` exploits, and a negative one explores. Both
arms replace the groups that are all right or all wrong. The threshold is one for the whole group,
and 0 if only one sample is correct, which is our reading. Accuracy is of samples, and not greedy.
"""

from collections.abc import Callable
from typing import Annotated

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from ml_collections import ConfigDict
from pydantic import Field
from rlx.experiments._comparison import beside

from rlx import Sweep, chain, credit, recipes, use
from rlx.config import ModelName
from rlx.rewards.batch import Groups, batch_reward, hidden_state


@batch_reward("token", one_turn=True)
def token_influence(
    groups: Groups, model: ModelName = "policy", tilt: Annotated[float, Field(ge=-1, le=1)] = 0.1
) -> Float[np.ndarray, "B G T"]:
    """Weights for `credit.multiply`, by what a token's update does to the group's correct samples.

    It is 1 + tilt if that makes them likelier and 1 - tilt if not, but 0 if the effect is no more
    than that of the correct samples on each other.
    """
    rollouts, reader = groups.rollouts, groups.model(model)
    hidden = reader.read(rollouts, hidden_state)
    effect, threshold = reader.with_head(
        influence, hidden, rollouts.tokens, rollouts.mask, rollouts.correct
    )
    return (np.abs(effect) > threshold[:, None, None]) * (1 + tilt * np.sign(effect))


def influence(
    to_logits: Callable[[Array], Array],
    hidden: Float[Array, "B G T E"],
    tokens: Int[Array, "B G T"],
    mask: Bool[Array, "B G T"],
    correct: Bool[Array, "B G"],
) -> tuple[Float[Array, "B G T"], Float[Array, " B"]]:
    """Each token's effect through the output head, and each group's threshold."""

    def errors(hidden: Array, tokens: Array, weights: Array) -> Float[Array, "T V"]:
        probs = jax.nn.softmax(to_logits(hidden))
        return (jax.nn.one_hot(tokens, probs.shape[-1]) - probs) * weights[:, None]

    def of_group(group: tuple[Array, ...]) -> tuple[Array, Array]:
        hidden, tokens, mask, correct = group
        shares = correct[:, None] * mask / jnp.maximum(mask.sum(-1, keepdims=True), 1)

        def pull(g: Array) -> Float[Array, "V E"]:
            """The head's gradient of a correct sample's mean log-probability, and else 0."""
            return errors(hidden[g], tokens[g], shares[g]).T @ hidden[g]

        wanted = jax.lax.fori_loop(1, len(tokens), lambda g, sum: sum + pull(g), pull(jnp.int32(0)))

        def of_sample(g: Array) -> tuple[Array, Array]:
            effect = (errors(hidden[g], tokens[g], mask[g]) @ wanted * hidden[g]).sum(-1)
            return effect, (shares[g] * effect).sum() - (pull(g) ** 2).sum()

        effect, on_others = jax.lax.map(of_sample, jnp.arange(len(tokens)))
        threshold = jnp.where(correct.sum() > 1, on_others.sum() / correct.sum(), 0)
        return jnp.where(correct[:, None], effect, -effect), threshold

    return jax.lax.map(of_group, (hidden, tokens, mask, correct))


def get_config(base: str = "tiny") -> ConfigDict:
    config = recipes.load(base)
    config.group_filter = use(credit.mixed_outcomes)
    config.rewards.influence = use(token_influence, tilt=0.1, weight=0.0)
    config.credit = chain(credit.combine, credit.standardize, use(credit.multiply, by="influence"))
    return config


def get_sweep(base: str = "tiny") -> Sweep:
    grpo = recipes.load(base)
    grpo.group_filter = use(credit.mixed_outcomes)
    return beside("thr", get_config(base), grpo)
