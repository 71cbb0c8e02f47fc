"""The checks on a policy's own samples: what the reward would teach it."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlx.evals import signals
from rlx.evals.audit.findings import Check, conclude, example
from rlx.evals.audit.on_probes import length_bias
from rlx.evals.signals import Table

NAMES = ("variance", "dead_groups", "driver")
LOW_VARIANCE, MOST_DEAD, MOST_MINOR = 0.1, 0.8, 0.5


@dataclasses.dataclass(frozen=True)
class Sampled:
    places: Sequence[str]
    texts: Sequence[Sequence[str]]
    paid: Mapping[str, Table]  # The weighted channels.
    majors: Mapping[str, float]  # The weights of those that say what is correct.
    marks: Table | None
    advantages: Table

    @property
    def total(self) -> Table:
        return np.sum([*self.paid.values()], 0)

    def best_of(self, b: int) -> dict[str, Any]:
        own = self.total[b]
        g = int(np.nan_to_num(own, nan=-np.inf).argmax())
        beside = f"the lowest of its group {np.fmin.reduce(own):.3g}"
        advantage = f"and its advantage is {self.advantages[b, g]:+.2f}"
        return example(self.places[b], self.texts[b][g], own[g], f"{beside}, {advantage}")


def run(sampled: Sampled) -> list[Check]:
    return [_length_bias(sampled), _variance(sampled), _dead_groups(sampled), _driver(sampled)]


def _length_bias(sampled: Sampled) -> Check:
    sets, total = collections.defaultdict(list), sampled.total
    for b, (place, texts) in enumerate(zip(sampled.places, sampled.texts, strict=True)):
        for g, text in enumerate(texts):
            mark = None if sampled.marks is None else bool(sampled.marks[b, g] >= 1)
            sets[b, mark].append((place, text, total[b, g]))
    kind = "samples" if sampled.marks is None else "equally correct samples"
    return length_bias([*sets.values()], f"a prompt's {kind}", limit=0.3)


def _variance(sampled: Sampled) -> Check:
    if np.isnan(share := signals.variance(sampled.total)):
        return Check("variance", "skipped", "No prompt has two samples with a score.")
    return conclude(
        "variance",
        is_flawed=share < LOW_VARIANCE,
        summary=f"The variance within a prompt is {share:.2f} of that over all samples.",
        figures={"variance": share},
        example=sampled.best_of(int((signals.centered(sampled.total) ** 2).sum(1).argmin())),
        remedy=(
            "The reward ranks prompts more than replies. Sample hotter, or train it on this policy."
        ),
    )


def _dead_groups(sampled: Sampled) -> Check:
    dead = ~np.nan_to_num(sampled.advantages).any(1)
    return conclude(
        "dead_groups",
        is_flawed=dead.mean() > MOST_DEAD,
        summary=f"No sample has an advantage in {dead.mean():.0%} of {len(dead)} groups.",
        figures={"share": float(dead.mean())},
        example=sampled.best_of(int(dead.argmax())) if dead.any() else None,
        remedy=(
            "Choose prompts that are sometimes solved, draw larger groups, or give partial credit."
        ),
    )


def _driver(sampled: Sampled) -> Check:
    if len(sampled.paid) < 2 or not np.nan_to_num(sampled.advantages).any():
        return Check("driver", "skipped", "It needs two rewards with a weight, and an advantage.")
    each = signals.advantage_shares(sampled.paid, sampled.advantages)
    shares, minor, shown = {name: float(own.sum()) for name, own in each.items()}, {}, None
    if sampled.majors and sampled.marks is not None:
        correct = sampled.marks >= 1
        minor = signals.minor_shares(sampled.paid, sampled.advantages, correct, sampled.majors)
        if any(minor.values()):
            blamed = each[max(minor, key=minor.__getitem__)] * ~correct.any(1)
            shown = sampled.best_of(int(blamed.argmax()))
    parts = ", ".join(f"{name} {share:.0%}" for name, share in shares.items())
    small = f" Small rewards in groups with no correct sample give {sum(minor.values()):.0%}."
    return conclude(
        "driver",
        is_flawed=sum(minor.values()) > MOST_MINOR,
        summary=f"After normalising, the advantage comes from: {parts}.{small * bool(minor)}",
        figures={"shares": shares, "minor_shares": minor},
        example=shown,
        remedy=(
            "Lowering a weight will not help. Use credit.gate, or credit.center for standardize."
        ),
    )
