"""Tree-structured preferences: the replies that are compared share their beginnings.

Only the data changes. A prompt's replies are the leaves of a tree that forks in two at the start,
and after the first and the second step. The baseline, `chain`, samples eight independent ones. Each
arm has as many pairs labelled, ties included, from the same prompts, and learns by Bradley-Terry.
Both are judged on independent samples for held-out prompts, where `best_of_n` is reported too.

The base is an RL recipe, whose rewards stand in for the paper's judge. On the testbed that is the
F1 of three findings, which adds up over sentences. The tree's shape and the counts are our own.

    rlx sweep tree_preferences:gsm8k:data/gsm8k --workdir runs/tree_preferences
"""

import copy
import itertools
import math
from collections.abc import Iterable, Iterator

from ml_collections import ConfigDict
from pydantic import PositiveInt
from rlx.configs._toys import is_tiny
from rlx.experiments._learned import labelled_samples, scorer_for
from rlx.experiments._scorers import run_for

from rlx import InputError, Sweep, data, recipes, use
from rlx.data.labels import numbers, unlabelled

BRANCHES = (2, 2, 2)


def leaf_pairs(row: data.Row) -> Iterator[data.Row]:
    """Of the distinct replies that ended and have a score. Equal scores make a tie."""
    each = zip(row["completions"], numbers(row, "scores"), row["finished"], strict=True)  # type: ignore[arg-type]
    scores = {text: score for text, score, ended in each if ended and not math.isnan(score)}
    for pair in itertools.combinations(scores, 2):
        better, worse = sorted(pair, key=scores.__getitem__, reverse=True)
        chance = 1.0 if scores[better] > scores[worse] else 0.5
        yield unlabelled(row) | {"chosen": better, "rejected": worse, "preference": chance}


def labelled_pairs(rows: Iterable[data.Row], count: PositiveInt) -> Iterator[data.Row]:
    """So many at random. With fewer, the arms' budgets would differ."""
    pairs = [pair for row in rows for pair in leaf_pairs(row)]
    if len(pairs) < count:
        raise InputError(f"the samples give {len(pairs)} pairs, not {count}. Sample more prompts.")
    return data.steps.take(pairs, count, seed=0)


def get_config(base: str = "tiny_reports", tree: bool = True) -> ConfigDict:
    policy = recipes.load(base)
    prompts = 64 if is_tiny(policy) else 1024
    policy.sampling.group_size = math.prod(BRANCHES)
    samples = labelled_samples(policy, policy.rewards, prompts)
    policy.stages.held_out = held_out = copy.deepcopy(label := policy.stages.label)
    held_out.data = recipes.piped(policy.evaluation.data, use(data.steps.take, count=prompts))
    held_out.seed = 2**31
    label.fixed_seed, label.tree.branches = False, BRANCHES if tree else ()

    pairs = recipes.piped(samples, use(labelled_pairs, count=8 * prompts))
    config = scorer_for(policy, pairs, batch_size=8)
    config.stages, config.fixed_seed = policy.stages, False
    config.evaluation.data = recipes.written_by("held_out")
    run_for(config, 2 * prompts)  # Two passes over the pairs.
    return config


def get_sweep(base: str = "tiny_reports") -> Sweep:
    return Sweep({"chain": get_config(base, tree=False), "tree": get_config(base)}, seeds=6)
