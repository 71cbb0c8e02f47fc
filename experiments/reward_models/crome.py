"""Crome: pairs that differ in one cause of quality, and ties that hold none (arXiv:2506.16507).

Rewrites of one attribute give new pairs. Old pairs under an unrelated prompt give ties, so whatever
else sets them apart must not count. Of both kinds, only those that a plain reward model misjudges
join the data. The arm `no_ties` has only the rewrites.

Rewrites come from the lists `improved` (of the rejected reply) and `worsened` (of the chosen). On
the testbed a script stands in for the oracle model that writes them. There a flourish marks the
better answer in 80% of the training pairs, and the worse in all held-out ones. The cut-off is ours.

    rlx sweep crome:reward_model:pairs.jsonl --workdir runs/crome
"""

import json
import random
from collections.abc import Iterable, Iterator

from ml_collections import ConfigDict
from pydantic import NonNegativeInt, PositiveInt
from rlx.configs._toys import is_tiny
from rlx.experiments._scorers import add_scores, on_glaring_pairs

from rlx import InputError, Sweep, data, use
from rlx.config import Share
from rlx.data.labels import completions_of, listed, unlabelled
from rlx.recipes import piped
from rlx.testbed.preferences import BLANKS, glaring_pairs, slipped
from rlx.testbed.problems import below


def causal_pairs(row: data.Row, rng: random.Random) -> Iterator[data.Row]:
    chosen, rejected = completions_of(row)
    pairs = [(text, rejected) for text in listed(row, "improved")]
    pairs += [(chosen, text) for text in listed(row, "worsened")]
    return (unlabelled(row) | {"chosen": better, "rejected": worse} for better, worse in pairs)


def ties_elsewhere(rows: Iterable[data.Row], seed: NonNegativeInt = 0) -> Iterator[data.Row]:
    """Each pair's replies as a tie under another row's prompt, which neither of them answers."""
    found = []
    for row in rows:
        if len(texts := completions_of(row)) != 2:
            raise InputError(f"it takes pairs, but the row has {len(texts)} completions.")
        found.append((json.dumps(data.lookup(row, "prompt")), row, texts))
    hosts, rng = list({key: row for key, row, _ in found}.items()), random.Random(f"ties:{seed}")
    if len(hosts) == 1:
        raise InputError("it needs at least two different prompts.")
    for key, _, (chosen, rejected) in found:
        other, host = hosts[int(rng.random() * (len(hosts) - 1))]
        tie = {"chosen": chosen, "rejected": rejected, "preference": 0.5}
        yield unlabelled(hosts[-1][1] if other == key else host) | tie


def with_rewrites(
    part: data.Part = "train", count: PositiveInt = 512, spurious: Share = 0.8
) -> list[data.Row]:
    """`glaring_pairs`, with rewrites that change one digit and nothing else.

    `improved` mends a place of the rejected answer, and `worsened` spoils one of the chosen.
    """
    rows = glaring_pairs(part, count, spurious)
    for index, row in enumerate(rows):
        rng, right = random.Random(f"rewrite:{part}:{index}"), f"={row['answer']}"
        for column, side, mends in (("improved", "rejected", True), ("worsened", "chosen", False)):
            text = row[side]
            places = [n for n in range(1, len(right)) if (text[n] != right[n]) == mends]
            n = places[below(rng, len(places))]
            digit = right[n] if mends else slipped(right[n], rng, BLANKS)
            row[column] = [f"{text[:n]}{digit}{text[n + 1 :]}"]
    return rows


def plain(base: str) -> ConfigDict:
    config = on_glaring_pairs(base)
    if is_tiny(config):
        config.data, config.evaluation.data.spurious = use(with_rewrites), 0.0
    return config


def get_config(base: str = "reward_model", tie_weight: float = 1.0) -> ConfigDict:
    config = plain(base)
    new = piped(config.data, use(data.steps.augment, by=causal_pairs, originals=False))
    if tie_weight:
        weigh = use(data.steps.assign, values={"weight": tie_weight})
        ties = piped(config.data, ties_elsewhere, weigh)
        new.steps.ties = use(data.steps.extend, source=ties)
    misjudged = use(data.steps.keep_between, column="error", low=0.2)
    originals = use(data.steps.extend, source=config.data)
    config.data = piped(add_scores(config, new), data.pairs.with_error, misjudged, originals)
    return config


def get_sweep(base: str = "reward_model") -> Sweep:
    arms = {"plain": plain(base), "no_ties": get_config(base, 0), "crome": get_config(base)}
    return Sweep(arms, seeds=6)
