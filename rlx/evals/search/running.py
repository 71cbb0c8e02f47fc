"""Checking strategies, running them, and the account of what each spends."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from rlx.config import Component
from rlx.config.names import RewardName, named
from rlx.errors import InputError, RunError
from rlx.evals import search as shipped
from rlx.evals.search.context import Search
from rlx.sampling import Draft

SHIPPED = {name: getattr(shipped, name) for name in shipped.__all__ if name.islower()}


class Result(NamedTuple):
    n: int
    chosen: list[Draft]
    correct: Bool[np.ndarray, " B"]
    tokens: Int[np.ndarray, " B"]  # That the policy drew.
    scored: dict[str, float]  # The distinct drafts that each reward scored, for a prompt.

    @property
    def metrics(self) -> dict[str, float]:
        found = {"accuracy": float(self.correct.mean()), "tokens": float(self.tokens.mean())}
        return found | {f"scored/{name}": count for name, count in self.scored.items()}


def check(key: str, strategies: Mapping[str, Component], settings: Any) -> None:
    """Refuses strategies that the actor's `settings` cannot serve."""
    settings.refuse_episodes(**{key: strategies})
    if strategies and (settings.decoding or not settings.correct_channels):
        raise InputError(f"{key} needs a verifier among the rewards, and no config.decoding.")
    if strategies and settings.sampling.temperature == 0:
        raise InputError(f"{key} needs a temperature above 0: greedy samples are equal.")
    for name, strategy in strategies.items():
        strategy.check_call(f"{key}.{name}", "search")
        if "n" not in strategy.options:
            raise InputError(f"{key}.{name} needs an option `n`, its budget, with a default.")
        for reward in set(named(strategy, RewardName)) - set(settings.rewards):
            raise InputError(
                f"{key}.{name} scores by {reward!r}, which is no reward. In `rlx eval`, add "
                f"--scorer {reward}=REWARD, with a reward model's folder for example."
            )


def run(
    search: Search, strategies: Mapping[str, Component], budgets: Sequence[int], max_unscored: float
) -> dict[str, list[Result]]:
    """Each strategy at each of the `budgets`, from the lowest up, or else at its own `n`."""
    found: dict[str, list[Result]] = {name: [] for name in strategies}
    for name, strategy in strategies.items():
        # The largest first, whose samples then serve the others.
        for n in sorted(set(budgets or [strategy.options["n"]]), reverse=True):
            search.writer.spent = np.zeros_like(search.writer.spent)
            own = dataclasses.replace(search, turns=0, asked={})
            chosen = list(strategy(own, n=n))
            if [getattr(draft, "group", None) for draft in chosen] != list(range(len(own.rows))):
                raise InputError(f"The search {name!r} should return one draft for each prompt.")
            for by, asked in own.asked.items():
                lacking = sum(not len(own.known[x]) for x in asked)
                if lacking > max_unscored * len(asked):
                    raise RunError(
                        f"The search {name!r} got no score from {by!r} for {lacking} of "
                        f"{len(asked)} drafts, which is over config.grading.max_unscored."
                    )
            scored = {by: len(asked) / len(chosen) for by, asked in own.asked.items()}
            found[name].insert(0, Result(n, chosen, own.correct(chosen), own.writer.spent, scored))
    return found
