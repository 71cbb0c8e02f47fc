"""SARM: a reward that is a weighted sum of a sparse autoencoder's features, so it can be read.

A first stage fits a top-k autoencoder to the hidden states at half depth. Then it is frozen, while
the weights and the backbone learn from pairs. The evaluation names the features that do most to
part chosen from rejected. To steer, start from the run with `steps = 0`, and give factors for some
of their weights: `head.steer = {"12": 0.0}`.

The ends of replies stand in for the ends of sentences in a corpus. Half depth is 15 layers of the
default model, so set `backbone.layers` in both jobs for another. The baseline is a scalar head at
the same depth. The paper's gain is what can be read, so a tie would suit it.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict
from pydantic import PositiveInt
from rlx.configs._toys import is_tiny
from rlx.experiments._scorers import on_glaring_pairs, scale_rates, split_off

from rlx import InputError, Sweep, chain, heads, losses, use, weighted
from rlx.evals.scorers import Judged
from rlx.verdicts import Features, Verdict


def sparse(
    net: nn.Module,
    features: Features,
    expansion: PositiveInt = 16,
    active: PositiveInt = 32,
    steer: dict[str, float] | None = None,
) -> Verdict:
    h, width = nn.standardize(features.hidden), features.hidden.shape[-1]
    centre, count = net.param("centre", nn.initializers.zeros, (width,)), expansion * width
    inputs = nn.Dense(count, precision="highest", name="encoder")(h - centre)
    codes = jnp.put_along_axis(
        jnp.zeros_like(inputs), *jax.lax.top_k(inputs, active)[::-1], axis=-1, inplace=False
    )
    rebuilt = heads.linear(width, "decoder", bias=False)(codes) + centre
    worth = net.param("worth", nn.initializers.normal(0.02), (count,))
    for feature, factor in (steer or {}).items():
        if not feature.isdecimal() or int(feature) >= count:
            raise InputError(f"`steer` takes the features 0 to {count - 1}, not {feature!r}.")
        worth = worth.at[int(feature)].multiply(factor)
    error = ((rebuilt - h) ** 2).mean(-1) / jnp.maximum((h**2).mean(-1), 1e-6)
    return Verdict((codes * worth).sum(-1), penalty=error, extras={"parts": codes * worth})


def deciding_features(judged: Judged, count: PositiveInt = 5) -> dict[str, float]:
    """The largest of the features' parts in the mean margin. All the parts add up to it."""
    parts, (row, better, worse) = judged.verdict.extras["parts"], np.nonzero(judged.labels.decided)
    margins = (parts[row, better] - parts[row, worse]).sum(0) / max(len(row), 1)
    return {f"feature/{n}": float(margins[n]) for n in np.argsort(-abs(margins))[:count]}


def at_half_depth(base: str) -> ConfigDict:
    config = on_glaring_pairs(base)
    config.backbone.layers = 1 if is_tiny(config) else 15
    return config


def get_config(base: str = "reward_model") -> ConfigDict:
    config = at_half_depth(base)
    config.head = use(sparse)
    first = split_off(config, "autoencoder")
    first.backbone.frozen, first.loss = True, weighted(reconstruction=losses.head_penalty)
    first.optimizer.learning_rate = 1e-3
    scale_rates(config, {"encoder": 0.0, "centre": 0.0, "decoder": 0.0})
    config.evaluation.measures = chain(deciding_features)
    return config


def get_sweep(base: str = "reward_model") -> Sweep:
    return Sweep({"scalar": at_half_depth(base), "sarm": get_config(base)}, seeds=4)
