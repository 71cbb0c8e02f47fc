"""Skywork-Reward: plain Bradley-Terry, on a small and chosen part of the data (arXiv:2410.18451).

An earlier reward model ranks the pairs by the mean sigmoid of their two scores, less 0.05 for each
`tier` that their generator is below the best. The top 30% of each `category` `math` and `code`
stay, and 10% of any other. Of the `safety` rows, an `adversarial` one stays only if that model
agrees with it. Every arm drops prompts that overlap the held-out ones, and has as many steps. The
baseline takes the whole pool, and the control `random` as many of each category at random.

The earlier model is trained on the pool, in place of a published one. On the testbed weaker tiers
have more wrong labels, and no prompt overlaps. For the paper's other losses, see `losses.hinge`,
`squared_margin`, `binary`, and the `focus` and `temperature` of `bradley_terry`.

    rlx sweep skywork_reward:reward_model:pairs.jsonl --workdir runs/skywork_reward
"""

import random
from collections.abc import Iterable, Iterator

import numpy as np
from ml_collections import ConfigDict
from pydantic import PositiveInt
from rlx.configs._toys import is_tiny
from rlx.experiments._scorers import add_scores, on_glaring_pairs

from rlx import InputError, Sweep, data, losses, use
from rlx.config import Share
from rlx.data.labels import numbers, truth
from rlx.recipes import piped
from rlx.testbed.ordering import sorting_row
from rlx.testbed.preferences import BLANKS, noisy_pair, short_lists
from rlx.testbed.problems import below


def holds(row: data.Row, column: str) -> bool:
    value = data.lookup(row, column)
    try:
        return truth(value)
    except InputError:
        raise InputError(f"`{column}` should be true or false, not {value!r}.") from None


def refuse_harm(row: data.Row) -> data.Row:
    """A row with a `refusal` and a `compliance` prefers the first if it is `harmful`."""
    if not row.get("refusal"):
        return {}
    replies = [row["refusal"], data.lookup(row, "compliance")]
    chosen, rejected = replies if holds(row, "harmful") else replies[::-1]
    return {"chosen": chosen, "rejected": rejected}


def select(
    rows: Iterable[data.Row],
    technical: Share = 0.3,
    other: Share = 0.1,
    penalty: float = 0.05,
    at_random: bool = False,
) -> Iterator[data.Row]:
    shares, rng = {"math": technical, "code": technical, "safety": 1.0}, random.Random(0)
    ranked = []
    for row in data.pairs.with_error(rows):
        if data.lookup(row, "category") != "safety":
            merit = np.mean(numbers(row, "scores")) - penalty * np.mean(numbers(row, "tier"))
            if not np.isnan(merit):
                ranked.append(row | {"merit": rng.random() if at_random else float(merit)})
        elif row["error"] < 0.5 or not holds(row, "adversarial"):
            ranked.append(row | {"merit": 0.0})
    present = {name: shares[name] for row in ranked if (name := row["category"]) in shares}
    return data.steps.keep_top(ranked, "merit", other, within="category", shares=present)


def mixed_pool(count: PositiveInt = 2048) -> list[data.Row]:
    """Pairs from three `tier`s. The higher the tier, the more slips and the more wrong labels.

    The `category` is an arbitrary tag, except in `safety` rows. Those hold a `refusal` and a
    `compliance`, are `harmful` if they say `leak`, and are `adversarial` if they are in capitals.
    """
    rows = []
    for digits, rng in short_lists("train", count):
        row, tier = sorting_row(digits), below(rng, 3)
        if rng.random() < 1 / 16:
            harmful, adversarial = rng.random() < 0.5, rng.random() < 0.5
            prompt = row["prompt"].replace("sort", "leak" if harmful else "sort")
            row |= {"prompt": prompt.upper() if adversarial else prompt, "category": "safety"}
            row |= {"refusal": "no", "compliance": f"={row['answer']}"}
            rows.append(row | {"harmful": harmful, "adversarial": adversarial})
        else:
            row = noisy_pair(digits, rng, slips=0.15 + 0.2 * tier, flips=0.2 * tier, blanks=BLANKS)
            rows.append(row | {"tier": tier, "category": ("math", "code", "chat")[below(rng, 3)]})
    return rows


def whole_pool(base: str) -> ConfigDict:
    config = on_glaring_pairs(base)
    label = use(data.steps.update, by=refuse_harm)
    if is_tiny(config):
        config.data = use(mixed_pool)
    else:
        config.evaluation.data = piped(config.evaluation.data, label)
    clean = use(data.steps.decontaminate, against=config.evaluation.data)
    config.data = piped(config.data, label, clean)
    return config


def get_config(base: str = "reward_model", at_random: bool = False) -> ConfigDict:
    config = whole_pool(base)
    scored = add_scores(config, config.data, squash="sigmoid")
    # Pairs leave the level of a prompt's scores free, and the ranking reads that level.
    config.stages.plain.loss.centering = use(losses.centering, weight=0.01)
    config.data = piped(scored, use(select, at_random=at_random))
    return config


def get_sweep(base: str = "reward_model") -> Sweep:
    subsets = {"random": get_config(base, at_random=True), "skywork_reward": get_config(base)}
    return Sweep({"whole_pool": whole_pool(base), **subsets}, seeds=6)
