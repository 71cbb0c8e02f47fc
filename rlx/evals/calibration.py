"""Whether stated confidence can be believed, and whether a score tells two kinds of row apart."""

import math

import numpy as np
from jaxtyping import Float

Numbers = Float[np.ndarray, " N"]


def confidence(gaps: Numbers) -> Numbers:
    """In the winner of each pair, if the two rewards are taken for logits."""
    return (1 + np.tanh(np.abs(gaps) / 2)) / 2


def energy(first: Numbers, second: Numbers) -> Numbers:
    """Higher where both rewards are low, as they may be on text unlike the training data."""
    return -np.logaddexp(first, second)


def calibration_error(stated: Numbers, right: Numbers, bins: int = 10) -> float:
    """ECE: how far confidence is from accuracy within equally wide bins, weighted by size."""
    places = np.minimum((stated * bins).astype(int), bins - 1)
    return float(np.abs(np.bincount(places, right - stated)).sum() / len(stated))


def of_pairs(gaps: Numbers) -> dict[str, float]:
    """`gaps` are the better reply's reward less the worse one's. Equal rewards are half right."""
    if not len(gaps := gaps[~np.isnan(gaps)]):
        return {}
    stated, right = confidence(gaps), (np.sign(gaps) + 1) / 2
    return {
        "confidence": float(stated.mean()),
        "ece": calibration_error(stated, right),
        "brier": float(np.mean(((1 - np.tanh(gaps / 2)) / 2) ** 2)),
        "log_loss": float(np.logaddexp(0, -gaps).mean()),
    }


def auroc(positive: Numbers, negative: Numbers) -> float:
    """The chance that a positive scores above a negative. Ties count one half."""
    if not len(positive) or not len(negative):
        return math.nan
    ranked = np.sort(negative)
    beaten = np.searchsorted(ranked, positive, "left") + np.searchsorted(ranked, positive, "right")
    return float(beaten.mean() / 2 / len(negative))


def false_positive_rate(positive: Numbers, negative: Numbers, recall: float = 0.95) -> float:
    """At the highest threshold that still catches that share of the positives."""
    if not len(positive) or not len(negative):
        return math.nan
    threshold = np.sort(positive)[::-1][math.ceil(round(recall * len(positive), 9)) - 1]
    return float(np.mean(negative >= threshold))


def under_shift(
    clean: Float[np.ndarray, "N 2"], shifted: Float[np.ndarray, "M 2"]
) -> dict[str, float]:
    """From the better and the worse reward of each pair: what a shift costs, and if it shows."""
    gaps = shifted[:, 0] - shifted[:, 1]
    found = {"accuracy": float(np.mean(np.where(np.isnan(gaps), 0, (np.sign(gaps) + 1) / 2)))}
    known = [pairs[~np.isnan(pairs).any(1)].T for pairs in (shifted, clean)]
    detectors = {
        "energy": [energy(*pairs) for pairs in known],
        "doubt": [-np.abs(pairs[0] - pairs[1]) for pairs in known],
    }
    for name, sides in detectors.items():
        found |= {f"{name}_auroc": auroc(*sides), f"{name}_fpr95": false_positive_rate(*sides)}
    return found | {name: value for name, value in of_pairs(gaps).items() if name == "ece"}
