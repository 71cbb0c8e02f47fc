"""Distillation: at each token that the policy wrote, its distance from frozen teachers."""

import functools
from typing import Annotated, Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int
from pydantic import Field, PositiveInt

from rlx.config.names import ModelName
from rlx.errors import InputError
from rlx.losses.terms import Average, Batch, Term, Tokens

Divergence = Literal["reverse", "forward", "jensen_shannon", "sampled"]
Between = Annotated[float, Field(gt=0, lt=1)]
Teachers = Annotated[tuple[ModelName, ...], Field(min_length=1)]


def distillation(
    tokens: Tokens,
    batch: Batch,
    teachers: Teachers,
    kind: Divergence = "reverse",
    beta: Between = 0.5,
    top_k: PositiveInt | None = None,
    average: Average = "tokens",
) -> Term:
    """The divergence from the even mixture of `teachers`, with no gradient through sampling.

    With s the student and t that mixture, `kind` is `reverse` for KL(s || t), `forward` for
    KL(t || s), `jensen_shannon` with the share `beta` of t, or `sampled` for log s - log t at the
    written token. `top_k` keeps only the teachers' likeliest tokens.
    """
    assert tokens.against
    measure = functools.partial(divergence, kind=kind, beta=beta, top_k=top_k)
    return Term(tokens.against(teachers, measure), batch.rollouts.mask, average)


def divergence(
    student: Float[Array, "... V"],
    teachers: Float[Array, "K ... V"],
    tokens: Int[Array, "..."],
    kind: Divergence = "reverse",
    beta: float = 0.5,
    top_k: int | None = None,
) -> Float[Array, "..."]:
    """Between the student's log-probs s and the teachers' mixture t.

    `reverse` is KL(s || t), `forward` KL(t || s), and `jensen_shannon` is
    beta KL(t || m) + (1 - beta) KL(s || m), where m = beta t + (1 - beta) s. `sampled` is
    log s - log t at the token that was written, with the gradient of a policy that is paid minus
    that. `top_k` pools each teacher's likeliest tokens, and keeps as many of the pool.
    """
    if top_k is not None:
        if kind != "forward":
            raise InputError("top_k leaves the teachers no tail, so it needs kind='forward'.")
        teachers = _top(teachers, top_k)
    teacher = jax.nn.logsumexp(teachers, 0) - jnp.log(len(teachers))
    if top_k is not None:
        teacher = jax.nn.log_softmax(_top(teacher, top_k))
    if kind == "sampled":
        is_written = jnp.arange(student.shape[-1]) == tokens[..., None]
        own, wanted = (jnp.where(is_written, x, 0).sum(-1) for x in (student, teacher))
        fixed = jax.lax.stop_gradient(own)
        return (fixed - wanted) * (1 + own - fixed)
    if kind == "jensen_shannon":
        middle = jnp.logaddexp(teacher + jnp.log(beta), student + jnp.log1p(-beta))
        return beta * _kl(teacher, middle) + (1 - beta) * _kl(student, middle)
    return _kl(student, teacher) if kind == "reverse" else _kl(teacher, student)


def _kl(first: Float[Array, "... V"], second: Float[Array, "... V"]) -> Float[Array, "..."]:
    return (jnp.exp(first) * (first - second)).sum(-1)


def _top(logprobs: Float[Array, "... V"], k: int) -> Float[Array, "... V"]:
    least = jax.lax.top_k(logprobs, min(k, logprobs.shape[-1]))[0][..., -1:]
    return jnp.where(logprobs >= least, logprobs, -1e9)  # Finite, so that 0 times it is 0.
