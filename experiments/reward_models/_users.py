"""What the experiments on personal rewards share: known users, and new ones with a few pairs."""

import collections
import random
from collections.abc import Iterable, Iterator

from ml_collections import ConfigDict
from pydantic import PositiveInt
from rlx.configs._toys import is_tiny
from rlx.experiments._scorers import split_off

from rlx import chain, data, recipes, use
from rlx.config import Share
from rlx.data.labels import number
from rlx.evals import scorers
from rlx.recipes import piped
from rlx.testbed.ordering import BASE, FLOURISH
from rlx.testbed.problems import below, problems, spell

SHOTS = 10
NEW_EVERY = 4


def of_users(
    rows: Iterable[data.Row], new: bool, at_most: PositiveInt | None = None
) -> Iterator[data.Row]:
    """The rows of every fourth user, who is `new`, or of the others: `at_most` so many of each."""
    counts = collections.Counter[float]()
    for row in rows:
        user = number(data.lookup(row, "user"), "`user`")
        if (user % NEW_EVERY == NEW_EVERY - 1) == new:
            counts[user] += 1
            if not at_most or counts[user] <= at_most:
                yield row


def user_pairs(
    part: data.Part = "train", users: PositiveInt = 64, each: PositiveInt = 20, plain: Share = 0.5
) -> list[data.Row]:
    """`each` pairs from every `user`. A reply may be cut short, and has up to two flourishes.

    All users mind a missing digit. A flourish counts for more, but a share `plain` dislikes it.
    """
    rows = []
    for index, (digits, rng) in enumerate(problems(part, users * each, 3, 4, BASE)):
        user, answer, by_worth = index // each, spell(sorted(digits)), dict[float, str]()
        taste = -1 if random.Random(f"user:{user}").random() < plain else 1
        while len(by_worth) < 2:
            kept, marks = len(answer) - below(rng, 3), below(rng, 3)
            by_worth[taste * marks + 0.4 * kept] = f"={answer[:kept]}{FLOURISH * marks}"
        worse, better = (by_worth[worth] for worth in sorted(by_worth))
        row = {"prompt": f"sort {spell(digits)}", "answer": answer, "user": user}
        rows.append(row | {"chosen": better, "rejected": worse})
    return rows


def with_users(base: str, plain: float) -> tuple[ConfigDict, int]:
    """A frozen backbone on pairs that have a `user`, and a bound on those users' numbers."""
    config = recipes.load(base)
    config.backbone.frozen = True
    config.evaluation.measures = chain(scorers.worst_groups)
    if not is_tiny(config):
        return config, 2048
    config.data = use(user_pairs, plain=plain)
    config.evaluation.data = use(user_pairs, part="held_out", plain=plain)
    return config, config.data.users


def hold_out_users(config: ConfigDict) -> ConfigDict:
    """Returns a stage on the known users. `config` is left with a few pairs of each new one."""
    known = split_off(config, "known")
    known.data, known.evaluation.data = piped(config.data, use(of_users, new=False)), None
    config.data = piped(config.data, use(of_users, new=True, at_most=SHOTS))
    config.evaluation.data = piped(config.evaluation.data, use(of_users, new=True))
    return known
