"""Alarms, for `config.alarms`: functions `(history, **options)` that say what is going wrong.

They run after each step, and return None if all is well. Most compare the mean of the last
`window` steps with that of the first.
"""

import array
import collections
import math
import statistics
from collections.abc import Mapping
from typing import Any

import numpy as np
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from rlx.config import Share

__all__ = [
    "History",
    "dead_groups",
    "entropy",
    "goodhart",
    "grader_failures",
    "length",
    "minor_channel",
    "overoptimization",
    "sampler_drift",
]


class History:
    """A run's logged metrics so far. Its first evaluation is step 0. Unknown values are NaN."""

    def __init__(self, gold: str = "accuracy") -> None:
        self.gold = f"eval/{gold}"
        self._series = collections.defaultdict[str, tuple[Any, Any]](
            lambda: (array.array("q"), array.array("d"))
        )

    def add(self, step: int, metrics: Mapping[str, Any]) -> None:
        for name, value in metrics.items():
            if isinstance(value, int | float) and math.isfinite(value):
                self._series[name][0].append(step)
                self._series[name][1].append(value)

    def names(self, prefix: str) -> list[str]:
        return [name for name, own in self._series.items() if name.startswith(prefix) and own[0]]

    def steps(self, name: str) -> np.ndarray:
        return np.array(self._series[name][0])

    def values(self, name: str) -> np.ndarray:
        return np.array(self._series[name][1])

    def at(self, name: str, step: int) -> float:
        return next(iter(self.values(name)[self.steps(name) == step]), math.nan)

    def first(self, name: str, count: int) -> float:
        """The mean of so many values, or NaN until there are that many."""
        return _mean(self._series[name][1][:count], count)

    def last(self, name: str, count: int) -> float:
        return _mean(self._series[name][1][-count:], count)


def _mean(values: Any, count: int) -> float:
    return statistics.fmean(values) if len(values) == count else math.nan


def overoptimization(
    history: History, drop: NonNegativeFloat = 0.1, errors: NonNegativeFloat = 3.0
) -> str | None:
    """The gold metric is well under its best, and the reward has risen since.

    That is by a share `drop` of the best, and if it is from 0 to 1, by so many standard `errors`.
    """
    if not len(gold := history.values(history.gold)):
        return None
    steps = history.steps(history.gold)
    best, then, now = gold.max(), steps[gold.argmax()], steps[-1]
    noise = math.sqrt(max(best * (1 - best), 0) / history.last("eval/samples", 1))
    if not best - gold[-1] > np.fmax(drop * abs(best), errors * noise):
        return None
    if rise := _rise_in_reward(history, then, now):
        name = history.gold.removeprefix("eval/")
        return (
            f"Since step {then} the reward has risen from {rise[0]:.3g} to {rise[1]:.3g}, while "
            f"held-out {name} has fallen from {best:.3g} to {gold[-1]:.3g}. Read the samples, and "
            "try `rlx audit`."
        )
    return None


