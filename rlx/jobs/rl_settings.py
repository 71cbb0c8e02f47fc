"""The settings of the RL job. The defaults are GRPO without a KL term."""

from dataclasses import dataclass, field
from typing import ClassVar

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from rlx import credit, losses
from rlx.config import Component, Weighted
from rlx.errors import InputError
from rlx.jobs import base
from rlx.jobs.actor import ActorSettings
from rlx.jobs.feed import FeedSettings, HeldOutSettings
from rlx.jobs.optimizers import adamw
from rlx.types import Extra


@dataclass(frozen=True)
class EvaluationSettings(HeldOutSettings):
    samples: PositiveInt = 1  # For each prompt.
    temperature: NonNegativeFloat | None = None  # 0 is greedy; None is as in training.


@dataclass(frozen=True)
class CriticSettings:
    loss: dict[str, Weighted] = field(
        default_factory=lambda: {"value": Component(losses.clipped_value, weight=1.0)}
    )
    optimizer: Component = field(default_factory=lambda: Component(adamw, {"learning_rate": 1e-5}))


@dataclass(frozen=True)
class RLSettings(ActorSettings, FeedSettings):
    job: str = "rlx.jobs.rl:RL"
    group_filter: Component | None = None  # Groups that it refuses are replaced by new ones.
    max_refills: NonNegativeInt = 8  # Further batches that a step may sample for that.
    sample_ahead: bool = False  # Samples a step early, so that rewards overlap the update.
    credit: dict[str, Component] = field(
        default_factory=lambda: {
            "combine": Component(credit.combine),
            "standardize": Component(credit.standardize),
        }
    )
    loss: dict[str, Weighted] = field(
        default_factory=lambda: {
            "policy": Component(losses.clipped_surrogate, weight=1.0),
            "kl": Component(losses.kl, weight=0.0),
        }
    )
    optimizer: Component = field(default_factory=lambda: Component(adamw))
    critic: CriticSettings | None = None
    epochs: PositiveInt = 1  # Passes over each batch.
    minibatches: PositiveInt = 1  # Updates in each pass.
    evaluation: EvaluationSettings = field(default_factory=EvaluationSettings)
    samples_every: NonNegativeInt = 10  # Steps between saved groups of samples.

    MAY_CHANGE: ClassVar[tuple[str, ...]] = (*base.Settings.MAY_CHANGE, "grading", "samples_every")

    @property
    def extras(self) -> set[Extra]:
        """The fields of the rollouts that a step has to fill in."""
        needed = credit.needs(self.credit) | losses.needs(self.loss)
        needed |= losses.needs(self.critic.loss) if self.critic else set()
        return needed | ({"old_logprobs"} if self.epochs * self.minibatches > 1 else set())

    def check(self) -> None:
        super().check()
        for key, part in (("config", self), ("config.critic", self.critic)):
            if part:
                part.optimizer.check_call(f"{key}.optimizer")
                for name, term in part.loss.items():
                    term.check_call(f"{key}.loss.{name}", "tokens", "batch")
        credit.check(self.credit, self.sampling.group_size)
        if "values" in self.extras and not self.critic:
            raise InputError("Values need a critic. Write config.critic = recipes.critic().")
        if self.critic and "values" not in credit.needs(self.credit):
            raise InputError("config.credit does not use config.critic. Add credit.gae to it.")
        if self.group_filter:
            self.group_filter.check_call("config.group_filter", "correctness", "scores")
            if self.sampling.group_size < 2:
                raise InputError("config.group_filter needs config.sampling.group_size above 1.")
        if self.sampling.temperature == 0:
            raise InputError(
                "config.sampling.temperature must be above 0: greedy samples are equal."
            )
        if self.batch_size % self.minibatches:
            raise InputError(
                f"config.minibatches={self.minibatches} does not divide "
                f"config.batch_size={self.batch_size}."
            )
        if self.longest_sequence > self.compute.row_tokens:
            raise InputError(
                f"A prompt and a completion can have {self.longest_sequence} tokens, over "
                f"config.compute.row_tokens={self.compute.row_tokens}. Raise that."
            )
