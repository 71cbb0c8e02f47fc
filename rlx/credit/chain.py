"""Running credit transforms in order.

A transform is a function `(scores, rollouts, **options) -> scores`. One with state also takes
`state` as its third argument and returns `(scores, state)`, like an optax transformation.
"""

import contextlib
import dataclasses
import functools
import inspect
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import jax

from rlx.config import Component
from rlx.credit.channels import missing_channel
from rlx.errors import InputError
from rlx.types import Channel, Extra, Rollouts, Scores, counting, weighted_sum

F = TypeVar("F", bound=Callable[..., Any])

_CURES = (
    (jax.errors.TracerArrayConversionError, "A transform is compiled: use jax.numpy, not numpy."),
    (jax.errors.ConcretizationTypeError, "A transform is compiled: use jnp.where, not `if`."),
)


@dataclasses.dataclass(frozen=True)
class _Traits:
    min_group_size: int = 1
    init: Callable[[], Any] | None = None
    needs: tuple[Extra, ...] = ()


def transform(
    min_group_size: int = 1, init: Callable[[], Any] | None = None, needs: tuple[Extra, ...] = ()
) -> Callable[[F], F]:
    """Declares the smallest group that a transform can use, its first state, and what it reads."""
    if callable(min_group_size):
        raise InputError("credit.transform needs its parentheses: write @credit.transform().")

    def declare(fn: F) -> F:
        fn.__dict__["traits"] = _Traits(min_group_size, init, needs)
        return fn

    return declare


def _traits(member: Component) -> _Traits:
    return getattr(member.fn, "traits", _Traits())


def needs(chain: Mapping[str, Component]) -> set[Extra]:
    return {extra for member in chain.values() for extra in _traits(member).needs}


def check(chain: Mapping[str, Component], scores: Scores, rollouts: Rollouts) -> Scores:
    """Runs the chain on shapes alone, refuses it if it cannot work, and returns its shapes."""
    group_size = rollouts.lengths.shape[1]
    for name, member in chain.items():
        key, traits = f"config.credit.{name}", _traits(member)
        member.check_call(key, "scores", "rollouts", *(["state"] if traits.init else []))
        if group_size < traits.min_group_size:
            raise InputError(
                f"{key} compares the samples of a prompt, so it needs "
                f"config.sampling.group_size of {traits.min_group_size} or more, not {group_size}."
            )
        with _blaming(key, scores, member.fn):
            state = jax.eval_shape(functools.partial(start, [member]))[0]
            scores, new_state = jax.eval_shape(_apply, member, scores, rollouts, state)
            _check_shapes(scores, rollouts)
            if jax.tree.map(_kind, new_state) != jax.tree.map(_kind, state):
                raise InputError("Its state must keep the shapes and dtypes that it starts with.")
    with _blaming("What config.credit hands to the loss", scores):
        jax.eval_shape(weighted_sum, scores)
    return counting(scores)


@contextlib.contextmanager
def _blaming(culprit: str, scores: Scores, fn: Callable[..., Any] | None = None) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{culprit} cannot work. {error}{_place(fn, error)}") from None
    except KeyError as error:
        missing = missing_channel(str(error.args[0]), scores)
        raise InputError(f"{culprit} cannot work. {missing}{_place(fn, error)}") from error
    except Exception as error:
        given = ", ".join(f"{name} (by {channel.level})" for name, channel in scores.items())
        cause = f"{type(error).__name__}: {error}".partition("\n")[0]
        cause += next((f" {cure}" for kind, cure in _CURES if isinstance(error, kind)), "")
        raise InputError(
            f"{culprit} cannot work on the channels {given}. {cause}{_place(fn, error)}"
        ) from error


def _place(fn: Callable[..., Any] | None, error: Exception) -> str:
    """The line of a user's transform that failed, or else its first. Nothing for one of rlx's."""
    code = getattr(inspect.unwrap(fn), "__code__", None) if fn else None
    if code is None or fn.__module__.startswith("rlx.credit."):
        return ""
    frames = traceback.walk_tb(error.__traceback__)
    lines = [line for frame, line in frames if frame.f_code.co_filename == code.co_filename]
    return f" ({code.co_filename}:{lines[-1] if lines else code.co_firstlineno})"


def _check_shapes(scores: Any, rollouts: Rollouts) -> None:
    if not isinstance(scores, dict) or not all(isinstance(c, Channel) for c in scores.values()):
        raise InputError(
            "It should return a dict of Channels, as in "
            '{"total": scores["total"].replace(values=...)}.'
        )
    for name, channel in scores.items():
        each = rollouts.lengths.shape
        wanted = {
            "sample": each,
            "token": rollouts.mask.shape,
            "item": getattr(channel.listed, "shape", ()),
        }
        if (channel.values.shape, channel.valid.shape) != (wanted[channel.level], each):
            raise InputError(
                f"It gives {name!r} values of the shape {list(channel.values.shape)}, and `valid` "
                f"of {list(channel.valid.shape)}, for tokens of {list(rollouts.mask.shape)}."
            )


def _kind(leaf: Any) -> tuple[Any, Any]:
    return leaf.shape, leaf.dtype


def start(chain: Sequence[Component]) -> tuple[Any, ...]:
    """The first state of each member, None for those that have none."""
    return tuple(init() if (init := _traits(member).init) else None for member in chain)


def run(
    chain: Sequence[Component], scores: Scores, rollouts: Rollouts, states: tuple[Any, ...]
) -> tuple[Scores, tuple[Any, ...]]:
    """The advantages, and each member's next state."""
    next_states = []
    for member, state in zip(chain, states, strict=True):
        scores, state = _apply(member, scores, rollouts, state)
        next_states.append(state)
    return counting(scores), tuple(next_states)


def _apply(member: Component, scores: Scores, rollouts: Rollouts, state: Any) -> tuple[Scores, Any]:
    if _traits(member).init:
        return member(scores, rollouts, state)
    return member(scores, rollouts), state
