"""Reward models that go on learning during RL, from the policy's own samples."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field

import jax

from rlx import hosts, losses
from rlx.config import Component, Weighted
from rlx.config.names import Column, named
from rlx.data import stacking
from rlx.data.comparisons import Example
from rlx.data.rows import Row
from rlx.errors import InputError
from rlx.jobs.actor_settings import ActorSettings
from rlx.jobs.descent import Trained
from rlx.jobs.scorers.learner import ScorerLearner, check_loss, check_steps, encode
from rlx.jobs.scorers.scorer import Scorer
from rlx.jobs.scorers.settings import BackboneSettings, ScorerSettings, inherit
from rlx.jobs.scorers.trained import TrainedScorer
from rlx.losses.terms import active
from rlx.models.layers import LoRA
from rlx.optimizers import adamw
from rlx.rewards.examples import against_rewrites, by_correctness, with_outcomes


@dataclass(frozen=True)
class OnlineSettings:
    model: str = ""  # The reward model that it starts as, with that one's head and format.
    head: Component | None = None  # A new head, in which case `model` may be any language model.
    lora: LoRA = field(default_factory=LoRA)
    frozen: bool = False  # Only the head learns.
    examples: Component = field(default_factory=lambda: Component(by_correctness))
    loss: dict[str, Weighted] = field(
        default_factory=lambda: {"preference": Component(losses.bradley_terry, weight=1.0)}
    )
    optimizer: Component = field(default_factory=lambda: Component(adamw, {"learning_rate": 1e-5}))

    def check(self, key: str) -> None:
        if not self.model:
            raise InputError(f"{key}.model is not set. Name the reward model to start from.")
        if self.frozen and self.lora.rank:
            raise InputError(f"{key} is frozen, so it takes no lora.")
        if self.head:
            self.head.check_call(f"{key}.head", "net", "features")
        self.optimizer.check_call(f"{key}.optimizer")
        check_loss(f"{key}.loss", self.loss)


class OnlineModel:
    """Takes one update a step, after it has scored the step's samples."""

    def __init__(self, name: str, own: OnlineSettings, common: ActorSettings) -> None:
        self.key, self.examples = f"config.online.{name}", own.examples
        with hosts.failing_together():
            settings = _scorer_settings(own, common)
        check_steps(f"{self.key}.loss", own.loss, steps := settings.backbone.steps)
        if own.examples.fn in ((by_correctness, against_rewrites) if steps else (with_outcomes,)):
            wanted = "examples.with_outcomes" if steps else "examples.by_correctness"
            raise InputError(
                f"{self.key}.examples does not suit {own.model}: use rewards.{wanted}."
            )
        self.scorer = scorer = Scorer(settings, active(own.loss).values())
        self.trained = TrainedScorer(scorer, is_trained=not own.head)
        columns = {name: 0.0 for member in scorer.members for name in named(member, Column)}
        like = Example([0], [[0], [0]], columns=columns)
        self.learner = ScorerLearner(scorer, own.loss, own.optimizer, like)

    def update(
        self, trained: Trained, rows: Sequence[Row], key: jax.Array, step: int
    ) -> tuple[Trained, list[dict[str, float]]]:
        """Without a row that teaches anything, nothing changes and there are no metrics."""
        try:
            encoded = [encode(self.scorer, self.scorer.backbone.limit, row) for row in rows]
        except InputError as error:
            raise InputError(f"A row from {self.key}.examples: {error}") from None
        if not (examples := [each.example for each in encoded if each.example]):
            return trained, []
        count, examples = len(examples), stacking.to_power_of_two(examples)
        fixed = self.scorer.read_fixed(examples, stacking.group_size(examples))
        gradient = self.learner.gradients(trained[0], examples, fixed, key, step)
        params, moments, metrics = self.learner.descend(*trained, gradient)
        return (params, moments), [metrics | {"rows": count}]


def _scorer_settings(own: OnlineSettings, common: ActorSettings) -> ScorerSettings:
    if not own.head:
        return inherit(own.model, common, own.lora, own.frozen)
    model = dataclasses.replace(common.model, name=own.model, lora=own.lora)
    shared = (common.seed, model, common.mesh, common.compute, common.prompts)
    return ScorerSettings(*shared, BackboneSettings(frozen=own.frozen), own.head)
