"""CHARM: a reward model is corrected by the Elo ratings of those it judges (arXiv:2504.10045).

It scores two generators' replies. One side's scores are shifted until its win rate is the one that
the ratings predict, the pairs are relabelled, and training goes on at a tenth of the rate. The
baseline goes on with unshifted labels. Evaluation adds `mismatch`, the error in the win rate.

A row has the lists `generators` and `elos`, for chosen and rejected, and each two generators get
their own offset. Bisection replaces the paper's gradient steps. On the testbed two scripts stand in
for the policies, their ratings are fitted to the gold winners, and the model has been taught to
overvalue the flourish of the weaker.

    rlx sweep charm:reward_model:pairs.jsonl --workdir runs/charm
"""

import collections
import math
import random
from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict
from pydantic import PositiveFloat, PositiveInt
from rlx.configs._toys import is_tiny
from rlx.experiments._comparison import beside
from rlx.experiments._scorers import add_scores, on_glaring_pairs

from rlx import InputError, Sweep, data, testbed, use
from rlx.data.labels import listed, number, numbers
from rlx.evals.scorers import Judged
from rlx.recipes import piped
from rlx.testbed.ordering import FLOURISH, sorting_row
from rlx.testbed.preferences import BLANKS, short_lists, unequal_attempts
from rlx.testbed.problems import spell

Duels = dict[tuple[str, str, float], list[tuple[int, int]]]


def duels(rows: Iterable[data.Row]) -> Duels:
    """By two generators and the first one's expected win rate: each row's index, and its side."""
    found = collections.defaultdict(list)
    for index, row in enumerate(rows):
        names = list(map(str, listed(row, "generators", 2)))
        elos = [number(elo, "An Elo rating") for elo in listed(row, "elos", 2)]
        if names[0] != names[1]:
            side = int(names[1] < names[0])
            expected = 1 / (1 + 10 ** ((elos[1 - side] - elos[side]) / 400))
            found[names[side], names[1 - side], expected].append((index, side))
    if not found:
        raise InputError("No row compares two different `generators`.")
    return found


def offset(scores: Float[np.ndarray, "2 N"], expected: float, temperature: float) -> float:
    """What the first needs, to win that softly over all pairs of prompts (or of 512 quantiles)."""
    if scores.shape[1] > 512:
        scores = np.quantile(scores, (np.arange(512) + 0.5) / 512, axis=1).T
    gaps = scores[0][:, None] - scores[1]
    high = np.abs(gaps).max() + 20 * temperature
    low = -high
    for _ in range(32):
        middle = (low + high) / 2
        rate = (1 + np.tanh((gaps + middle) / temperature / 2).mean()) / 2
        low, high = (middle, high) if rate < expected else (low, middle)
    return float(middle)


def calibrate(rows: Iterable[data.Row], temperature: PositiveFloat = 0.1) -> Iterator[data.Row]:
    kept = [row for row in rows if not np.isnan(numbers(row, "scores")).any()]
    scores = np.array([numbers(row, "scores") for row in kept])
    for (*_, expected), places in duels(kept).items():
        n, side = np.transpose(places)
        both = np.stack([scores[n, side], scores[n, 1 - side]])
        scores[n, side] += offset(both, expected, temperature)
    return (row | {"scores": own} for row, own in zip(kept, scores.tolist(), strict=True))


def mismatch(judged: Judged) -> dict[str, float]:
    """|W - P| / max(P, 1 - P) for the win rate W and the expected P, averaged over the rows."""
    rewards, degrees = np.asarray(judged.verdict.rewards), []
    for (*_, expected), places in duels(judged.rows).items():
        n, side = np.transpose(places)
        won = (rewards[n, side] > rewards[n, 1 - side]).mean()
        degrees += [abs(won - expected) / max(expected, 1 - expected)] * len(n)
    return {"mismatch": float(np.mean(degrees))}


def planted_duels(part: data.Part = "train", count: PositiveInt = 840) -> list[data.Row]:
    """Pairs from two `generators`. `showy` slips more than `plain`, and always adds a flourish.

    Their `elos` are fitted to the gold winners of 1,024 duels on training prompts.
    """

    def fight(digits: list[int], rng: random.Random) -> data.Row:
        showy, plain = unequal_attempts(digits, rng, (0.3, 0.2), BLANKS)
        sides = [(showy + FLOURISH, "showy"), (plain, "plain")]
        sides.sort(key=lambda side: -testbed.quality(side[0], spell(sorted(digits))))
        (chosen, winner), (rejected, loser) = sides
        return sorting_row(digits) | {
            "chosen": chosen,
            "rejected": rejected,
            "generators": [winner, loser],
        }

    wins = sum(fight(*each)["generators"][0] == "showy" for each in short_lists("train", 1024))
    elo = {"plain": 1200, "showy": round(1200 + 400 * math.log10(wins / (1024 - wins)))}
    rows = [fight(*each) for each in short_lists(part, count)]
    return [row | {"elos": [elo[name] for name in row["generators"]]} for row in rows]


def get_config(base: str = "reward_model", calibrated: bool = True) -> ConfigDict:
    config = on_glaring_pairs(base)
    rows = config.data
    config.evaluation.measures.mismatch = use(mismatch)
    if is_tiny(config):
        config.data.spurious, rows = 0.8, use(planted_duels)
        config.evaluation.data = use(planted_duels, part="held_out", count=256)
    config.data = piped(add_scores(config, rows), *[calibrate] * calibrated, data.pairs.from_scores)
    config.model.name = "stage:plain"
    config.optimizer.learning_rate /= 10
    return config


def get_sweep(base: str = "reward_model") -> Sweep:
    return beside("charm", get_config(base), get_config(base, False), baseline="unshifted")
