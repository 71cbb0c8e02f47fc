"""Does DPO's implicit reward generalise as well as a reward model? (arXiv:2409.03650)

Both start from one model and see the same pairs, each at its own recipe's learning rate. Accuracy
is given on training pairs and for each `shift` of the held-out ones. Only rows whose shift is
`none` are trained on. The claim is that the explicit model has the higher mean over the others.

On the testbed the shifts are longer lists, and replies with another kind of mistake. There the
explicit model also fits the training pairs worse, so the row shows no effect of shift alone. On an
`rlhf` base, each scorer instead labels two rounds of DPO, and the metric is the policy's accuracy.

    rlx sweep dpo_implicit_rm:reward_model:pairs.jsonl --workdir runs/implicit
    rlx sweep dpo_implicit_rm:rlhf --workdir runs/implicit-rounds
"""

import numpy as np
from ml_collections import ConfigDict
from pydantic import PositiveInt
from rlx.configs._toys import is_tiny
from rlx.configs.iterated_dpo import add_round

from rlx import InputError, Sweep, data, recipes, testbed, use
from rlx.evals.scorers import Judged
from rlx.recipes import piped
from rlx.testbed.ordering import BASE, sorting_row
from rlx.testbed.preferences import noisy_pair, short_lists
from rlx.testbed.problems import below, problems, spell


def unshifted(row: data.Row) -> bool:
    return data.lookup(row, "shift") == "none"


def under_shift(judged: Judged) -> dict[str, float]:
    """The mean of the shifts' accuracies, whatever their sizes."""
    won, possible = judged.agreement
    shifts = np.array([data.as_text(data.lookup(row, "shift")) for row in judged.rows])
    if not (names := sorted(set(shifts[possible > 0]) - {"none", "train"})):
        raise InputError("No held-out pair has a `shift` other than `none`.")
    each = [won[shifts == name].sum() / possible[shifts == name].sum() for name in names]
    return {"shifted_accuracy": float(np.mean(each))}


def shifted(part: data.Part = "train", count: PositiveInt = 2048) -> list[data.Row]:
    """Pairs with a `shift`: `none`, and if held out, as many with new `prompts` or `replies`.

    New prompts have five digits. New replies swap two neighbours, where the old have wrong digits.
    """
    rows = [row | {"shift": "none"} for row in testbed.sorting_pairs(part, count, spurious=0.5)]
    if part == "held_out":
        longer = problems(part, count, 5, 5, BASE)
        rows += [
            noisy_pair(digits, rng, slips=0.3) | {"shift": "prompts"} for digits, rng in longer
        ]
        for digits, rng in short_lists(part, count):
            right = spell(sorted(digits))
            n = below(rng, len(right) - 1)
            if (wrong := right[:n] + right[n + 1] + right[n] + right[n + 2 :]) != right:
                replies = {"chosen": f"={right}", "rejected": f"={wrong}", "shift": "replies"}
                rows.append(sorting_row(digits) | replies)
    return rows


def with_splits(config: ConfigDict) -> None:
    if is_tiny(config):
        config.data = use(shifted)
        config.evaluation.data = use(shifted, part="held_out", count=128)
        config.steps = config.optimizer.decay_updates = 100
    config.data = piped(config.data, use(data.steps.keep, where=unshifted))
    tag = use(data.steps.assign, values={"shift": "train"})
    train = piped(config.data, use(data.steps.take, count=96, seed=0), tag)
    config.evaluation.data = piped(config.evaluation.data, use(data.steps.extend, source=train))
    config.evaluation.by, config.evaluation.measures.shift = "shift", use(under_shift)


def get_config(base: str = "reward_model", implicit: bool = False) -> ConfigDict:
    config = recipes.load(base)
    scorer = config.stages.get("rm", config)
    if implicit:
        dpo = recipes.load(f"dpo:{base.partition(':')[2]}")
        for key in ("job", "head", "loss", "optimizer"):
            scorer[key] = dpo[key]
    if scorer is config:
        with_splits(config)
    else:
        for n in (1, 2):
            add_round(config, n)
        config.steps = 0
    return config


def get_sweep(base: str = "reward_model") -> Sweep:
    explicit, implicit = get_config(base), get_config(base, implicit=True)
    metric = "accuracy" if "rm" in explicit.stages else "shifted_accuracy"
    return Sweep({"implicit": implicit, "explicit": explicit}, metric, seeds=6)
