"""Loss terms on the hidden states h, to add to another.

The states are those at a reply's own tokens. Its last two are left alone, since a model whose state
before the end is pulled into line stops ending its replies.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float
from pydantic import NonNegativeFloat, PositiveInt

from rlx.losses.terms import Batch, Term, Tokens, term

States = Float[Array, "B G T E"]
Mask = Bool[Array, "B G T"]


@term(reads_hidden=True)
def straightening(tokens: Tokens, batch: Batch, stride: PositiveInt = 1) -> Term:
    """Penalises the bends in the path of a reply's hidden states.

    1 - cos(h[t] - h[t - stride], h[t - stride] - h[t - 2 stride]).
    """
    (first, middle, last), mask = _triples(tokens, batch, stride)
    return _term(1 - _cosine(last - middle, middle - first), mask, tokens, batch)


@term(reads_hidden=True)
def decoded_extrapolation(tokens: Tokens, batch: Batch, margin: NonNegativeFloat = 1.0) -> Term:
    """Asks a straight line through two hidden states to predict what the third does.

    Through the output head: KL(h[t] || 2 h[t - 1] - h[t - 2]), with no gradient for h[t].

    A hinge adds how far the extrapolated logits are from putting the next token `margin` ahead.
    """
    (first, middle, last), mask = _triples(tokens, batch)
    assert tokens.to_logits
    to_logits = tokens.to_logits

    @jax.checkpoint  # So that one sample's logits exist at a time.
    def of_sample(sample: tuple[Array, Array, Array]) -> Float[Array, " T"]:
        guess, true = (jax.nn.log_softmax(to_logits(h)) for h in sample[:2])
        true, is_next = jax.lax.stop_gradient(true), sample[2][:, None] == jnp.arange(true.shape[1])
        lead = (guess * is_next).sum(-1) - jnp.where(is_next, -jnp.inf, guess).max(-1)
        return (jnp.exp(true) * (true - guess)).sum(-1) + jax.nn.relu(margin - lead)

    samples = tuple(
        jax.lax.collapse(x, 0, 2) for x in (2 * middle - first, last, batch.rollouts.tokens)
    )
    return _term(jax.lax.map(of_sample, samples).reshape(mask.shape), mask, tokens, batch)


@term(reads_hidden=True)
def variance_covariance(tokens: Tokens, batch: Batch, covariance: NonNegativeFloat = 0.04) -> Term:
    """VICReg over a sample's states: each unit's deviation should reach 1, and no two covary.

    It is mean(max(1 - deviation, 0)) + `covariance` x the squared covariances' sum / width.
    """
    states, mask = _states(tokens, batch)
    count = mask.sum(-1)[..., None, None]
    mean = (states * mask[..., None]).sum(2, keepdims=True) / jnp.maximum(count, 1)
    x = (states - mean) * mask[..., None] / jnp.sqrt(jnp.maximum(count - 1, 1))
    variances = (x**2).sum(2)
    # The tokens' products have the same norm as the units', and there are usually fewer.
    across = ((x @ x.mT) ** 2).sum((2, 3)) - (variances**2).sum(-1)
    values = (
        jax.nn.relu(1 - jnp.sqrt(variances + 1e-4)).mean(-1) + covariance * across / x.shape[-1]
    )
    values = jnp.broadcast_to(values[..., None], mask.shape)
    return _term(values, mask & (count[..., 0] > 1), tokens, batch)


def _states(tokens: Tokens, batch: Batch) -> tuple[States, Mask]:
    """Place t holds the state at token t - 1."""
    assert tokens.hidden is not None
    mask = batch.rollouts.mask
    return tokens.hidden, mask & _later(mask, 1) & _later(mask[..., ::-1], 1)[..., ::-1]


def _triples(tokens: Tokens, batch: Batch, stride: int = 1) -> tuple[tuple[States, ...], Mask]:
    states, mask = _states(tokens, batch)
    whole = mask & _later(mask, stride) & _later(mask, 2 * stride)
    return (_later(states, 2 * stride), _later(states, stride), states), whole


def _later(x: Array, by: int) -> Array:
    padding = [(0, 0), (0, 0), (by, 0), *[(0, 0)] * (x.ndim - 3)]
    return jnp.pad(x, padding)[:, :, : x.shape[2]]


def _unit(x: States) -> States:
    return x * jax.lax.rsqrt((x**2).sum(-1, keepdims=True) + 1e-12)


def _cosine(a: States, b: States) -> Float[Array, "B G T"]:
    return (_unit(a) * _unit(b)).sum(-1)


def _term(values: Float[Array, "B G T"], mask: Mask, tokens: Tokens, batch: Batch) -> Term:
    """With two logs of the geometry: the bend at a state, and its mean cosine with the others."""
    (first, middle, last), whole = _triples(tokens, batch)
    states, counted = _states(tokens, batch)
    units = _unit(states) * counted[..., None]
    alike = (units * (units.sum(2, keepdims=True) - units)).sum(-1)
    bends = jnp.where(whole, 1 - _cosine(last - middle, middle - first), 0)
    logs = {
        "bend": bends.sum(-1, keepdims=True) / jnp.maximum(whole.sum(-1, keepdims=True), 1),
        "anisotropy": alike / jnp.maximum(counted.sum(-1, keepdims=True) - 1, 1),
    }
    return Term(values, mask, "tokens", logs)
