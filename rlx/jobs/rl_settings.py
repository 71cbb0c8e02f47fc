"""The settings of the RL job. The defaults are GRPO without a KL term."""

import functools
from dataclasses import dataclass, field
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt

from rlx import credit, losses
from rlx.config import Component, Weighted
from rlx.config.names import ONLINE, ModelName, ScorerName, named
from rlx.credit.balancing import MOST_CHANNELS
from rlx.errors import InputError
from rlx.evals.alarms import STANDARD
from rlx.evals.measures import reference_kl
from rlx.evals.search.running import check as check_search
from rlx.jobs import base
from rlx.jobs.actor_settings import ActorSettings
from rlx.jobs.balance import BalanceSettings
from rlx.jobs.feed import FeedSettings, HeldOutSettings
from rlx.jobs.online import OnlineSettings
from rlx.jobs.queue import QueueSettings
from rlx.losses.terms import active, check_supervised, check_term, traits
from rlx.optimizers import adamw
from rlx.rewards.examples import against_rewrites, by_correctness, with_outcomes
from rlx.rewards.protocol import is_stepwise, level_of
from rlx.types import Channel, Extra, Rollouts, Scores


@dataclass(frozen=True)
class EvaluationSettings(HeldOutSettings):
    samples: PositiveInt = 1  # For each prompt.
    temperature: NonNegativeFloat | None = None  # 0 is greedy; None is as in training.
    measures: dict[str, Component] = field(default_factory=dict)
    search: dict[str, Component] = field(default_factory=dict)  # Strategies of `rlx.evals.search`.
    budgets: tuple[PositiveInt, ...] = ()  # Each in turn takes the place of their `n`.


@dataclass(frozen=True)
class CriticSettings:
    loss: dict[str, Weighted] = field(
        default_factory=lambda: {"value": Component(losses.clipped_value, weight=1.0)}
    )
    optimizer: Component = field(default_factory=lambda: Component(adamw, {"learning_rate": 1e-5}))


