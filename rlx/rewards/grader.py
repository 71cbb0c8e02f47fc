"""Applying host rewards to samples, in worker processes."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import pickle
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from rlx.config import Component, reference, resolve
from rlx.errors import InputError, RunError, suggest
from rlx.rewards.binding import Binding, call
from rlx.rewards.protocol import Sample, check_step_count
from rlx.sandbox.pickling import by_value
from rlx.sandbox.pool import Pool, default_size
from rlx.sandbox.worker import Result, attempt

if TYPE_CHECKING:  # Slow to import, and `rlx list` loads this file.
    from jaxtyping import Bool, Float32


@dataclasses.dataclass(frozen=True)
class Grades:
    """One channel's unweighted scores, in the order of the samples."""

    values: Float32[np.ndarray, " samples"]  # NaN where there is no score.
    failed: Bool[np.ndarray, " samples"]  # The grader raised, crashed or timed out.
    applies: Bool[np.ndarray, " samples"]  # The channel covers the row's source.
    errors: list[str | None]  # Why it failed, or how a completion that scored 0 hung the grader.
    items: list[list[float]]  # An itemized reward's lists, of which `values` are the means.


class Grader:
    """Scores samples with named rewards. Each call of a reward has `timeout` seconds.

    `workers=0` calls the rewards in this process, with no timeout, for debugging. `sources` limits
    a channel to the rows whose `source` column is among those given.
    """

    def __init__(
        self,
        rewards: Mapping[str, Component],
        timeout: float = 10.0,
        workers: int | None = None,
        sources: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        if not timeout > 0:
            raise InputError(f"The timeout for grading must be above 0 seconds, not {timeout}.")
        if workers is not None and workers < 0:
            raise InputError(f"The number of grading workers cannot be {workers}.")
        self._sources = {
            channel: {names} if isinstance(names, str) else set(names)
            for channel, names in (sources or {}).items()
        }
        for channel in self._sources:
            if channel not in rewards:
                raise InputError(f"There is no reward {channel!r}. {suggest(channel, rewards)}")
        self._bindings = [Binding(channel, reward) for channel, reward in rewards.items()]
        self._call = functools.partial(call, dict(rewards))
        self._pool, self._background = None, ThreadPoolExecutor(1, "grading")
        if rewards and workers != 0:
            try:
                self._pool = Pool(_pickle(rewards), workers or default_size(), timeout)
            except RunError as error:
                raise InputError(f"The rewards cannot be graded. {error}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._pool:
            self._pool.close()
        self._background.shutdown(cancel_futures=True)

    def check(self, row: Mapping[str, Any]) -> None:
        """Raises `InputError` if a reward that applies to `row` could never score it."""
        for binding in self._bindings:
            if covers(self._sources, binding.channel, row):
                binding.check(row)

    def start(
        self, samples: Sequence[Sample], channels: Collection[str] | None = None
    ) -> Callable[[], dict[str, Grades]]:
        """Grades in the background, if there are workers. The result waits for the scores."""
        if not self._pool:
            return functools.partial(self.grade, samples, channels)
        return self._background.submit(self.grade, samples, channels).result

    def grade(
        self, samples: Sequence[Sample], channels: Collection[str] | None = None
    ) -> dict[str, Grades]:
        """The scores of those channels, or of all."""
        grades, tasks, places = {}, [], []
        for binding in (b for b in self._bindings if channels is None or b.channel in channels):
            channel = binding.channel
            applies = np.array(
                [covers(self._sources, channel, sample.row) for sample in samples], bool
            )
            grades[channel] = Grades(
                values=np.full(len(samples), np.nan, np.float32),
                failed=np.zeros_like(applies),
                applies=applies,
                errors=[None] * len(samples),
                items=[[] for _ in samples],
            )
            for indices in _calls(samples, np.flatnonzero(applies).tolist(), binding.per_group):
                tasks.append((channel, binding.arguments([samples[i] for i in indices])))
                places.append((binding, indices))
        results = self._pool.map(tasks) if self._pool else [attempt(self._call, t) for t in tasks]
        for (binding, indices), result in zip(places, results, strict=True):
            if binding.stepwise and result.error is None:
                for i, scores in zip(indices, result.value, strict=True):
                    if isinstance(scores, list):
                        check_step_count(binding.channel, scores, samples[i].steps)
            _record(grades[binding.channel], indices, result)
        return grades


def covers(sources: Mapping[str, Collection[str]], channel: str, row: Mapping[str, Any]) -> bool:
    """Whether the reward applies to the row."""
    if channel not in sources:
        return True
    if "source" not in row:
        raise InputError(
            f"Reward {channel!r} is limited to some sources, but a row has no 'source' column."
        )
    return row["source"] in sources[channel]


def _calls(samples: Sequence[Sample], indices: list[int], per_group: bool) -> Iterator[list[int]]:
    """Which samples go into each call. A group is a run of samples that share one row object."""
    for _, group in itertools.groupby(indices, lambda i: id(samples[i].row) if per_group else i):
        yield list(group)


def _record(grades: Grades, indices: list[int], result: Result) -> None:
    for position, i in enumerate(indices):
        grades.errors[i] = result.error
        if result.error is None and isinstance(items := result.value[position], list):
            known = [item for item in items if not np.isnan(item)]
            # An empty list earns nothing, and one that holds no score is no score.
            grades.items[i] = items
            grades.values[i] = sum(known) / len(known) if known else np.nan if items else 0
        elif result.error is None:
            grades.values[i] = result.value[position]
        elif result.blamed:  # Were it left unscored, hanging would beat being wrong.
            grades.values[i] = 0.0
        else:
            grades.failed[i] = True


def _pickle(rewards: Mapping[str, Component]) -> bytes:
    portable = {channel: _portable(channel, reward) for channel, reward in rewards.items()}
    return by_value(functools.partial(call, portable))


def _portable(channel: str, reward: Component) -> Component:
    """`reward`, or if it uses a global that cannot be pickled, an order to load its file anew."""
    options = {
        name: _portable(channel, value) if isinstance(value, Component) else value
        for name, value in reward.options.items()
    }
    try:
        by_value(reward.fn)
    except (pickle.PicklingError, TypeError, ValueError, RuntimeError) as error:
        if reward.fn.__module__ == "__main__" or "<" in getattr(reward.fn, "__qualname__", "<"):
            raise InputError(
                f"Reward {channel!r} uses an object that cannot be sent to a worker process "
                f"({error}). Create it inside the function, or move the function to a module."
            ) from None
        return Component(_Reloaded(reward.fn), options)  # type: ignore[arg-type]
    return Component(reward.fn, options)


class _Reloaded:
    """Unpickles as the function itself, read from its file."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._arguments = (reference(function), function.__module__)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reload, self._arguments


def _reload(name: str, module: str) -> Callable[..., Any]:
    function = resolve(name)
    if function.__module__ != module:  # A file's module is named after its content.
        raise RunError(f"{name} has been edited since the run started.")
    return function
