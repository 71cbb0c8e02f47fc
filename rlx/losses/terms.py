"""What a loss term sees and returns, and the one place where tokens are averaged.

A term always sees the whole update's `[B, G, T]` arrays, so its denominator is the whole
update's. A micro-batch then adds up only the tokens that it holds, and any split gives one sum.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Bool, Float, Int

from rlx.config import Component
from rlx.config.names import ModelName, named, parts_of
from rlx.errors import InputError
from rlx.types import Extra, Rollouts, Scores
from rlx.verdicts import Labels, Verdict

F = TypeVar("F", bound=Callable[..., Any])

Average = Literal["tokens", "sequence_means", "sequence_sums", "constant"]
"""How the values of a term's tokens become one number."""


class Batch(struct.PyTreeNode):
    """What a loss term sees that stays fixed while the policy is updated."""

    rollouts: Rollouts
    advantages: Scores
    step: Int[Array, ""] | Any = 0  # Of the run, from 1.

    @property
    def has_advantage(self) -> Bool[Array, "B G"]:
        """The samples with a non-zero advantage in some channel."""
        channels = [channel.per_token(self.rollouts) for channel in self.advantages.values()]
        return (jnp.stack(channels) != 0).any(axis=(0, 3))


class Tokens(struct.PyTreeNode):
    """What the model says now of each token. Samples outside the micro-batch hold placeholders."""

    logprobs: Float[Array, "B G T"]
    entropy: Float[Array, "B G T"]
    values: Float[Array, "B G T"] | None = None  # Only a critic has these, and nothing else.
    # Only for terms that ask: the last hidden state before each token, and the output head.
    hidden: Float[Array, "B G T E"] | None = None
    to_logits: Callable[[Array], Array] | None = None
    # `against(names, measure)` gives `measure(own log-probs, those models', token)` for each token.
    # Those that a further `blind=` names read the text without its images.
    against: Callable[..., Float[Array, "B G T"]] | None = None


class Term(struct.PyTreeNode):
    """A loss for each token. One mask serves the numerator and the denominator.

    The mask must depend on the `Batch` alone, and a sample's values on no other sample's `Tokens`.
    """

    values: Float[Array, "B G T"]
    mask: Bool[Array, "B G T"]
    average: Average = struct.field(pytree_node=False, default="sequence_means")
    logs: Mapping[str, Array] = struct.field(default_factory=dict)  # Logged as means over tokens.


@dataclasses.dataclass(frozen=True)
class Traits:
    needs: tuple[Extra, ...] = ()
    follows_advantage: bool = False
    reads_hidden: bool = False
    reads_advantage: bool = False


def term(
    needs: tuple[Extra, ...] = (),
    follows_advantage: bool = False,
    reads_hidden: bool = False,
    reads_advantage: bool = False,
) -> Callable[[F], F]:
    """Declares what a term reads, or that it is zero wherever the advantage is.

    If every term follows the advantage, samples without one skip the model altogether.
    """

    def declare(fn: F) -> F:
        fn.__dict__["traits"] = Traits(
            needs, follows_advantage, reads_hidden, reads_advantage or follows_advantage
        )
        return fn

    return declare


def traits(member: Component) -> Traits:
    """A term that wraps another, as its option `term`, has that one's."""
    inner = member.options.get("term")
    return traits(inner) if isinstance(inner, Component) else getattr(member.fn, "traits", Traits())


def active(terms: Mapping[str, Component]) -> dict[str, Component]:
    return {name: member for name, member in terms.items() if member.weight != 0}


def needs(terms: Mapping[str, Component]) -> set[Extra]:
    found = {extra for member in active(terms).values() for extra in traits(member).needs}
    options = (x for member in parts_of(active(terms)).values() for x in member.options.values())
    if any(isinstance(x, str) and x == "step_mean" for x in options):
        found.add("steps")
    return found


def check_term(key: str, member: Component) -> None:
    if hasattr(member.fn, "demands"):
        raise InputError(f"{key} is a loss on comparisons, for a reward-model or preference job.")
    member.check_call(key, "tokens", "batch")


def check_supervised(
    key: str, terms: Mapping[str, Component], offered: set[Extra] | None = None
) -> None:
    """Refuses terms that cannot be a loss on given text, of which only `offered` fields exist."""
    if not active(terms):
        raise InputError(f"{key} has no term with a weight other than 0.")
    for name, member in terms.items():
        check_term(f"{key}.{name}", member)
        own = traits(member)
        if named(member, ModelName):
            raise InputError(f"{key}.{name} reads another model, as only the RL job's loss can.")
        if lacking := ["rewards"] if own.reads_advantage else set(own.needs) - (offered or set()):
            raise InputError(f"{key}.{name} needs {', '.join(lacking)}, which given text lacks.")


def token_weights(mask: Bool[Array, "B G T"], average: Average) -> Float[Array, "B G T"]:
    """Each token's share of the average. A sample with no unmasked token is not counted."""
    lengths = mask.sum(-1, keepdims=True)
    sequences = (lengths > 0).sum()
    divisor = {
        "tokens": lengths.sum(),
        "sequence_means": lengths * sequences,
        "sequence_sums": sequences,
        "constant": sequences * mask.shape[-1],
    }[average]
    return mask / jnp.maximum(divisor, 1)


def evaluate(
    terms: Mapping[str, Component],
    tokens: Tokens | Verdict,
    batch: Batch | Labels,
    present: Bool[Array, "B #G #T"],
    importance: Component | None = None,
) -> tuple[Float[Array, ""], dict[str, Float[Array, " 2"]]]:
    """The `present` tokens' part of the loss, and metrics as (numerator, denominator) pairs.

    Both add up over micro-batches. A denominator of 0 marks a metric that is a plain sum.
    `importance` weighs each term that has no such option of its own set.
    """
    loss, metrics = jnp.zeros(()), {}
    for name, member in terms.items():
        result: Term = member(tokens, batch)
        if importance and not member.options.get("importance"):
            weights, logs = importance(tokens, batch)
            values = result.values * jax.lax.stop_gradient(weights)
            result = result.replace(values=values, logs={**result.logs, **logs})
        counted = result.mask & present
        shares = result.values * token_weights(result.mask, result.average)
        value = jnp.where(counted, shares, 0).sum()
        loss += value * (1.0 if member.weight is None else member.weight)
        metrics[f"loss/{name}"] = jnp.stack([value, 0])
        metrics |= {f"{name}/{key}": mean_parts(x, counted) for key, x in result.logs.items()}
    return loss, {"loss": jnp.stack([loss, 0]), **metrics}


def mean_parts(values: Array, mask: Bool[Array, "B G T"]) -> Float[Array, " 2"]:
    return jnp.stack([jnp.where(mask, values, 0).sum(), mask.sum()]).astype(jnp.float32)
