"""A step's batch of graded groups: sampled now or a step ahead, and refilled after a filter."""

import dataclasses
import logging

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool

from rlx.data.batches import Prompts
from rlx.errors import InputError
from rlx.evals.policy import marks, with_marks
from rlx.jobs.actor import Actor, Finish
from rlx.jobs.base import Purpose, key_for
from rlx.jobs.feed import Batches
from rlx.jobs.rl_settings import RLSettings
from rlx.jobs.rl_state import Ahead, State
from rlx.rewards.rollouts import Graded
from rlx.types import Channel, Rollouts, Scores, Variables

logger = logging.getLogger("rlx")


@dataclasses.dataclass(frozen=True)
class Started:
    """A step's first groups, which are being graded."""

    rollouts: Rollouts
    finish: Finish
    dropped: int  # Rows that were passed over for their length.
    position: int  # In the stream, after the rows that have been sampled for so far.
    ahead: Ahead | None = None  # The next step's samples.


@dataclasses.dataclass(frozen=True)
class Collected:
    sampled: Graded  # Every group. Metrics come from here, so that no filter flatters them.
    batch: Graded  # `batch_size` of them, the accepted as far as they go.
    accepted: Bool[np.ndarray, " B"]  # False for a group that only fills the batch.
    dropped: int
    correct_channels: tuple[str, ...]

    # A group that only fills the batch has no token and no score, so nothing counts it.
    @property
    def rollouts(self) -> Rollouts:
        rollouts, real = with_marks(self.batch, self.correct_channels), self.accepted[:, None]
        known = np.where(real, np.asarray(rollouts.marks), np.nan)
        return rollouts.replace(mask=rollouts.mask & real[..., None], marks=known)

    @property
    def scores(self) -> Scores:
        real = self.accepted[:, None]
        return {name: c.replace(valid=c.valid & real) for name, c in self.batch.scores.items()}


def draw(
    actor: Actor, batches: Batches, variables: Variables, position: int, key: jax.Array
) -> Rollouts:
    """Samples for the batch at `position`, and tokenises the following one meanwhile."""
    with actor.model.meter.phase("data"):
        prompts = batches.at(position).tokens
    with actor.model.meter.phase("sample"):
        return actor.guided(variables, prompts, key, lambda: batches.read_next(position))


