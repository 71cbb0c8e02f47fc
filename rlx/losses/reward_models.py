"""Loss terms for a scorer: functions `(verdict, labels, **options)` that return a `Term`.

Below, r is a reward, d = r(better) - r(worse), and p the chance that the better one is better.
"""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float
from pydantic import NonNegativeFloat, PositiveFloat

from rlx.errors import InputError
from rlx.losses.terms import Term
from rlx.verdicts import Labels, Verdict, scoring


def mean_over(
    values: Float[Array, "B ..."],
    mask: Bool[Array, "B ..."],
    labels: Labels,
    logs: Mapping[str, Array] | None = None,
) -> Term:
    """The mean of `values` over the rows, completions or pairs in `mask`, each times its weight.

    A further last axis, of an ensemble's members, is averaged. `logs` have the shape of `mask`.
    """

    def padded(x: Array) -> Array:
        x = x.mean(-1) if x.ndim > mask.ndim else x
        return x.reshape(*x.shape, *(1,) * (3 - x.ndim))

    weighted = padded(values) * labels.weights[:, None, None]
    return Term(weighted, padded(mask), "tokens", jax.tree.map(padded, dict(logs or {})))


def pair_logs(d: Float[Array, "B G G ..."], labels: Labels) -> dict[str, Float[Array, "B G G"]]:
    """`accuracy`, in which a tie on either side counts one half, and the mean of d."""
    d = d.mean(-1) if d.ndim == 4 else d
    return {"accuracy": jnp.where(labels.decided, (jnp.sign(d) + 1) / 2, 0.5), "margin": d}


def logistic(
    logits: Float[Array, "..."], chance: Float[Array, "..."] | float, smoothing: float = 0.0
) -> Float[Array, "..."]:
    """-p log sigmoid(x) - (1 - p) log sigmoid(-x), after a share `smoothing` of p is flipped."""
    return optax.sigmoid_binary_cross_entropy(logits, chance + smoothing * (1 - 2 * chance))


@scoring(labels="pairs")
def bradley_terry(
    verdict: Verdict,
    labels: Labels,
    margin: NonNegativeFloat = 0.0,
    temperature: PositiveFloat = 1.0,
    smoothing: NonNegativeFloat = 0.0,
    focus: NonNegativeFloat | None = None,
    ties: bool = True,
) -> Term:
    """The Bradley-Terry loss, which teaches a reward model to rate the better of a pair higher.

    The cross-entropy between p and sigmoid((d - margin - the row's margin) / temperature).

    A tie has no margin. With `focus`, it is multiplied by |p - that sigmoid| to that power.
    """
    d, p = verdict.differences, labels.preferences[..., None]
    logits = (d - jnp.where(labels.decided, margin + labels.margins, 0)[..., None]) / temperature
    values = logistic(logits, p, smoothing)
    if focus is not None:
        values *= jnp.maximum(jnp.abs(p - jax.nn.sigmoid(logits)), 1e-12) ** focus
    mask = labels.compared if ties else labels.decided
    return mean_over(values, mask, labels, pair_logs(d, labels))


@scoring(labels="pairs")
def hinge(verdict: Verdict, labels: Labels, margin: NonNegativeFloat = 1.0) -> Term:
    """Asks the better of a pair to lead by a margin, and no more.

    max(0, margin + the row's margin - d). Ties are left out.
    """
    d = verdict.differences
    values = jax.nn.relu((margin + labels.margins)[..., None] - d)
    return mean_over(values, labels.decided, labels, pair_logs(d, labels))


@scoring(labels="pairs")
def squared_margin(verdict: Verdict, labels: Labels, margin: NonNegativeFloat = 1.0) -> Term:
    """Asks the better of a pair to lead by exactly a margin.

    (d - margin - the row's margin)², and d² for a tie.
    """
    d, wanted = verdict.differences, jnp.where(labels.decided, margin + labels.margins, 0)
    return mean_over((d - wanted[..., None]) ** 2, labels.compared, labels, pair_logs(d, labels))


