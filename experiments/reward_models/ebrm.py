"""EBRM: an energy over (reply, score) refines a trained reward model, which stays frozen.

Pairs that the model gets wrong are dropped. For the rest, a network f learns to tell a slightly
blurred copy of the standardised score from widely drawn ones. To score a reply, it climbs f from
that score, or from a random start if that is beyond 2. The baseline is the unrefined model.

The scores' mean and deviation are fitted alongside f, which is our own way to standardise. The
testbed has a smaller f and fewer draws. There a quarter of the labels is flipped, and better
answers tend to be longer. Neither holds for the held-out pairs.
"""

import itertools
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from ml_collections import ConfigDict
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from rlx.configs._toys import is_tiny
from rlx.experiments._scorers import run_for, scale_rates, split_off, with_noisy_labels

from rlx import Sweep, heads, losses, use, weighted
from rlx.verdicts import Features, Labels, Verdict, scoring

Scores = Float[Array, "B G M"]


class Energy(nn.Module):
    width: int

    @nn.compact
    def __call__(self, hidden: Float[Array, "B G E"], y: Scores, training: bool = False) -> Scores:
        sizes = (16, 32, self.width, self.width // 2)
        # One draw for all the layers' dropout, since each takes seconds to compile.
        kept = nn.Dropout(0.5, deterministic=not training)(jnp.ones((*y.shape, sum(sizes))))
        masks = iter(jnp.split(kept, list(itertools.accumulate(sizes)), axis=-1))

        def layer(x: Array, size: int, more: Array | float = 0.0) -> Array:
            return nn.tanh(nn.Dense(size)(x) + more) * next(masks)

        code = nn.tanh(nn.Dense(64)(layer(layer(y[..., None], 16), 32)))
        x = layer(code, self.width, nn.Dense(self.width, use_bias=False)(hidden)[..., None, :])
        return nn.Dense(1, name="out")(layer(x, self.width // 2))[..., 0]


def contrast(f: Scores, sigmas: Scores, penalty: float) -> Float[Array, "B G"]:
    """The first score is the true one. Each lies so many `sigmas` from the proposal's centre."""
    return -nn.log_softmax(f + sigmas**2 / 2)[..., 0] + penalty * (f**2).mean(-1)


def climb(f: Callable[[Scores], Scores], start: Scores, steps: int = 50) -> Scores:
    """Gradient ascent, in which a step that does not raise f is taken back and shortened."""

    def step(_: int, state: tuple[Scores, Scores]) -> tuple[Scores, Scores]:
        y, size = state
        here, slope = jax.jvp(f, (y,), (jnp.ones_like(y),))
        rises = f(y + size * slope) > here
        return jnp.where(rises, y + size * slope, y), jnp.where(rises, size, 0.2 * size)

    return jax.lax.fori_loop(0, steps, step, (start, jnp.full_like(start, 0.5)))[0]


def refined(
    net: nn.Module,
    features: Features,
    width: PositiveInt = 1024,
    negatives: PositiveInt = 768,
    sigma: PositiveFloat = 3.5,
    penalty: NonNegativeFloat = 0.05,
) -> Verdict:
    h, raw = jax.lax.stop_gradient((features.hidden, heads.scalar(net, features).rewards))
    shift, log_scale = net.param("standard", nn.initializers.zeros, (2,))
    standard = raw * jnp.exp(-log_scale) - shift
    r, energy = jax.lax.stop_gradient(standard)[..., None], Energy(width, name="energy")
    sigmas = jax.random.normal(net.make_rng("noise"), (*raw.shape, 1 + negatives))
    sigmas = sigmas.at[..., 0].multiply(0.1)
    loss = contrast(energy(h, r + sigma * sigmas, features.training), sigmas, penalty)
    if not features.training:
        anywhere = jax.random.uniform(net.make_rng("noise"), r.shape, minval=-2, maxval=2)
        f, weights = energy.unbind()
        r = climb(lambda y: jnp.asarray(f.apply(weights, h, y)), jnp.where(abs(r) > 2, anywhere, r))
    extras = {"raw": raw, "contrast": loss}
    return Verdict(r[..., 0], penalty=standard**2 / 2 + log_scale, extras=extras)


@scoring(labels="pairs")
def without_conflicts(verdict: Verdict, labels: Labels) -> losses.Term:
    """The contrastive loss of the replies in pairs that the frozen model gets right."""
    raw = verdict.extras["raw"]
    agrees = labels.decided & (raw[:, :, None] > raw[:, None])
    return losses.mean_over(verdict.extras["contrast"], agrees.any(1) | agrees.any(2), labels)


def unrefined(base: str) -> ConfigDict:
    config = with_noisy_labels(base)
    split_off(config, "rm").evaluation.data = None
    config.backbone.frozen, config.steps = True, 0
    return config


def get_config(base: str = "reward_model") -> ConfigDict:
    config = unrefined(base)
    config.head = use(refined)
    config.loss = weighted(without_conflicts, standardize=losses.head_penalty)
    config.optimizer.learning_rate = 9e-5
    if is_tiny(config):
        config.head.width, config.head.negatives, config.optimizer.learning_rate = 64, 32, 3e-3
    run_for(config, config.stages.rm.steps)
    scale_rates(config, {"standard": 0.1 / config.optimizer.learning_rate, "score": 0.0})
    return config


def get_sweep(base: str = "reward_model") -> Sweep:
    return Sweep({"unrefined": unrefined(base), "ebrm": get_config(base)}, seeds=4)