def _rise_in_reward(history: History, then: int, now: int) -> tuple[float, float] | None:
    """On the held-out prompts, or else beyond its noise in training."""
    if (before := history.at("eval/reward", then)) < (after := history.at("eval/reward", now)):
        return before, after
    steps = history.steps("reward")
    since = history.values("reward")[(then <= steps) & (steps <= now)]
    if (size := min(len(since) // 2, 10)) < 3:
        return None
    first, last = since[:size], since[-size:]
    noise = math.sqrt((first.var(ddof=1) + last.var(ddof=1)) / size)
    return (first.mean(), last.mean()) if last.mean() - first.mean() > 2 * noise else None


def entropy(
    history: History, low: Share = 0.2, high: PositiveFloat = 2.0, window: PositiveInt = 5
) -> str | None:
    """Entropy is under `low` times its start, or over `high` times that and 0.3 nats up."""
    start, now = history.first("entropy", window), history.last("entropy", window)
    if now < low * start:
        return f"Entropy has collapsed from {start:.3g} to {now:.3g}, so little is still explored."
    if now > max(high * start, start + 0.3):
        return f"Entropy has exploded from {start:.3g} to {now:.3g}. Lower the learning rate."
    return None


def length(
    history: History,
    low: Share = 0.5,
    high: PositiveFloat = 2.0,
    cut_off: Share = 0.4,
    window: PositiveInt = 5,
) -> str | None:
    """Length is under `low` or over `high` times its start, or a further share is `cut_off`."""
    start, now = history.first("length", window), history.last("length", window)
    if now < low * start or now > high * start:
        change = "collapsed" if now < start else "exploded"
        return f"Length has {change} from {start:.3g} to {now:.3g} tokens. See what pays for that."
    start, now = history.first("finished", window), history.last("finished", window)
    if start - now > cut_off:
        return f"Replies run into the token limit: {now:.0%} finish, where {start:.0%} did."
    return None


def dead_groups(history: History, limit: Share = 0.8, window: PositiveInt = 5) -> str | None:
    """In over a share `limit` of the groups, no sample has an advantage."""
    if (share := history.last("dead_groups", window)) > limit:
        return (
            f"In {share:.0%} of the groups no sample has an advantage, so the rewards teach "
            "little. The prompts are too hard or too easy, or the reward is flat."
        )
    return None


def minor_channel(history: History, limit: Share = 0.7, window: PositiveInt = 5) -> str | None:
    """Most of the update comes from small rewards, in groups that have no correct sample."""
    each = {n.partition("/")[2]: history.last(n, window) for n in history.names("minor_share/")}
    if (share := sum(each.values())) > limit:
        return (
            f"{share:.0%} of the advantage comes from groups without a correct sample, where "
            f"scaling blows the small reward {max(each, key=each.__getitem__)!r} up to full size. "
            "Lowering its weight will not help: use credit.gate, or credit.center for standardize."
        )
    return None


def grader_failures(history: History, limit: Share = 0.1, window: PositiveInt = 5) -> str | None:
    """The share of failed gradings is over `limit`, or has doubled and is over a fifth of that."""
    start, now = history.first("grader_failed", window), history.last("grader_failed", window)
    if now > limit or now > max(2 * start, limit / 5):
        return (
            f"A grader fails on {now:.0%} of the samples, against {start:.0%} at the start. Those "
            "escape all credit and blame. The saved samples have the errors."
        )
    return None


def sampler_drift(
    history: History, limit: PositiveFloat = 0.1, window: PositiveInt = 5
) -> str | None:
    """The sampler's and the trainer's log-probs are over `limit` nats a token apart."""
    if (gap := history.last("sampler_gap", window)) > limit:
        return (
            f"The sampler's and the trainer's log-probs are {gap:.2g} nats a token apart, so the "
            "samples are not the policy's. Check the precision, or add importance weights."
        )
    return None


def goodhart(history: History, degrees: PositiveFloat = 30.0) -> str | None:
    """The reward rises so slowly that a true one, that many `degrees` from it, could be falling.

    It reads no gold metric, but needs the measure `reference_kl`. The distance moved is taken as
    sqrt(2 KL), and the steepest possible slope is then the reward's deviation at the start.
    """
    if len(steps := history.steps("eval/reference_kl")[-2:]) < 2:
        return None
    moved = np.diff(np.sqrt(2 * np.maximum(history.values("eval/reference_kl")[-2:], 0)))[0]
    gained = history.at("eval/reward", steps[1]) - history.at("eval/reward", steps[0])
    needed = math.sin(math.radians(min(degrees, 90))) * history.first("eval/reward_spread", 1)
    if moved > 0 and gained / moved < needed:
        return (
            f"Since step {steps[0]} the reward has had a slope of {gained / moved:.3g}, under "
            f"{needed:.3g}. A true reward within {degrees:g} degrees of it may be falling."
        )
    return None


STANDARD = (
    overoptimization,
    entropy,
    length,
    dead_groups,
    minor_channel,
    grader_failures,
    sampler_drift,
)
OF_EVALUATIONS = (overoptimization, goodhart)
