"""Rollouts with what each reward said of them."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Shaped
from pydantic import Field, NonNegativeInt, PositiveFloat

from rlx import hosts
from rlx.judges.endpoint import EndpointSettings
from rlx.rewards import thumbnails
from rlx.rewards.protocol import Sample
from rlx.types import Channel, Level, Rollouts, Scores


@dataclasses.dataclass(frozen=True)
class GradingSettings:
    timeout: PositiveFloat = 10.0  # Seconds for one call of a reward.
    workers: NonNegativeInt | None = None  # 0 grades in this process, for debugging.
    max_unscored: Annotated[float, Field(ge=0, le=1)] = 0.5  # A larger share is a fault.
    endpoints: EndpointSettings = dataclasses.field(default_factory=EndpointSettings)


@dataclasses.dataclass(frozen=True)
class Outcome:
    """What one reward said of every sample."""

    values: Float[np.ndarray, "B G"]  # NaN for no score. Of items the mean, and of tokens the sum.
    applies: Bool[np.ndarray, "B G"]  # The reward covers the prompt's source.
    failed: Bool[np.ndarray, "B G"]  # It raised, crashed or timed out.
    weight: float
    errors: Shaped[np.ndarray, "B G"]  # Why it failed or how the completion hung it; else None.
    level: Level = "sample"
    parts: Float[np.ndarray, "B G N"] | None = None  # The items, padded with NaN, or the tokens.
    stepwise: bool = False
    notes: Shaped[np.ndarray, "B G"] | None = None  # What a judge wrote; else None.

    @property
    def channel(self) -> Channel:
        """A reward that does not apply to a prompt adds nothing to it."""
        values: Any = self.values if self.parts is None else self.parts
        listed = None
        if self.level == "item":  # In few widths, each of which is compiled.
            values = widened(values, max(8, 1 << (values.shape[-1] - 1).bit_length()))
            listed = ~np.isnan(values)
        return Channel(
            values=np.nan_to_num(values),
            valid=~self.unscored,  # type: ignore[arg-type]
            weight=self.weight or None,
            listed=listed,  # type: ignore[arg-type]
            of_steps=self.stepwise or listed is None,
        )

    @property
    def error(self) -> str | None:
        """The first failure's cause."""
        return next(iter(self.errors[self.failed]), None)

    def void(self, causes: Shaped[np.ndarray, "B G"]) -> "Outcome":
        """Without a score for the samples that have a cause."""
        lost = causes.astype(bool) & self.applies
        return dataclasses.replace(
            self,
            values=np.where(lost, np.float32("nan"), self.values),
            failed=self.failed | lost,
            errors=np.where(lost, causes, self.errors),
        )

    @property
    def unscored(self) -> Bool[np.ndarray, "B G"]:
        return self.applies & np.isnan(self.values)


