"""All that learns from an RL batch: the policy and its roles, a critic, and reward models."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from rlx import losses
from rlx.config import Component
from rlx.credit import trees
from rlx.jobs.actor import Actor
from rlx.jobs.balance import balanced_gradient
from rlx.jobs.base import Purpose, key_for
from rlx.jobs.collect import Collected
from rlx.jobs.descent import Gradient, Trained
from rlx.jobs.learner import Learner
from rlx.jobs.online import OnlineModel
from rlx.jobs.rl_settings import RLSettings
from rlx.jobs.rl_state import SHARED, State
from rlx.losses import Batch
from rlx.losses.terms import active
from rlx.meter import Meter
from rlx.models.layers import Blueprint
from rlx.rewards.batch import Groups
from rlx.rewards.rollouts import Graded
from rlx.types import Rollouts, Variables

Extras = Mapping[str, Float[np.ndarray, "B G T"]]  # Fields of `Rollouts`.
Metrics = list[dict[str, float]]  # Of each update.


def make_learners(
    settings: RLSettings, blueprint: Blueprint, meter: Meter | None = None
) -> tuple[Learner, Learner | None]:
    """The policy's and the critic's."""
    compute, critic, temperature = settings.compute, settings.critic, settings.sampling.temperature
    # Samples that were drawn ahead come from the weights of a step ago.
    importance = Component(losses.truncated_importance) if settings.sample_ahead else None
    valuing = dataclasses.replace(blueprint, value_head=True)
    return (
        Learner(
            blueprint, compute, settings.loss, settings.optimizer, temperature, importance, meter
        ),
        Learner(valuing, compute, critic.loss, critic.optimizer, meter=meter) if critic else None,
    )


class Updater:
    """It holds the programs, and the `State` holds the weights."""

    def __init__(
        self, settings: RLSettings, actor: Actor, online: Mapping[str, OnlineModel]
    ) -> None:
        self.settings, self.actor, self.model, self.online = settings, actor, actor.model, online
        self.policy, self.critic = make_learners(settings, self.model.blueprint, self.model.meter)

    def extras(self, state: State, rollouts: Rollouts) -> Extras:
        """The fields that each cost a forward pass, as far as a component needs them."""
        wanted, frozen, found = self.settings.extras, self.model.frozen, dict[str, Any]()
        rollouts = rollouts.replace(mask=rollouts.drawn)
        with self.model.meter.phase("score"):
            if "old_logprobs" in wanted:
                found["old_logprobs"] = sum(
                    self.policy.predict(frozen | params, self._written_by(role, rollouts))
                    for role, (params, _) in state.policies.items()
                )
            if "reference_logprobs" in wanted:
                found["reference_logprobs"] = self.policy.predict(self.model.base, rollouts)
            if self.critic and state.critic:
                found["values"] = self.critic.predict(frozen | state.critic[0], rollouts)
        return {name: np.asarray(trees.in_every_leaf(x, rollouts)) for name, x in found.items()}

    def update(
        self, state: State, groups: Collected, batch: Batch
    ) -> tuple[State, dict[str, Metrics]]:
        """Donates the state. The metrics are by what was trained, where the policy has no name."""
        # These two may read the weights that wrote the samples, so they come first.
        imitated = self._to_imitate(state, groups, int(batch.step))
        online, metrics = self._update_online(state, groups, int(batch.step))

        policies, shares = {}, jax.device_get(state.shares)
        for role, trained in state.policies.items():
            own = batch.replace(rollouts=self._written_by(role, batch.rollouts))
            policies[role], shares, found = self._update_policy(trained, shares, own, imitated)
            metrics[role and f"role/{role}"] = found
        params, moments = policies.pop(SHARED)

        if (critic := state.critic) and (learner := self.critic):
            critic, metrics["critic"] = self._descend(
                learner, critic, lambda p, own: learner.gradients(p, self.model.frozen, own), batch
            )
        state = state.replace(params=params, moments=moments, roles=policies, online=online)
        return state.replace(critic=critic, shares=self.policy.layout.put(shares)), metrics

    def view(self, key: str, state: State, graded: Graded, step: int) -> Groups:
        """A step's groups, as the function under that key of the config is given them."""
        random = key_for(self.settings.seed, Purpose.SAMPLE, step)
        weights = state.weights(self.model.frozen)
        return self.actor.groups(key, graded, weights, random, state.online_params)

    def start(self) -> dict[str, Any]:
        """The first values of the state's fields that hold weights."""
        pretrained, key = self.model.pretrained, key_for(self.settings.seed, Purpose.INITIALIZE)
        return self._fields(
            lambda learner: learner.start(pretrained, key), lambda model: model.learner.start(key)
        )

    def abstract(self) -> dict[str, Any]:
        """Their shapes and shardings."""
        return self._fields(lambda learner: learner.abstract, lambda model: model.learner.abstract)

    def fingerprints(self) -> dict[str, str]:
        return {f"model in {own.key}": own.scorer.fingerprint() for own in self.online.values()}

    def _fields(
        self, of_decoder: Callable[[Learner], Trained], of_scorer: Callable[[OnlineModel], Trained]
    ) -> dict[str, Any]:
        params, moments = of_decoder(self.policy)
        return {
            "params": params,
            "moments": moments,
            "critic": of_decoder(self.critic) if self.critic else None,
            "roles": {role: of_decoder(self.policy) for role in self.settings.episodes.separate},
            "online": {name: of_scorer(model) for name, model in self.online.items()},
        }

    def _update_policy(
        self, trained: Trained, shares: Any, batch: Batch, imitated: Batch | None
    ) -> tuple[Trained, Any, Metrics]:
        """Also returns the channels' next `shares`, or None unless gradients are balanced."""
        settings, learner, frozen = self.settings, self.policy, self.model.frozen | self._teachers

        def gradient(params: Variables, own: Batch, given: Batch | None) -> Gradient:
            nonlocal shares
            if settings.balance.solver:
                found, shares = balanced_gradient(
                    settings.balance, learner, params, frozen, own, shares
                )
            else:
                found = learner.gradients(params, frozen, own)
            if given is None:
                return found
            imitation = active(settings.imitation.loss)
            supervised = learner.gradients(params, frozen, given, terms=imitation)
            return learner.mix([(1.0, found), (1.0, supervised)])

        trained, metrics = self._descend(learner, trained, gradient, batch, imitated)
        return trained, shares, metrics

    def _descend(
        self,
        learner: Learner,
        trained: Trained,
        gradient: Callable[..., Gradient],
        *batches: Batch | None,
    ) -> tuple[Trained, Metrics]:
        """One update for each minibatch and epoch, along `gradient(params, *minibatches)`."""
        (params, moments), updates = trained, []
        for parts in self.settings.epochs * _split(batches, self.settings.minibatches):
            if parts[0].rollouts.mask.any():  # Or momentum would move the weights all the same.
                params, moments, update = learner.descend(params, moments, gradient(params, *parts))
                updates.append(update)
        return (params, moments), updates

    def _update_online(
        self, state: State, groups: Collected, step: int
    ) -> tuple[dict[str, Trained], dict[str, Metrics]]:
        seen = {n: self.view(m.key, state, groups.sampled, step) for n, m in self.online.items()}
        # All choose their examples before any has changed, since one may read another.
        rows = {name: model.examples(seen[name]) for name, model in self.online.items()}
        online, metrics = {}, {}
        for name, model in self.online.items():
            online[name], metrics[f"online/{name}"] = model.update(
                state.online[name], rows[name], seen[name].key, step
            )
        return online, metrics

    def _to_imitate(self, state: State, groups: Collected, step: int) -> Batch | None:
        if not (targets := self.settings.imitation.targets):
            return None
        given = targets(self.view("config.imitation.targets", state, groups.batch, step))
        given = given.replace(mask=given.mask & groups.accepted[:, None, None])
        return Batch(given, {}, np.int32(step))

    def _written_by(self, role: str, rollouts: Rollouts) -> Rollouts:
        """With only the tokens that the weights of that name wrote."""
        if not (separate := self.settings.episodes.separate):
            return rollouts
        assert self.actor.player and rollouts.roles is not None
        owners = np.array([r if r in separate else SHARED for r in self.actor.player.roles])
        return rollouts.replace(mask=rollouts.mask & (owners[rollouts.roles] == role))

    @functools.cached_property
    def _teachers(self) -> Variables:
        found = {name: self.actor.shelf.weights(name) for name in self.settings.teachers}
        return {"others": found} if found else {}


def _split(batches: Any, count: int) -> list[Any]:
    """Minibatches of whole groups."""

    def part(index: int, x: Any) -> Any:
        return np.split(x, count)[index] if np.ndim(x) else x

    return [jax.tree.map(functools.partial(part, index), batches) for index in range(count)]