@dataclass(frozen=True)
class ImitationSettings:
    """A supervised loss that joins each update."""

    targets: Component | None = None  # From a step's groups to forced rollouts. None is off.
    loss: dict[str, Weighted] = field(
        default_factory=lambda: {"imitation": Component(losses.cross_entropy, weight=1.0)}
    )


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
    imitation: ImitationSettings = field(default_factory=ImitationSettings)
    online: dict[str, OnlineSettings] = field(default_factory=dict)  # As `online:NAME`.
    queue: QueueSettings = field(default_factory=QueueSettings)
    balance: BalanceSettings = field(default_factory=BalanceSettings)
    epochs: PositiveInt = 1  # Passes over each batch.
    minibatches: PositiveInt = 1  # Updates in each pass.
    evaluation: EvaluationSettings = field(default_factory=EvaluationSettings)
    alarms: dict[str, Component] = field(
        default_factory=lambda: {alarm.__name__: Component(alarm) for alarm in STANDARD}
    )
    samples_every: NonNegativeInt = 10  # Steps between saved groups of samples.

    MAY_CHANGE: ClassVar[tuple[str, ...]] = (*base.Settings.MAY_CHANGE, "grading", "samples_every")

    @property
    def extras(self) -> set[Extra]:
        """The fields of the rollouts that a step has to fill in."""
        needed = credit.needs(self.credit) | losses.needs(self.loss)
        needed |= losses.needs(self.critic.loss) if self.critic else set()
        return needed | ({"old_logprobs"} if self.epochs * self.minibatches > 1 else set())

    @property
    def reads_steps(self) -> bool:
        return super().reads_steps or "steps" in self.extras

    @property
    def batch_functions(self) -> dict[str, Component]:
        found = {
            f"config.online.{name}.examples": own.examples for name, own in self.online.items()
        }
        found |= (
            {"config.imitation.targets": self.imitation.targets} if self.imitation.targets else {}
        )
        found |= {"config.queue.derive": self.queue.derive} if self.queue.derive else {}
        return super().batch_functions | found

    @property
    def model_users(self) -> dict[str, Component]:
        terms = {f"config.loss.{name}": term for name, term in active(self.loss).items()}
        searches = {f"config.evaluation.search.{n}": s for n, s in self.evaluation.search.items()}
        return self.batch_functions | terms | searches

    @property
    def teachers(self) -> list[str]:
        """The models that the loss reads."""
        return [name for term in active(self.loss).values() for name in named(term, ModelName)]

    def blank_rollouts(self, groups: int) -> Rollouts:
        """The shapes that the credit chain and the loss see."""
        sizes = (groups, 0, self.sampling.group_size, self.sampling.max_tokens)
        blank = jax.eval_shape(lambda: Rollouts.blank(*sizes))
        extras: dict[str, Any] = dict.fromkeys(self.extras, blank.logprobs)
        extras |= {"steps": blank.tokens} if self.reads_steps else {}
        if self.episodes.environment:
            extras |= dict.fromkeys(("contexts", "roles", "states"), blank.tokens)
        elif "roles" in extras:
            raise InputError("config.credit compares turns. Set config.episodes.environment.")
        extras["inherited"] = blank.lengths if self.tree.branches else None
        return blank.replace(marks=jax.ShapeDtypeStruct(blank.lengths.shape, jnp.float32), **extras)

    def blank_advantages(self, groups: int) -> Scores:
        """The shapes that the credit chain gives. It refuses a chain that cannot work."""
        rollouts = self.blank_rollouts(groups)

        def channel(reward: Component) -> Channel:
            level, each = level_of(reward), rollouts.lengths.shape
            shape = {"sample": each, "item": (*each, 8), "token": rollouts.mask.shape}[level]
            listed = jnp.ones(shape, bool) if level == "item" else None
            fields = (jnp.zeros(shape), jnp.ones(each, bool), reward.weight or None, None, listed)
            return Channel(*fields, of_steps=is_stepwise(reward) or listed is None)

        scores = {n: jax.eval_shape(functools.partial(channel, r)) for n, r in self.rewards.items()}
        return credit.check(self.credit, scores, rollouts)

    def check(self) -> None:
        super().check()
        for key, part in (("config", self), ("config.critic", self.critic)):
            if part:
                part.optimizer.check_call(f"{key}.optimizer")
                for name, term in part.loss.items():
                    check_term(f"{key}.loss.{name}", term)
                if not active(part.loss) and not (part is self and self.imitation.targets):
                    raise InputError(f"{key}.loss has no term with a weight other than 0.")
        if self.imitation.targets:
            check_supervised("config.imitation.loss", self.imitation.loss)
        for name, measure in self.evaluation.measures.items():
            measure.check_call(f"config.evaluation.measures.{name}", "evaluated")
            is_other = self.evaluation.temperature not in (None, self.sampling.temperature)
            if measure.fn is reference_kl and (is_other or self.decoding):
                raise InputError(
                    "The measure reference_kl needs samples that are drawn as in training. Clear "
                    "config.evaluation.temperature and config.decoding."
                )
        check_search("config.evaluation.search", self.evaluation.search, self)
        self.refuse_episodes(**{"config.sample_ahead": self.sample_ahead})
        if self.episodes.separate and (self.balance.solver or self.imitation.targets):
            raise InputError("config.episodes.separate goes with neither balance nor imitation.")
        self._check_models()
        self._check_tree()
        self._check_balance(self.blank_advantages(self.batch_size))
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

    def _check_models(self) -> None:
        if "policy" in self.teachers:
            raise InputError("The policy cannot be its own teacher. Its start is `reference`.")
        read = {name for member in self.rewards.values() for name in named(member, ScorerName)}
        for name, own in self.online.items():
            own.check(f"config.online.{name}")
            if ONLINE + name not in read:
                raise InputError(
                    f"No reward reads {ONLINE}{name}, so its training would be wasted."
                )
            verified = own.examples.fn in (by_correctness, against_rewrites, with_outcomes)
            if verified and not self.correct_channels:
                raise InputError(
                    f"config.online.{name} learns from a verifier: add one at weight 0."
                )

    def _check_tree(self) -> None:
        if "inherited" in self.extras and not self.tree.branches:
            raise InputError("config.credit reads a tree. Set config.tree.branches.")
        critic = {f"critic.loss.{n}": t for n, t in self.critic.loss.items()} if self.critic else {}
        terms = {f"loss.{name}": term for name, term in self.loss.items()} | critic
        for key, term in active(terms).items() if self.tree.branches else ():
            if _pools_samples(term):
                raise InputError(
                    f"In a tree the loss sees nodes, not whole samples. So config.{key} needs "
                    "average='tokens', and any ratio of single tokens."
                )

    def _check_balance(self, advantages: Scores) -> None:
        if self.balance.solver:
            self.balance.solver.check_call("config.balance.solver", "gram")
            if not 2 <= len(advantages) <= MOST_CHANNELS:
                raise InputError(
                    f"config.balance needs 2 to {MOST_CHANNELS} channels, but config.credit ends "
                    f"with {', '.join(advantages)}. Leave `combine` out."
                )
            if not any(traits(term).follows_advantage for term in active(self.loss).values()):
                raise InputError("config.balance needs a loss term that follows the advantage.")


def _pools_samples(term: Component) -> bool:
    inner = (value for value in term.options.values() if isinstance(value, Component))
    own = (str(term.options.get(name)) for name in ("average", "ratio", "level"))
    return any(value.startswith("sequence") for value in own) or any(map(_pools_samples, inner))