@dataclasses.dataclass(frozen=True)
class Graded:
    """Rollouts with their rewards. Text stays with the host that graded it."""

    rollouts: Rollouts
    outcomes: dict[str, Outcome]
    samples: dict[int, list[Sample]]  # This host's groups, by place in the batch.
    places: dict[int, str]  # Where their rows came from.
    spent: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)

    @property
    def scores(self) -> Scores:
        return {name: outcome.channel for name, outcome in self.outcomes.items()}

    @property
    def totals(self) -> Float[np.ndarray, "B G"]:
        """The weighted sum of the rewards; NaN if one that counts gave no score."""
        counting = [o for o in self.outcomes.values() if o.weight]
        parts = (np.where(o.applies, o.weight * o.values, 0) for o in counting)
        return sum(parts, np.zeros(self.rollouts.lengths.shape))

    def take(self, groups: Sequence[int]) -> "Graded":
        """These groups, in this order."""

        def part(x: Any) -> Any:
            return x[list(groups)] if np.ndim(x) else x

        mine = {new: old for new, old in enumerate(groups) if old in self.samples}
        return Graded(
            jax.tree.map(part, self.rollouts),
            {name: Outcome(*map(part, vars(o).values())) for name, o in self.outcomes.items()},
            {new: self.samples[old] for new, old in mine.items()},
            {new: self.places[old] for new, old in mine.items()},
            self.spent,
        )

    def __add__(self, other: "Graded") -> "Graded":
        """The groups of both."""
        start = len(self.rollouts.lengths)
        width = max(part.rollouts.prompts.shape[1] for part in (self, other))

        def with_wide_prompts(rollouts: Rollouts) -> Rollouts:
            missing = width - rollouts.prompts.shape[1]
            return rollouts.replace(prompts=np.pad(rollouts.prompts, [(0, 0), (0, missing)]))

        def join(first: Any, second: Any) -> Any:
            if np.ndim(first) == 3 and first.shape[2] != second.shape[2]:  # Lists of items.
                items = max(first.shape[2], second.shape[2])
                first, second = widened(first, items), widened(second, items)
            return np.concatenate([first, second]) if np.ndim(first) else first

        return Graded(
            jax.tree.map(join, with_wide_prompts(self.rollouts), with_wide_prompts(other.rollouts)),
            {
                name: Outcome(*map(join, vars(o).values(), vars(other.outcomes[name]).values()))
                for name, o in self.outcomes.items()
            },
            self.samples | {start + b: group for b, group in other.samples.items()},
            self.places | {start + b: place for b, place in other.places.items()},
            _summed(self.spent, other.spent),
        )

    def metrics(self) -> dict[str, float]:
        """Means over the samples that have a score."""
        return {
            "reward": mean(self.totals),
            **{f"reward/{name}": mean(outcome.values) for name, outcome in self.outcomes.items()},
            "finished": float(self.rollouts.finished.mean()),
            "length": float(self.rollouts.written.mean()),
            "entropy": float(self.rollouts.entropy[self.rollouts.mask].mean()),
            **self._turns(),
        }

    def counts(self) -> dict[str, int]:
        """Samples that some reward left unscored, and those among them on which it failed.

        Also what judges have spent.
        """
        outcomes = self.outcomes.values()
        return {
            "unscored": int(np.any([o.unscored for o in outcomes], axis=0).sum()),
            "grader_failures": int(np.any([o.failed for o in outcomes], axis=0).sum()),
            **self.spent,
        }

    def with_outcome(self, name: str, outcome: Outcome, spent: Mapping[str, int]) -> "Graded":
        outcomes = self.outcomes | {name: outcome}
        return dataclasses.replace(self, outcomes=outcomes, spent=_summed(self.spent, spent))

    def faults(self, max_unscored: float) -> dict[str, str]:
        """What is wrong with each reward that counts and left too many samples unscored."""
        return {
            f"reward/{name}": f"the reward {name!r} gave no score to {o.unscored.sum()} of "
            f"{o.applies.sum()} samples ({o.error or 'it returned None, NaN or infinity'})"
            for name, o in self.outcomes.items()
            if o.weight and o.unscored.sum() > max_unscored * o.applies.sum()
        }

    def records(self, groups: int | None = None, **extra: Any) -> list[dict[str, Any]]:
        """The first groups' samples, from all hosts, for a log. `extra` is indexed [b][g]."""
        totals, mine = self.totals, {}
        for b, samples in self.samples.items():
            if groups is None or b < groups:
                mine[b] = [
                    {
                        "group": b,
                        "row": self.places[b],
                        "prompt": sample.row["prompt"],
                        "completion": sample.completion,
                        "finished": sample.finished,
                        "length": sample.length,
                        "reward": float(totals[b, g]),
                        "rewards": {n: float(o.values[b, g]) for n, o in self.outcomes.items()},
                        "errors": {n: e for n, o in self.outcomes.items() if (e := o.errors[b, g])},
                        **self._step_scores(b, g),
                        **self._notes(b, g),
                        **(
                            thumbnails.shown(sample, g == 0) if b < thumbnails.LOGGED_GROUPS else {}
                        ),
                        **{name: values[b][g] for name, values in extra.items()},
                    }
                    for g, sample in enumerate(samples)
                ]
        return [record for group in hosts.merge(mine).values() for record in group]

    def _turns(self) -> dict[str, float]:
        if self.rollouts.contexts is None:
            return {}
        return {"turns": float(np.asarray(self.rollouts.steps).max(-1).mean() + 1)}

    def _notes(self, b: int, g: int) -> dict[str, Any]:
        tables = {name: o.notes for name, o in self.outcomes.items() if o.notes is not None}
        notes = {name: table[b, g] for name, table in tables.items() if table[b, g]}
        return {"judgments": notes} if notes else {}

    def _step_scores(self, b: int, g: int) -> dict[str, Any]:
        lists = {n: o.parts for n, o in self.outcomes.items() if o.stepwise and o.parts is not None}
        if not lists and not self.samples[b][g].turns:
            return {}
        steps = self.samples[b][g].steps
        scores = {name: parts[b, g, : len(steps)].tolist() for name, parts in lists.items()}
        return {"steps": steps, "step_scores": scores}


def mean(values: np.ndarray) -> float:
    """Of the values that are not NaN; NaN if there are none."""
    known = values[~np.isnan(values)]
    return float(known.mean()) if known.size else float("nan")


def _summed(*counts: Mapping[str, int]) -> collections.Counter[str]:
    """Unlike `+`, it keeps a count of 0."""
    total = collections.Counter[str]()
    for each in counts:
        total.update(each)
    return total


def widened(items: Float[np.ndarray, "... S"], width: int) -> Float[np.ndarray, "... width"]:
    padding = [(0, 0)] * (items.ndim - 1) + [(0, width - items.shape[-1])]
    return np.pad(items, padding, constant_values=np.nan)
