"""What each role of a team has added to its result. The environment must be `Scripted`."""

import functools
import itertools
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import numpy as np
from pydantic import PositiveInt

from rlx import hosts
from rlx.data.turns import Turn
from rlx.envs.protocol import Scripted
from rlx.envs.waiting import describe, together
from rlx.errors import InputError
from rlx.rewards.batch import Groups, batch_reward

__all__ = ["contributions", "shapley", "spread"]

Worth = Callable[[frozenset[str]], float]


def shapley_values(
    worth: Worth, players: Sequence[str], rng: np.random.Generator, orders: int = 120
) -> dict[str, float]:
    """Each one's mean gain on joining. They sum to worth(all) - worth(none).

    That is exact if there are at most `orders` orders in which to join, and else so many are drawn.
    """
    worth, found = functools.cache(worth), dict.fromkeys(players, 0.0)
    is_exact = math.factorial(len(players)) <= orders
    drawn = (rng.permutation(players).tolist() for _ in range(orders))
    each = list(itertools.permutations(players) if is_exact else drawn)
    for order in each:
        for n, player in enumerate(order):
            gain = worth(frozenset(order[: n + 1])) - worth(frozenset(order[:n]))
            found[player] += gain / len(each)
    return found


def leave_one_out(worth: Worth, players: Sequence[str]) -> dict[str, float]:
    return {one: worth(frozenset(players)) - worth(frozenset(players) - {one}) for one in players}


def contributions(
    groups: Groups, rule: Literal["shapley", "leave_one_out"], orders: int = 120
) -> list[list[dict[str, float]]]:
    """For each episode, what each role that acted has added to its result.

    They come from replays, which need no model. A failed one gives NaN.
    """

    def of(b: int, g: int) -> dict[str, float]:
        sample = groups.graded.samples[b][g]
        if not isinstance(team := sample.live and sample.live.environment, Scripted):
            raise InputError("it needs config.episodes.environment to be an envs.Scripted.")
        players = list(dict.fromkeys(turn.role for turn in sample.turns))
        if rule == "leave_one_out":
            return leave_one_out(team.worth, players)
        return shapley_values(team.worth, players, np.random.default_rng([seed, b, g]), orders)

    groups.turns  # noqa: B018 (it refuses samples that are no episodes)
    seed = int(groups.rng().integers(2**31))
    with hosts.failing_together():
        samples, own = groups.graded.samples, groups.player.settings
        replays = [functools.partial(of, b, g) for b in samples for g in range(len(samples[b]))]
        found = iter(together(replays, own.timeout, own.concurrency))
        mine = {b: [_or_nan(next(found), each.turns) for each in samples[b]] for b in samples}
    return list(hosts.merge(mine).values())


def _or_nan(found: dict[str, float] | Exception, turns: Sequence[Turn]) -> dict[str, float]:
    if isinstance(found, InputError):
        raise found
    if isinstance(found, Exception):
        _warn(describe(found))
        return {turn.role: math.nan for turn in turns}
    return found


@functools.lru_cache(16)
def _warn(cause: str) -> None:
    logging.getLogger("rlx").warning("A team's replay failed, and is unscored: %s", cause)


def spread(turns: Sequence[Turn], amounts: Mapping[str, float]) -> list[float]:
    """Each role's amount, in equal parts over its turns."""
    roles = [turn.role for turn in turns]
    return [amounts[role] / roles.count(role) for role in roles]


@batch_reward("step", verifies=False)
def shapley(groups: Groups, orders: PositiveInt = 120) -> list[list[list[float]]]:
    """A batch reward: each role's Shapley value, spread over its turns.

    They sum to the episode's result, less the result with no one.
    """
    each = zip(groups.turns, contributions(groups, "shapley", orders), strict=True)
    return [list(map(spread, turns, values)) for turns, values in each]
