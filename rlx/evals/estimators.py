"""Estimates from a few samples a prompt, and their uncertainty."""

import collections
import math
from collections.abc import Hashable, Sequence

import numpy as np
from jaxtyping import Bool, Float


def doublings(size: int) -> list[int]:
    """The powers of two up to `size`, and that itself."""
    return sorted({size, *(2**power for power in range(size.bit_length()))})


def pass_at(k: int, correct: Bool[np.ndarray, "B G"]) -> Float[np.ndarray, " B"]:
    """The chance that k samples hold a correct one: 1 - C(wrong, k) / C(G, k), which is unbiased.

    From arXiv:2107.03374.
    """
    size, drawn = correct.shape[1], np.arange(k)
    wrong = size - correct.sum(axis=1, keepdims=True)
    return 1 - np.prod(np.maximum(wrong - drawn, 0) / (size - drawn), axis=1)


def majority(answers: Sequence[Hashable | None], correct: Sequence[bool]) -> float:
    """Whether the commonest answer is correct, averaged over ties. None abstains."""
    votes = collections.Counter(answer for answer in answers if answer is not None)
    most = max(votes.values(), default=None)
    winners = [ok for answer, ok in zip(answers, correct, strict=True) if votes[answer] == most]
    return float(np.mean(winners)) if winners else 0.0


def bootstrap_interval(
    totals: Float[np.ndarray, " B"],
    counts: Float[np.ndarray, " B"] | None = None,
    resamples: int = 2000,
    is_share: bool = True,
) -> list[float]:
    """95% for the mean, or for the sum of `totals` over that of `counts`.

    Prompts are resampled whole, as the samples of one are not independent. If all score alike,
    resampling shows no spread, so a share gets Wilson's interval, and anything else NaN.
    """
    counts, rng = np.ones(len(totals)) if counts is None else counts, np.random.default_rng(0)
    totals, counts = totals[counts > 0], counts[counts > 0]
    draws = (rng.choice(len(totals), len(totals)) for _ in range(resamples))
    means = [totals[drawn].sum() / counts[drawn].sum() for drawn in draws]
    low, high = central(means)
    return _wilson(means[0], len(totals)) if is_share and math.isnan(low) else [low, high]


def central(resampled: Sequence[float] | Float[np.ndarray, " R"]) -> list[float]:
    """The middle 95% of a figure's resamples. NaN if they agree, which proves no certainty."""
    low, high = np.quantile(resampled, [0.025, 0.975]).tolist() if len(resampled) else (0, 0)
    return [math.nan] * 2 if math.isclose(low, high) else [low, high]


def _wilson(share: float, count: int) -> list[float]:
    pull = 1.96**2 / count
    reach = np.sqrt(pull * share * (1 - share) + pull**2 / 4)
    ends = (share + pull / 2 + np.array([-reach, reach])) / (1 + pull)
    return np.clip(ends, 0, 1).tolist()
