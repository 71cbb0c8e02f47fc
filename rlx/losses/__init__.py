"""A loss is a weighted sum of terms, each a plain function of arrays."""

from rlx.losses.distillation import distillation
from rlx.losses.flows import subtrajectory_balance
from rlx.losses.hidden_states import decoded_extrapolation, straightening, variance_covariance
from rlx.losses.policy import clipped_surrogate, clipped_weight, cross_entropy, entropy_bonus, kl
from rlx.losses.preference import dpo, ipo, kto, simpo
from rlx.losses.process import beta_binomial, outcome_cross_entropy, q_ranking, step_cross_entropy
from rlx.losses.ratios import old_logprobs, policy_ratio, truncated_importance
from rlx.losses.reward_models import (
    binary,
    bradley_terry,
    centering,
    critique,
    head_penalty,
    hinge,
    language_model,
    listwise,
    mean_over,
    ordinal_pairs,
    regression,
    squared_margin,
)
from rlx.losses.schedules import scheduled
from rlx.losses.terms import Average, Batch, Term, Tokens, term
from rlx.losses.terms import evaluate as evaluate
from rlx.losses.terms import needs as needs
from rlx.losses.value import clipped_value

__all__ = [
    "Average",
    "Batch",
    "Term",
    "Tokens",
    "beta_binomial",
    "binary",
    "bradley_terry",
    "centering",
    "clipped_surrogate",
    "clipped_value",
    "clipped_weight",
    "critique",
    "cross_entropy",
    "decoded_extrapolation",
    "distillation",
    "dpo",
    "entropy_bonus",
    "head_penalty",
    "hinge",
    "ipo",
    "kl",
    "kto",
    "language_model",
    "listwise",
    "mean_over",
    "old_logprobs",
    "ordinal_pairs",
    "outcome_cross_entropy",
    "policy_ratio",
    "q_ranking",
    "regression",
    "scheduled",
    "simpo",
    "squared_margin",
    "step_cross_entropy",
    "straightening",
    "subtrajectory_balance",
    "term",
    "truncated_importance",
    "variance_covariance",
]
