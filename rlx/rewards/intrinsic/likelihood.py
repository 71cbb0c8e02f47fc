"""Rewards from the probabilities that a model gives to the sampled tokens."""

import jax
import numpy as np
from jaxtyping import Float

from rlx.config import Share
from rlx.config.names import ModelName
from rlx.credit.levels import Reduction, StepReduction, per_step, reduced
from rlx.data.forced import Forced, force
from rlx.data.prompts import as_messages
from rlx.rewards.batch import Groups, batch_reward
from rlx.types import Rollouts

_per_step = jax.jit(per_step, static_argnums=3)
_reduced = jax.jit(reduced, static_argnums=2)


@batch_reward(one_turn=True)
def log_likelihood(
    groups: Groups,
    model: ModelName = "reference",
    discount: Share = 1.0,
    floor: Share = 0.0,
    average: bool = False,
    instruction: str = "",
) -> Float[np.ndarray, "B G"]:
    """The sum or weighted `average` of the tokens' log-probabilities.

    Token t, from 0, weighs max(discount^t, floor). The model reads `instruction` before the prompt.
    """
    rollouts = _instructed(groups, instruction) if instruction else groups.rollouts
    weights = np.maximum(discount ** np.arange(rollouts.mask.shape[-1]), floor) * rollouts.mask
    total = (weights * groups.model(model).read(rollouts)).sum(-1)
    return total / weights.sum(-1) if average else total


@batch_reward("step", one_turn=True)
def progress(
    groups: Groups,
    model: ModelName = "policy",
    reference: ModelName = "reference",
    within: StepReduction = "sum",
) -> list[list[Float[np.ndarray, " S"]]]:
    """For each step: the model's log-probs less the reference's, each first reduced `within` it."""
    pairs = zip(_progress(groups, model, reference, within), groups.steps.max(-1), strict=True)
    return [[row[: last + 1] for row, last in zip(*pair, strict=True)] for pair in pairs]


def _progress(
    groups: Groups, model: str, reference: str, within: StepReduction
) -> Float[np.ndarray, "B G T"]:
    rollouts = groups.rollouts
    (own, listed), (other, _) = (
        _per_step(groups.model(name).read(rollouts), rollouts.mask, groups.steps, within)
        for name in (model, reference)
    )
    return np.where(listed, np.subtract(own, other), np.nan)


@batch_reward(one_turn=True)
def overall_progress(
    groups: Groups,
    model: ModelName = "policy",
    reference: ModelName = "reference",
    within: StepReduction = "sum",
    across: Reduction = "mean",
) -> Float[np.ndarray, "B G"]:
    """The model's log-probs less the reference's, reduced `within` each step and `across` them."""
    steps = _progress(groups, model, reference, within)
    listed = ~np.isnan(steps)
    return np.where(listed.any(-1), _reduced(steps, listed, across), np.nan)


def _instructed(groups: Groups, instruction: str) -> Rollouts:
    def encode(prompt: str | list[dict[str, str]]) -> list[int]:
        first, *rest = as_messages(prompt)
        text = f"{instruction}\n\n{first['content']}"
        changed = text if isinstance(prompt, str) else [first | {"content": text}, *rest]
        return groups.chat.encode(changed, groups.reply.start)

    replies = [[Forced(target=tokens) for tokens in group] for group in groups.tokens]
    return force([encode(row["prompt"]) for row in groups.rows], replies)
