"""What an experiment compares, and what it claims."""

import dataclasses
import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias

from ml_collections import ConfigDict

from rlx.errors import InputError

__all__ = ["log_uniform", "uniform"]


@dataclasses.dataclass(frozen=True)
class Range:
    """Real numbers for random search to draw from."""

    low: float
    high: float
    log: bool = False

    def __post_init__(self) -> None:
        is_real = all(isinstance(x, int | float) and math.isfinite(x) for x in self.ends)
        if not is_real or self.low >= self.high or (self.log and self.low <= 0):
            rule = "0 < low < high" if self.log else "low < high"
            raise InputError(f"A range needs numbers with {rule}, not {self.low}, {self.high}.")

    @property
    def ends(self) -> tuple[float, float]:
        return self.low, self.high

    def at(self, share: float) -> float:
        low, high = map(math.log, self.ends) if self.log else self.ends
        value = low + share * (high - low)
        # Rounded, so that workers agree on it whichever maths library they have.
        return min(max(float(f"{math.exp(value) if self.log else value:.5g}"), self.low), self.high)


def uniform(low: float, high: float) -> Range:
    """A space for `Sweep.random`, in which all numbers between the ends are equally likely."""
    return Range(low, high)


def log_uniform(low: float, high: float) -> Range:
    """A space for `Sweep.random`, in which all orders of magnitude are equally likely."""
    return Range(low, high, log=True)


Space: TypeAlias = Range | Sequence[Any]


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Arms x grid x random draws x seeds. The first arm is the baseline.

    The claim is that each other arm beats it, by taking `metric` further towards `goal`.
    """

    arms: Mapping[str, ConfigDict]
    metric: str = "accuracy"
    goal: Literal["max", "min"] = "max"
    grid: Mapping[str, Sequence[Any]] = dataclasses.field(default_factory=dict)  # By dotted key.
    seeds: int = 8
    random: Mapping[str, Space] = dataclasses.field(default_factory=dict)  # A list is a choice.
    draws: int = 8

    def __post_init__(self) -> None:
        if not isinstance(self.arms, Mapping) or not self.arms:
            raise InputError("A sweep needs arms: {'baseline': config, 'method': config}.")
        for name, config in self.arms.items():
            if not isinstance(name, str) or not name.strip():
                raise InputError(f"The name of an arm is text, so it cannot be {name!r}.")
            if not isinstance(config, ConfigDict):
                raise InputError(f"The arm {name!r} is a {type(config).__name__}, not a config.")
        if not isinstance(self.metric, str) or not self.metric:
            raise InputError(f"A sweep's metric is a name, so it cannot be {self.metric!r}.")
        if self.goal not in ("max", "min"):
            raise InputError(f"A sweep's goal is 'max' or 'min', not {self.goal!r}.")
        for name, count in (("seeds", self.seeds), ("draws", self.draws)):
            if type(count) is not int or count < 1:
                raise InputError(f"A sweep's {name} is a count from 1 up, not {count!r}.")
        self._check_spaces()

    def _check_spaces(self) -> None:
        if not isinstance(self.grid, Mapping) or not isinstance(self.random, Mapping):
            raise InputError("A sweep's grid and random are dicts: {'steps': [10, 20]}.")
        for key, space in (*self.grid.items(), *self.random.items()):
            if key == "seed":
                raise InputError("The seed is not searched over. Set the number of seeds instead.")
            if key in self.grid and key in self.random:
                raise InputError(f"{key} cannot be both in the grid and drawn at random.")
            is_list = isinstance(space, list | tuple | range) and len(space) > 0
            if not is_list and not (isinstance(space, Range) and key in self.random):
                raise InputError(f"{key} needs a list of values to sweep over, not {space!r}.")

    def points(self) -> Iterator[dict[str, Any]]:
        """More draws, or more keys, leave the earlier draws as they were."""
        for index in range(self.draws if self.random else 1):
            drawn = {key: _draw(space, f"{key} {index}") for key, space in self.random.items()}
            for values in itertools.product(*self.grid.values()):
                yield dict(zip(self.grid, values, strict=True)) | drawn


def _draw(space: Space, seed: str) -> Any:
    share = random.Random(seed).random()  # The one method that Python promises not to change.
    return space.at(share) if isinstance(space, Range) else space[int(share * len(space))]
