"""The job that trains a scorer of steps. One pass over a solution scores them all."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from rlx import hosts, losses
from rlx.config import Component, Share, Weighted
from rlx.credit.levels import Reduction
from rlx.data.solutions import first_error
from rlx.evals import steps
from rlx.evals.scorers import Judged
from rlx.jobs import base
from rlx.jobs.reward_model import JudgingSettings, RewardModel, RewardModelSettings
from rlx.jobs.scorers.settings import BackboneSettings

logger = logging.getLogger("rlx")


@dataclass(frozen=True)
class StepJudgingSettings(JudgingSettings):
    threshold: Share = 0.5  # A step whose chance is lower is called wrong.
    how: Reduction = "min"  # From a solution's chances to its rank among those of its prompt.


@dataclass(frozen=True)
class ProcessSettings(RewardModelSettings):
    job: str = "rlx.jobs.process_reward_model:ProcessRewardModel"
    backbone: BackboneSettings = field(default_factory=lambda: BackboneSettings(steps=True))
    loss: dict[str, Weighted] = field(
        default_factory=lambda: {"steps": Component(losses.step_cross_entropy, weight=1.0)}
    )
    evaluation: StepJudgingSettings = field(default_factory=StepJudgingSettings)

    STEPS: ClassVar[bool] = True


class ProcessRewardModel(RewardModel):
    Settings: ClassVar[type[base.Settings]] = ProcessSettings
    settings: ProcessSettings

    def survey(self) -> None:
        super().survey()
        if self.held_out:
            errors = [first_error(row) for row in hosts.merge(self.held_out.rows).values()]
            kinds = {"sound" if error == -1 else "flawed" for error in errors if error is not None}
            if lacking := sorted({"flawed", "sound"} - kinds):
                logger.warning(
                    f"There will be no `f1`: none of the {len(errors)} held-out solutions is known "
                    f"to be {' or '.join(lacking)}, and it needs both kinds."
                )

    def describe(
        self, judged: Judged, places: Sequence[str]
    ) -> tuple[dict[str, float], list[dict[str, Any]]]:
        own = self.settings.evaluation
        found = steps.first_errors(judged, own.threshold, own.by) | steps.selection(judged, own.how)
        return found, steps.records(judged, places, own.how)
