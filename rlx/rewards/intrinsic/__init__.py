"""Batch rewards that come from a language model: its probabilities, its states and its samples."""

from rlx.rewards.intrinsic.answers import (
    answer_logprob,
    demonstrations,
    reasoning_tokens,
    reference_answers,
)
from rlx.rewards.intrinsic.internals import entropy_trend, stable_rank
from rlx.rewards.intrinsic.likelihood import log_likelihood, overall_progress, progress
from rlx.rewards.intrinsic.probes import order_sensitivity, self_consistency

__all__ = [
    "answer_logprob",
    "demonstrations",
    "entropy_trend",
    "log_likelihood",
    "order_sensitivity",
    "overall_progress",
    "progress",
    "reasoning_tokens",
    "reference_answers",
    "self_consistency",
    "stable_rank",
]
