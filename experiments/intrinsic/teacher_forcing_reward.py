"""Teacher-forcing reward: a frozen teacher's logits give each token a reward, with no label.

The teacher is the starting model, which is also the baseline. Training is REINFORCE on returns to
go, without unfinished samples. A batch serves four updates with importance weights, so the sampler
lags by up to that many, in place of 5,000. Running sums stand in for text generation.
"""

from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from ml_collections import ConfigDict
from rlx.experiments._comparison import beside_start, paid_only_by

from rlx import Sweep, chain, credit, losses, use, weighted
from rlx.config import ModelName
from rlx.rewards.batch import Groups, Prediction, batch_reward

LAG = 4


Value = Literal["logsumexp", "max", "expected"]


@batch_reward("token", one_turn=True)
def implied_reward(
    groups: Groups,
    model: ModelName = "reference",
    value: Value = "logsumexp",
    centered: bool = False,
) -> Float[np.ndarray, "B G T"]:
    """With logits read as Q-values: Q(token) - V(the next state), and V = 0 after the last token.

    `centered` first subtracts the logits' mean, which the model's training leaves arbitrary.
    """
    found = groups.model(model).read(groups.rollouts, q_and_v, value=value, centered=centered)
    return found[..., 0] - np.pad(found[..., 1:, 1], [(0, 0), (0, 0), (0, 1)])


def q_and_v(prediction: Prediction, value: Value, centered: bool) -> Float[Array, "R C 2"]:
    logits = prediction.logits
    v = {
        "logsumexp": jax.nn.logsumexp(logits, -1),
        "max": logits.max(-1),
        "expected": (jax.nn.softmax(logits) * logits).sum(-1),
    }[value]
    return jnp.stack([prediction.chosen, v], -1) - centered * logits.mean(-1, keepdims=True)


def get_config(base: str = "tiny") -> ConfigDict:
    config = paid_only_by(base, implied=use(implied_reward, value="max", centered=True))
    config.credit = chain(credit.drop_truncated, credit.return_to_go)
    config.loss = weighted(policy=use(losses.clipped_weight, average="sequence_sums"))
    config.minibatches = LAG
    config.batch_size *= LAG
    config.steps //= LAG
    return config


def get_sweep(base: str = "tiny") -> Sweep:
    return beside_start("teacher_forcing_reward", get_config(base), base)