@scoring(labels="pairs")
def centering(verdict: Verdict, labels: Labels, apart: bool = False) -> Term:
    """Pulls a pair's rewards towards a mean of 0.

    (r(better) + r(worse))², which fixes the offset that d leaves free. `apart` squares each.
    """
    first, second = verdict.each[:, :, None], verdict.each[:, None]
    values = first**2 + second**2 if apart else (first + second) ** 2
    return mean_over(values, labels.compared, labels)


@scoring(labels="scores")
def regression(verdict: Verdict, labels: Labels) -> Term:
    """The squared error between each reward and its score."""
    return mean_over((verdict.each - labels.scores[..., None]) ** 2, labels.scored, labels)


@scoring(labels="classes")
def binary(verdict: Verdict, labels: Labels, balanced: bool = False) -> Term:
    """The cross-entropy of sigmoid(reward) with good or bad. `balanced` gives each class half."""
    good, known = labels.good, labels.classified
    values = logistic(verdict.each, jnp.float32(good[..., None]))
    if balanced:
        alike = jnp.where(good, (known & good).sum(), (known & ~good).sum())
        values *= (known.sum() / jnp.maximum(2 * alike, 1))[..., None]
    return mean_over(values, known, labels, {"accuracy": (verdict.rewards > 0) == good})


@scoring(labels="scores")
def listwise(verdict: Verdict, labels: Labels) -> Term:
    """Plackett-Luce: -log of the chance of drawing the completions in the order of their scores.

    Each is drawn from itself and those with a lower score, so equal ones do not compete.
    """
    both = labels.scored[:, :, None] & labels.scored[:, None]
    beats = both & (labels.scores[:, :, None] > labels.scores[:, None])
    rivals = (beats | jnp.eye(beats.shape[-1], dtype=bool))[..., None]
    values = jax.nn.logsumexp(-verdict.differences, axis=2, where=rivals).sum(1)
    return mean_over(values, beats.any((1, 2)), labels)


@scoring(labels="pairs")
def ordinal_pairs(verdict: Verdict, labels: Labels) -> Term:
    """-log of the chance that a rating drawn for the better one is above one for the worse."""
    values = -log_chance_above(verdict)
    return mean_over(values, labels.decided, labels, pair_logs(verdict.differences, labels))


def log_chance_above(
    verdict: Verdict, allowed: Bool[Array, "B G G L L"] | bool = True
) -> Float[Array, "B G G"]:
    """Of ratings s for i and t for j with s > t, as far as they are `allowed`."""
    if (logs := verdict.distribution) is None:
        raise InputError("It needs a head that gives a distribution, such as heads.ordinal.")
    above = jnp.tri(logs.shape[-1], k=-1, dtype=bool) & allowed
    joint = logs[:, :, None, :, None] + logs[:, None, :, None, :]
    return jax.nn.logsumexp(jnp.where(above, joint, -1e9), axis=(3, 4))


@scoring(reads=("logprobs",), labels="classes")
def language_model(
    verdict: Verdict, labels: Labels, beta: PositiveFloat | None = None, per_token: bool = True
) -> Term:
    """Keeps a backbone a language model: -log p of each good completion, or its mean `per_token`.

    With `beta` it is -log sigmoid(beta log p).
    """
    logprobs, lengths = verdict.seen.logprobs, verdict.seen.lengths
    assert logprobs is not None
    logprobs = logprobs / jnp.maximum(lengths, 1) if per_token else logprobs
    values = -logprobs if beta is None else logistic(beta * logprobs, 1.0)
    return mean_over(values, labels.good, labels)


@scoring(reads=("logprobs",))
def critique(verdict: Verdict, labels: Labels) -> Term:
    """-log p of a critique's tokens, as a mean within each and then over them all."""
    seen = verdict.seen
    if seen.logprobs is None or seen.predicted is None:
        raise InputError("It needs config.backbone.critique.request.")
    return mean_over(-seen.logprobs / jnp.maximum(seen.predicted, 1), seen.predicted > 0, labels)


@scoring()
def head_penalty(verdict: Verdict, labels: Labels) -> Term:
    """The loss that the head itself gives."""
    if verdict.penalty is None:
        raise InputError("It needs a head that gives a penalty.")
    return mean_over(verdict.penalty, verdict.seen.exists, labels)
