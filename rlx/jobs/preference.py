"""The preference job: a scorer whose reward is the policy's own log-ratio, as in DPO."""

from dataclasses import dataclass, field
from typing import ClassVar

from rlx import losses
from rlx.config import Component, Weighted
from rlx.errors import InputError
from rlx.jobs import base
from rlx.jobs.reward_model import RewardModel, RewardModelSettings
from rlx.losses.terms import active
from rlx.models import heads
from rlx.optimizers import adamw
from rlx.verdicts import read_by


@dataclass(frozen=True)
class PreferenceSettings(RewardModelSettings):
    job: str = "rlx.jobs.preference:Preference"
    head: Component = field(default_factory=lambda: Component(heads.log_ratio, {"beta": 1.0}))
    loss: dict[str, Weighted] = field(
        default_factory=lambda: {"preference": Component(losses.dpo, weight=1.0)}
    )
    optimizer: Component = field(default_factory=lambda: Component(adamw, {"learning_rate": 1e-6}))

    def __post_init__(self) -> None:
        # A loss without a reference should not have to pay for one, nor be judged by one.
        reads = read_by(active(self.loss).values())
        if self.head.fn is heads.log_ratio and "logprobs" in reads and "reference" not in reads:
            object.__setattr__(self, "head", Component(heads.mean_logprob))

    def check(self) -> None:
        super().check()
        if "logprobs" not in read_by([self.head]) or self.backbone.frozen:
            raise InputError(
                "A preference job trains a policy, so its head reads log-probs and its backbone "
                "is not frozen. For a reward model, start from recipes.reward_model()."
            )


class Preference(RewardModel):
    Settings: ClassVar[type[base.Settings]] = PreferenceSettings
