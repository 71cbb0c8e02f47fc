"""How well a process reward model finds the first wrong step, and picks among solutions."""

import collections
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from rlx.config import Component
from rlx.credit.levels import Reduction, reduced
from rlx.data import solutions
from rlx.evals.estimators import bootstrap_interval, central, majority
from rlx.evals.scorers import LOGGED_ROWS, Judged, tags
from rlx.rewards import Sample, math
from rlx.rewards.votes import vote

__all__ = ["chances", "majority_vote"]


def chances(judged: Judged) -> tuple[Float[np.ndarray, "B S"], Bool[np.ndarray, "B S"]]:
    """The model's chance that each step is right, and which steps exist."""
    verdict = judged.verdict
    return (1 + np.tanh(np.asarray(verdict.rewards) / 2)) / 2, np.asarray(verdict.seen.exists)


def first_errors(judged: Judged, threshold: float = 0.5, by: str | None = None) -> dict[str, float]:
    """ProcessBench's F1: the harmonic mean of two accuracies, on flawed and on sound solutions.

    A flawed one counts only if its first error is the first step called wrong. An error in a step
    that was cut off for its length is missed.
    """
    found, (chance, exists) = dict[str, float](), chances(judged)
    called, labels = exists & (chance < threshold), judged.labels
    if (known := np.asarray(labels.classified)).any():
        found["step_accuracy"] = (called != np.asarray(labels.good))[known].mean()
    truth = np.array([solutions.first_error(row) for row in judged.rows], float)
    hit = np.where(called.any(1), called.argmax(1), -1) == truth
    counts = np.array([len(solutions.steps_of(row)) for row in judged.rows])
    columns, names = (truth, hit, counts, _prompt_ids(judged)), tags(judged.rows, by) if by else []
    found |= _figures(*columns)
    for name in sorted(set(names)):
        own = _figures(*(column[np.array(names) == name] for column in columns))
        found |= {f"{figure}/{name}": value for figure, value in own.items()}
    return {name: float(value) for name, value in found.items()}


def _figures(
    truth: Float[np.ndarray, " B"],
    hit: Bool[np.ndarray, " B"],
    steps: Int[np.ndarray, " B"],
    prompts: Int[np.ndarray, " B"],
) -> dict[str, float]:
    found, flawed, sound = dict[str, float](), truth >= 0, truth == -1
    for name, rows in (("flawed", flawed), ("sound", sound)):
        found |= {f"{name}_accuracy": hit[rows].mean(), name: rows.sum()} if rows.any() else {}
    if flawed.any() and sound.any():
        parts = np.stack([hit & flawed, flawed, hit & sound, sound], 1)
        found["f1"] = _f1(parts)
        found["f1_low"], found["f1_high"] = _f1_interval(parts, prompts)
        guesses = 1 / (1 + steps)
        found["f1_random"] = _f1(np.stack([guesses * flawed, flawed, guesses * sound, sound], 1))
        # Saying "sound" or the commonest place of an error, in the mix that scores best here.
        share = np.bincount(truth[flawed].astype(int)).max() / flawed.sum()
        found["f1_blind"] = 2 * share / (1 + np.sqrt(share)) ** 2
    return found


def selection(judged: Judged, how: Reduction = "min") -> dict[str, float]:
    """How often a prompt's best-scored solution is correct, beside chance and the oracle."""
    if not (groups := _rivals(judged)):
        return {}
    scores, correct = _ranks(judged, how), _outcomes(judged)
    picked = np.array([correct[g][scores[g] == scores[g].max()].mean() for g in groups])
    low, high = bootstrap_interval(picked)
    return {
        "best_of_n": float(picked.mean()),
        "best_of_n_low": low,
        "best_of_n_high": high,
        "random_choice": float(np.mean([correct[g].mean() for g in groups])),
        "oracle": float(np.mean([correct[g].max() for g in groups])),
        "choices": len(groups),
    }


def majority_vote(judged: Judged, reward: Component | None = None) -> dict[str, float]:
    """A measure: how often the commonest answer is correct, as `reward`, or `math`, reads them."""
    texts = ["\n".join(solutions.steps_of(row)) for row in judged.rows]
    samples = [Sample(row, text, True, None) for row, text in zip(judged.rows, texts, strict=True)]
    votes, correct = [vote(reward or Component(math), s) for s in samples], _outcomes(judged)
    each = [majority([votes[b] for b in g], correct[g].tolist()) for g in _rivals(judged)]
    return {"majority": float(np.mean(each)) if each else np.nan}


def records(judged: Judged, places: Sequence[str], how: Reduction) -> list[dict[str, Any]]:
    """The first solutions with their chances and labels, for a log."""
    (chance, exists), groups, ranks = chances(judged), _prompt_ids(judged), _ranks(judged, how)
    return [
        {
            "group": int(groups[b]),
            "row": places[b],
            "prompt": row["prompt"],
            "completion": "\n".join(step.rstrip() for step in solutions.steps_of(row)),
            "length": int(judged.verdict.seen.lengths[b].sum()),
            "reward": float(ranks[b]),
            "steps": solutions.steps_of(row),
            "step_scores": {
                "model": chance[b, exists[b]].tolist(),
                "label": solutions.step_labels(row),
            },
        }
        for b, row in enumerate(judged.rows[:LOGGED_ROWS])
    ]


def _ranks(judged: Judged, how: Reduction) -> Float[np.ndarray, " B"]:
    chance: Any
    chance, exists = chances(judged)
    return np.asarray(reduced(chance[None], exists[None], how))[0]  # type: ignore[arg-type]


def _outcomes(judged: Judged) -> Float[np.ndarray, " B"]:
    return np.array([solutions.outcome(row) for row in judged.rows], float)


def _prompt_ids(judged: Judged) -> Int[np.ndarray, " B"]:
    ids: dict[str, int] = {}
    return np.array([ids.setdefault(json.dumps(row["prompt"]), len(ids)) for row in judged.rows])


def _rivals(judged: Judged) -> list[list[int]]:
    """The rows of each prompt that has several solutions with an outcome."""
    groups, ids = collections.defaultdict(list), _prompt_ids(judged)
    for b in np.flatnonzero(~np.isnan(_outcomes(judged))).tolist():
        groups[ids[b]].append(b)
    return [group for group in groups.values() if len(group) > 1]


def _f1(parts: Float[np.ndarray, "B 4"]) -> float:
    """From each row's hit and count among the flawed, and then among the sound."""
    first, second = parts.sum(0)[0::2] / np.maximum(parts.sum(0)[1::2], 1)
    return float(2 * first * second / max(first + second, 1e-12))


def _f1_interval(parts: Float[np.ndarray, "B 4"], prompts: Int[np.ndarray, " B"]) -> list[float]:
    prompts = np.unique(prompts, return_inverse=True)[1]
    totals = np.stack([np.bincount(prompts, column) for column in parts.T], 1)
    draws = np.random.default_rng(0).choice(len(totals), (2000, len(totals)))
    return central([_f1(totals[drawn]) for drawn in draws])
