"""The pytrees of scoring: what a head sees, what it says, and what it should have said.

A scorer is a backbone and a head. A reward model is one, and so is a policy under DPO. For a
process reward model, a row is one solution, and its "completions" are its steps in order.

Axes: B prompts, G completions of a prompt, E the backbone's width, K members of an ensemble.
"""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Any, Literal, TypeVar

from flax import struct
from jaxtyping import Array, Bool, Float, Int

from rlx.config import Component

__all__ = ["Features", "Labels", "Verdict", "scoring"]

F = TypeVar("F", bound=Callable[..., Any])

Costly = Literal["prompt", "logprobs", "reference", "mismatched"]
"""The fields of `Features` that are None unless the head or a term of the loss reads them."""

Kind = Literal["pairs", "scores", "classes"]
"""The kinds of label: which of two is better, a number for each, or good and bad."""


class Features(struct.PyTreeNode):
    """What a backbone makes of each completion. Those that do not exist hold finite fillers."""

    lengths: Int[Array, "B G"]  # In tokens.
    hidden: Float[Array, "B G E"]  # A decoder's state at the last token, or an encoder's mean.
    prompt: Float[Array, "B E"] | None = None  # The same of the prompt alone.
    logits: Float[Array, "B G W"] | None = None  # Of the head's `Word` options, as the next token.
    logprobs: Float[Array, "B G"] | None = None  # Summed over the completion.
    predicted: Int[Array, "B G"] | None = None  # The tokens in that sum, if only a critique's are.
    reference: Float[Array, "B G"] | None = None  # The same under the reference model.
    mismatched: Float[Array, ""] | None = None  # The mean log-ratio after another row's prompt.
    # Those that `Column` options name: [B], or [B, G] for a list. NaN for null.
    columns: dict[str, Float[Array, "B ..."]] = struct.field(default_factory=dict)
    training: bool = struct.field(pytree_node=False, default=False)

    @property
    def exists(self) -> Bool[Array, "B G"]:
        return self.lengths > 0

    @property
    def log_ratios(self) -> Float[Array, "B G"]:
        assert self.logprobs is not None and self.reference is not None
        return self.logprobs - self.reference


class Verdict(struct.PyTreeNode):
    """What a head says. Only `rewards` is required."""

    rewards: Float[Array, "B G"]
    members: Float[Array, "B G K"] | None = None  # The losses train each of them on its own.
    variance: Float[Array, "B G"] | None = None  # If the head states its own uncertainty.
    gaps: Float[Array, "B G G"] | None = None  # Logits that i beats j, if no difference of rewards.
    distribution: Float[Array, "B G L"] | None = None  # Log-probabilities of L rising ratings.
    penalty: Float[Array, "B G"] | None = None  # The head's own loss: see `losses.head_penalty`.
    extras: dict[str, Any] = struct.field(default_factory=dict)  # Arrays that begin with [B, G].
    features: Features | None = None  # Filled in for the head.

    @property
    def each(self) -> Float[Array, "B G K"]:
        """Every member's reward. A single model is an ensemble of one."""
        return self.rewards[..., None] if self.members is None else self.members

    @property
    def differences(self) -> Float[Array, "B G G K"]:
        """Every member's logit that completion i beats completion j."""
        if self.gaps is not None:
            return self.gaps[..., None]
        return self.each[:, :, None] - self.each[:, None]

    @property
    def seen(self) -> Features:
        assert self.features is not None
        return self.features


class Labels(struct.PyTreeNode):
    """What the data says. Each kind has a mask, outside which its values are 0."""

    preferences: Float[Array, "B G G"]  # The chance that i is better than j; 0.5 is a tie.
    margins: Float[Array, "B G G"]
    compared: Bool[Array, "B G G"]  # Each pair once, with the better one first.
    scores: Float[Array, "B G"]
    scored: Bool[Array, "B G"]
    good: Bool[Array, "B G"]
    classified: Bool[Array, "B G"]
    weights: Float[Array, " B"]
    step: Int[Array, ""] | Any = 0  # Of the run, from 1.

    @property
    def decided(self) -> Bool[Array, "B G G"]:
        """The pairs that are no tie."""
        return self.compared & (self.preferences > 0.5)


@dataclasses.dataclass(frozen=True)
class Demands:
    reads: tuple[Costly, ...] = ()
    labels: Kind | None = None
    whole_batch: bool = False
    check: Callable[..., None] | None = None
    steps: bool = False


def scoring(
    reads: tuple[Costly, ...] = (),
    labels: Kind | None = None,
    whole_batch: bool = False,
    check: Callable[..., None] | None = None,
    steps: bool = False,
) -> Callable[[F], F]:
    """Declares what a head, or a term of a scorer's loss, needs.

    Args:
        reads: The costly features.
        labels: A row without such labels is refused.
        whole_batch: One prompt's result depends on the others' features. If the batch does not fit
            one micro-batch, that costs a further forward pass.
        check: `check(columns, **options)` raises `InputError` for a row that cannot be used.
        steps: It makes sense only for a process reward model.
    """

    def declare(fn: F) -> F:
        vars(fn)["demands"] = Demands(reads, labels, whole_batch, check, steps)
        return fn

    return declare


def demands(member: Component) -> Demands:
    return getattr(member.fn, "demands", Demands())


def read_by(members: Iterable[Component]) -> frozenset[Costly]:
    found = {name for member in members for name in demands(member).reads}
    if "mismatched" in found:
        found.add("reference")
    return frozenset(found | {"logprobs"} if "reference" in found else found)
