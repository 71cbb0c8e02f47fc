"""PRIME: token rewards from an implicit reward model that learns during RL (arXiv:2502.01456).

A copy of the starting model learns from each batch's outcomes, after it has scored them. A token's
reward is its log-ratio to the start. The advantage is the return of those rewards plus that of the
outcome, each less the other replies', and whitened. That baseline is the released code's form.
Every arm trains only on prompts with a pass rate from 0.2 to 0.8.

`rloo` has the outcome alone. In `frozen`, the same model learns beforehand from the starting
policy's replies to 256 prompts, and then stays as it is, the same for all seeds. Ours: the group
size is the base recipe's, and the reward model learns at twice the policy's rate, from every group
that has right and wrong replies.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool
from ml_collections import ConfigDict
from rlx.configs.process_rl import TASK

from rlx import Sweep, chain, credit, data, losses, recipes, use, weighted
from rlx.config import Share
from rlx.models import heads
from rlx.rewards import process
from rlx.types import Channel, Rollouts, Scores

OFFLINE_PROMPTS = 256


def middling(
    correctness: Channel, scores: Scores, low: Share = 0.2, high: Share = 0.8
) -> Bool[np.ndarray, " B"]:
    """The groups whose scored samples have a pass rate from `low` to `high`."""
    valid = np.asarray(correctness.valid)
    rates = (valid & (np.asarray(correctness.values) >= 1)).sum(1) / np.maximum(valid.sum(1), 1)
    return valid.any(1) & (low <= rates) & (rates <= high)


def over_largest_return(scores: Scores, rollouts: Rollouts, channels: tuple[str, ...]) -> Scores:
    """Divides by the batch's largest absolute return, so that no return outweighs an outcome."""

    def scale(channel: Channel) -> Channel:
        returns = jnp.cumsum(channel.per_token(rollouts)[..., ::-1], -1)
        return channel.replace(values=channel.values / (jnp.abs(returns).max() + 1e-6))

    return credit.each(scores, channels, scale, "token")


def rloo(base: str, implicit: str | None = None) -> ConfigDict:
    """With the token rewards of the model `implicit`, if one is named."""
    config, scaling = recipes.load(base), []
    if implicit:
        config.rewards.implicit = use(process.implicit_reward, model=implicit, weight=1.0)
        scaling = [use(over_largest_return, channels=("implicit",))]
    config.group_filter = use(middling)
    config.credit = chain(
        *scaling,
        use(credit.leave_one_out, pool="sample_means"),
        credit.return_to_go,
        credit.combine,
        credit.whiten,
    )
    config.loss = weighted(policy=use(losses.clipped_surrogate, average="tokens"))
    return config


def implicit_model(model: ConfigDict, policy: ConfigDict) -> ConfigDict:
    model.head, model.loss = use(heads.log_ratio, beta=0.05), weighted(losses.binary)
    model.optimizer.learning_rate = 2 * policy.optimizer.learning_rate
    return model


def frozen(base: str) -> ConfigDict:
    config = rloo(base, "stage:prm")
    replies = recipes.like(config, recipes.labelling(), *TASK, "batch_size")
    del replies.rewards.implicit
    replies.data = recipes.piped(config.data, use(data.steps.take, count=OFFLINE_PROMPTS))
    replies.sample, replies.column, replies.model.lora.rank = True, "labels", None
    prm = implicit_model(
        recipes.like(config, recipes.preference(), "prompts", "batch_size"), config
    )
    prm.data, prm.steps = recipes.written_by("replies"), OFFLINE_PROMPTS // config.batch_size
    prm.prompts.max_tokens += 2 * config.sampling.max_tokens
    replies.fixed_seed = prm.fixed_seed = True
    config.stages.replies, config.stages.prm = replies, prm
    return config


def get_config(base: str = "tiny") -> ConfigDict:
    config = rloo(base, "online:prm")
    config.online.prm = implicit_model(recipes.online(config.model.name), config)
    return config


def get_sweep(base: str = "tiny") -> Sweep:
    return Sweep({"rloo": rloo(base), "frozen": frozen(base), "prime": get_config(base)}, seeds=4)