class Collector:
    def __init__(self, settings: RLSettings, actor: Actor, batches: Batches) -> None:
        self.settings, self.actor, self.batches = settings, actor, batches
        self.meter, self.layout = actor.model.meter, actor.model.blueprint.layout
        self._under_way: tuple[Ahead, Started] | None = None
        if settings.sample_ahead and settings.grading.workers == 0:
            logger.warning("config.sample_ahead hides no reward while config.grading.workers is 0.")

    def sample(self, state: State, step: int) -> Started:
        """This step's groups. If they were sampled ahead, it samples the next step's."""
        weights, position = state.weights(self.actor.model.frozen), int(state.position)
        if state.ahead is None:
            return self._act(weights, position, self._key(step))
        started = self._grade_ahead(state.ahead)
        ahead = self._sample_ahead(weights, position, step + 1)
        return dataclasses.replace(started, position=self.batches.after(position), ahead=ahead)

    def finish(self, started: Started, state: State, step: int) -> tuple[Collected, State]:
        """The graded groups, and the state after the rows that they used."""
        groups, position = self._fill(started, state, step)
        # Only now, or a filter's refills would queue behind these.
        if started.ahead and step < self.settings.steps:
            self._grade_ahead(started.ahead)
        reached = self.layout.put(np.int32(position))
        return groups, state.replace(position=reached, ahead=started.ahead)

    def answer(self, state: State, prompts: Prompts, key: jax.Array) -> Collected:
        """Graded groups for prompts that are not from the data. No filter applies to them."""
        weights = state.weights(self.actor.model.frozen)
        _, finish = self.actor.act(weights, prompts, key)
        graded = finish(weights, key, state.online_params)
        accepted = np.ones(len(prompts.tokens), bool)
        return Collected(graded, graded, accepted, 0, self.settings.correct_channels)

    def prime(self, state: State) -> State:
        """A run's first state, with the first step's samples if those are drawn ahead."""
        if not self.settings.sample_ahead:
            return state
        ahead = self._sample_ahead(state.weights(self.actor.model.frozen), position=0, step=1)
        return state.replace(position=self.layout.put(np.int32(self.batches.after(0))), ahead=ahead)

    def blank_ahead(self) -> Ahead | None:
        settings, sampling = self.settings, self.settings.sampling
        if not settings.sample_ahead:
            return None
        blank = Rollouts.blank(
            settings.batch_size,
            settings.prompts.max_tokens,
            sampling.group_size,
            sampling.max_tokens,
        )
        inherited = blank.lengths if settings.tree.branches else None
        return Ahead(jnp.int32(0), blank.replace(inherited=inherited))

    def _fill(self, started: Started, state: State, step: int) -> tuple[Collected, int]:
        """Waits for the rewards, and samples again for the groups that the filter refuses."""
        settings, channels = self.settings, self.settings.correct_channels
        weights, online = state.weights(self.actor.model.frozen), state.online_params
        dropped, position = started.dropped, started.position
        with self.meter.phase("reward"):
            sampled = started.finish(weights, self._key(step), online)
        accepted = _accepted(settings, sampled)
        if settings.group_filter is None:
            return Collected(sampled, sampled, accepted, dropped, channels), position
        for refill in range(1, settings.max_refills + 1):
            if accepted.sum() >= settings.batch_size:
                break
            key = jax.random.fold_in(self._key(step), 2**31 + refill)
            more = self._act(weights, position, key)
            with self.meter.phase("reward"):
                sampled += more.finish(weights, key, online)
            accepted = _accepted(settings, sampled)
            dropped, position = dropped + more.dropped, more.position
        chosen = np.argsort(~accepted, kind="stable")[: settings.batch_size]
        if not accepted[chosen].all():  # Dealt out, so that the minibatches are equally short.
            chosen = chosen.reshape(-1, settings.minibatches).T.ravel()
        batch = sampled.take(chosen.tolist())
        return Collected(sampled, batch, accepted[chosen], dropped, channels), position

    def _act(self, variables: Variables, position: int, key: jax.Array) -> Started:
        with self.meter.phase("data"):
            prompts = self.batches.at(position)
        rollouts, finish = self.actor.act(
            variables, prompts, key, lambda: self.batches.read_next(position)
        )
        return Started(rollouts, finish, prompts.dropped, self.batches.after(position))

    def _sample_ahead(self, variables: Variables, position: int, step: int) -> Ahead:
        rollouts = draw(self.actor, self.batches, variables, position, self._key(step))
        width = self.settings.prompts.max_tokens  # A state's shapes cannot vary.
        prompts = np.pad(rollouts.prompts, [(0, 0), (0, width)])[:, :width]
        return self.layout.put(Ahead(np.int32(position), rollouts.replace(prompts=prompts)))  # type: ignore[arg-type]

    def _grade_ahead(self, ahead: Ahead) -> Started:
        """Begins to grade these samples, unless it already has."""
        if not self._under_way or self._under_way[0] is not ahead:
            position, rollouts = int(ahead.position), jax.device_get(ahead.rollouts)
            with self.meter.phase("reward"):
                prompts = self.batches.at(position)
                finish = self.actor.start_grading(prompts, rollouts)
            started = Started(rollouts, finish, prompts.dropped, self.batches.after(position))
            self._under_way = (ahead, started)
        return self._under_way[1]

    def _key(self, step: int) -> jax.Array:
        return key_for(self.settings.seed, Purpose.SAMPLE, step)


def _accepted(settings: RLSettings, graded: Graded) -> Bool[np.ndarray, " B"]:
    count = len(graded.rollouts.lengths)
    if settings.group_filter is None:
        return np.ones(count, bool)
    found = marks(graded, settings.correct_channels)
    correctness = Channel(np.nan_to_num(found), ~np.isnan(found))  # type: ignore[arg-type]
    accepted = np.asarray(settings.group_filter(correctness, graded.scores))
    if accepted.shape != (count,) or accepted.dtype != bool:
        raise InputError(
            f"config.group_filter should give one bool for each of {count} groups, not "
            f"{accepted.dtype}{list(accepted.shape)}."
        )
    return accepted
