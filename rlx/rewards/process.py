"""Batch rewards from a process reward model: a score for each step, or for each token."""

from typing import Literal

import numpy as np
from jaxtyping import Float

from rlx.config.names import ScorerName
from rlx.errors import InputError
from rlx.rewards.batch import Groups, batch_reward
from rlx.verdicts import Verdict

__all__ = ["implicit_reward", "process_reward", "step_uncertainty"]

StepScores = list[list[Float[np.ndarray, " S"]]]


@batch_reward("step", verifies=False)
def process_reward(
    groups: Groups, model: ScorerName, squash: Literal["none", "sigmoid"] = "sigmoid"
) -> StepScores:
    """The chance that each step is right, or unsquashed: its logit, Q-value or log-ratio.

    The model reads the steps as text, so it may have any tokenizer.
    """

    def score(verdict: Verdict) -> np.ndarray:
        raw = np.asarray(verdict.rewards)
        return (1 + np.tanh(raw / 2)) / 2 if squash == "sigmoid" else raw

    return [list(map(score, group)) for group in groups.step_verdicts(model)]


@batch_reward("step", verifies=False)
def step_uncertainty(groups: Groups, model: ScorerName) -> StepScores:
    """The standard deviation of each step's chance, as the head states it or over its members."""

    def deviation(verdict: Verdict) -> np.ndarray:
        if verdict.variance is not None:
            return np.sqrt(verdict.variance)
        if verdict.members is None:
            raise InputError(
                f"{model} states no doubt. Train it with heads.beta or heads.ensemble."
            )
        return (np.tanh(np.asarray(verdict.members) / 2) / 2).std(-1)

    return [list(map(deviation, group)) for group in groups.step_verdicts(model)]


@batch_reward("token", verifies=False)
def implicit_reward(groups: Groups, model: ScorerName) -> Float[np.ndarray, "B G T"]:
    """beta (log p - log p under its reference) at each sampled token, by a log-ratio model."""
    return groups.scorer(model).log_ratios(groups.rollouts, groups.chat)
