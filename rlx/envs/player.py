"""Playing a batch of episodes: the devices write a turn, and then all environments answer it."""

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from pydantic import PositiveFloat, PositiveInt

from rlx import hosts
from rlx.config import Component
from rlx.data.rows import Row
from rlx.data.turns import Turn
from rlx.envs.episodes import Episode, Live, answered, as_rollouts
from rlx.envs.framing import Framing
from rlx.envs.protocol import Environment, Step, begin, checked
from rlx.envs.tool_use import described
from rlx.envs.waiting import describe, together
from rlx.errors import InputError, suggest
from rlx.sampling import Sampler, SamplingSettings
from rlx.sampling.threads import Context, Threads
from rlx.types import MAX_ROLES, ROLES, End, Rollouts, Variables

Place = tuple[int, int]
Select = Callable[[Mapping[int, Sequence[Episode]]], Mapping[int, Sequence[int]]]
"""After each turn, by group: for each sample, the one that it is to go on from."""


@dataclasses.dataclass(frozen=True)
class EpisodeSettings:
    environment: Component | None = None  # It makes an `Environment`. None is a single turn.
    max_turns: PositiveInt = 8
    turn_tokens: PositiveInt | None = None  # Of one action. `sampling.max_tokens` is for them all.
    observation_tokens: PositiveInt = 256  # Of one message. The rest is cut.
    timeout: PositiveFloat = 60.0  # Seconds for one reset, step or fork.
    concurrency: PositiveInt = 256  # Of those, on each host.
    separate: tuple[str, ...] = ()  # The roles that learn weights of their own.

    def make(self) -> Environment:
        assert self.environment
        self.environment.check_call("config.episodes.environment")
        if not isinstance(found := self.environment(), Environment):
            raise InputError("config.episodes.environment should make an rlx.envs.Environment.")
        return found

    def check(self) -> None:
        roles = self.make().roles if self.environment else ("agent",)
        if len(roles) > MAX_ROLES:
            raise InputError(f"An environment has {MAX_ROLES} roles at most, not {len(roles)}.")
        for name in set(self.separate) - set(roles[1:]):
            raise InputError(
                f"config.episodes.separate names {name!r}, which is no role after the first. "
                + suggest(name, roles[1:])
            )


class Played(NamedTuple):
    rollouts: Rollouts
    episodes: list[list[Episode]]
    computed: int  # Tokens that went through the model.


class _Answer(NamedTuple):
    """A step, as all hosts need it."""

    step: Step  # Its observation is one text, as it will be shown.
    texts: Sequence[list[int]] = ()  # The tokens of its messages.
    failure: str | None = None


class Player:
    """All hosts must call it together. Each steps the environments of its own rows."""

    def __init__(self, sampler: Sampler, settings: EpisodeSettings) -> None:
        self.sampler, self.settings, self.framing = sampler, settings, Framing(sampler.chat)
        self._example = settings.make()
        self.roles = self._example.roles

    def encode(self, row: Row) -> list[int]:
        """The row's prompt, with its tools in the model's own format if that has one."""
        chat, prompt, schemas = (
            self.sampler.chat,
            self._example.prompt(row),
            self._example.schemas(row),
        )
        if schemas and self.framing.has_tools:
            options = {**chat.template_options, "tools": schemas}
            return dataclasses.replace(chat, template_options=options).encode(prompt)
        try:
            return chat.encode(described(prompt, schemas) if schemas else prompt)
        except InputError:  # Some templates take no system message.
            return chat.encode(described(prompt, schemas, role="user") if schemas else prompt)

    def without_tools(self, row: Row) -> list[int]:
        return self.sampler.chat.encode(self._example.prompt(row))

    def __call__(
        self,
        variables: Variables,
        prompts: Sequence[Sequence[int]],
        rows: Mapping[int, Row],
        key: jax.Array,
        branches: Sequence[int] = (),
        select: Select | None = None,
        **changes: Any,
    ) -> Played:
        """`rows` are this host's. Turn n has `branches[n]` children of each episode, if given."""
        sampler, settings = self.sampler, dataclasses.replace(self.sampler.settings, **changes)
        own = {"": variables, **variables.get(ROLES, {})}
        weights = {role: sampler.reshard(each) for role, each in own.items()}
        seeds = np.random.default_rng(np.asarray(jax.random.key_data(key))).integers(
            2**31, size=len(prompts)
        )
        wave = max(
            sampler.compute.slots // settings.group_size, 1
        ) * sampler.blueprint.layout.shards("batch")
        episodes, computed = dict[Place, Episode](), 0
        for first in range(0, len(prompts), wave):
            some = {b: prompts[b] for b in range(first, min(first + wave, len(prompts)))}
            chunk = 8 if self.settings.observation_tokens <= 32 else 32
            threads = Threads(sampler, weights[""], some, settings, chunk)
            game = _Game(self, threads, {b: rows[b] for b in some if b in rows}, settings)
            episodes |= game.play(weights, key, seeds.tolist(), branches, select)
            computed += threads.computed
        groups = [[episodes[b, g] for g in range(settings.group_size)] for b in range(len(prompts))]
        rollouts = as_rollouts(prompts, groups, self.roles, settings.max_tokens, bool(branches))
        return Played(rollouts, groups, computed)


class _Game:
    """One wave of episodes."""

    def __init__(
        self, player: Player, threads: Threads, rows: Mapping[int, Row], sampling: SamplingSettings
    ) -> None:
        self.player, self.threads, self.rows, self.sampling = player, threads, rows, sampling
        self.settings, self.framing = player.settings, player.framing
        self.episodes: dict[Place, Episode] = {}

    def play(
        self,
        weights: Mapping[str, Variables],
        key: jax.Array,
        seeds: Sequence[int],
        branches: Sequence[int],
        select: Select | None,
    ) -> dict[Place, Episode]:
        size = self.sampling.group_size
        self._reset(seeds, range(0, size, math.prod(branches[1:])))
        for turn in range(self.settings.max_turns):
            self._branch(math.prod(branches[turn + 1 :]))
            if not (live := {at: each for at, each in self.episodes.items() if each.end is None}):
                break
            self._write(weights, live, key)
            self._step(is_last=turn + 1 == self.settings.max_turns)
            if select:
                groups = {
                    b: [self.episodes[b, g] for g in range(size)] for b in self.threads.prompts
                }
                chosen = select(groups).items()
                self._fork(
                    {(b, g): (b, n) for b, own in chosen for g, n in enumerate(own) if n != g}
                )
        for stride in (math.prod(branches[n + 1 :]) for n in range(len(branches))):
            self._branch(stride)  # An episode that ended early fills the places of its leaves.
        return self.episodes

    def _reset(self, seeds: Sequence[int], samples: range) -> None:
        for b in self.threads.prompts:
            for g in samples:
                live = Live(self.settings.make() if b in self.rows else None)
                self.episodes[b, g] = Episode(Turn("", role=self.player.roles[0]), live)

        def reset(at: Place, environment: Environment) -> Step:
            environment.frame = self.player.sampler.chat.frame
            return begin(environment, dict(self.rows[at[0]]), seeds[at[0]])

        for at, (step, texts, failure) in self._ask(self.episodes, reset).items():
            episode = self.episodes[at]
            episode.failure, episode.state = failure, step.state
            if step.fresh and not self._prepare(episode, step, texts):
                episode.failure = "its first observation leaves no room in sampling.max_tokens"

    def _step(self, is_last: bool) -> None:
        going = {at: each for at, each in self.episodes.items() if each.end is None}
        answers = self._ask(going, lambda at, own: own.step(going[at].turns[-1].action))
        for at, answer in answers.items():
            self._settle(going[at], answer, is_last)

    def _branch(self, stride: int) -> None:
        """Fills every `stride`-th place from the episode before it."""
        sources, parent = dict[Place, Place](), (0, 0)
        for at in (
            (b, g) for b in self.threads.prompts for g in range(0, self.sampling.group_size, stride)
        ):
            parent = at if at in self.episodes else parent
            sources |= {} if at == parent else {at: parent}
        self._fork(sources)
        for at in sources:
            self.episodes[at].inherited = len(self.episodes[at].record)

    def _fork(self, sources: Mapping[Place, Place]) -> None:
        if not sources:
            return
        old = {at: self.episodes[source] for at, source in sources.items()}
        mine = {
            at: env
            for at, each in old.items()
            if each.end is None and (env := each.live.environment)
        }
        with hosts.failing_together():
            forks = dict(
                zip(mine, self._together([env.fork for env in mine.values()]), strict=True)
            )
            for error in (each for each in forks.values() if isinstance(each, Exception)):
                raise InputError(f"The environment cannot be forked: {describe(error)}")
        for at, episode in old.items():
            self.episodes[at] = episode.copy(Live(forks[at]) if at in forks else episode.live)
            self.threads.forget(at)

    def _write(
        self, weights: Mapping[str, Variables], live: Mapping[Place, Episode], key: jax.Array
    ) -> None:
        most = self.sampling.max_tokens
        owners = {
            at: each.upcoming.role if each.upcoming.role in weights else ""
            for at, each in live.items()
        }
        for owner in sorted({*owners.values()}):
            contexts = {
                at: Context(
                    each.tokens,
                    each.start,
                    min(most - len(each.record), self.settings.turn_tokens or most),
                )
                for at, each in live.items()
                if owners[at] == owner
            }
            for at, written in self.threads.write(weights[owner], contexts, key).items():
                live[at].act(written, self.player.sampler.text(written.tokens))
                if written.is_cut_off or live[at].failure:
                    live[at].end = End.LIMIT

    def _ask(
        self, episodes: Mapping[Place, Episode], act: Callable[[Place, Any], Step]
    ) -> dict[Place, _Answer]:
        mine = {at: env for at, each in episodes.items() if (env := each.live.environment)}
        with hosts.failing_together(), self.player.sampler.meter.phase("environment"):
            results = self._together([functools.partial(act, *pair) for pair in mine.items()])
            answers = {
                at: self._answer(episodes[at], x) for at, x in zip(mine, results, strict=True)
            }
        return hosts.merge(answers)  # type: ignore[arg-type, return-value]

    def _together(self, calls: Sequence[Callable[[], Any]]) -> list[Any]:
        return together(calls, self.settings.timeout, self.settings.concurrency)

    def _answer(self, episode: Episode, step: Any) -> _Answer:
        if isinstance(step, InputError):
            raise step
        if isinstance(step, Exception):
            return _Answer(Step(truncated=True), failure=describe(step))
        role = checked(step, "An environment's `step`").role or episode.upcoming.role
        if role not in self.player.roles:
            raise InputError(f"{role!r} is none of the environment's `roles`: {self.player.roles}.")
        if not math.isfinite(step.reward):
            return _Answer(Step(truncated=True), failure=f"its reward is {step.reward}")
        given: Any = (
            step.observation if isinstance(step.observation, list | tuple) else [step.observation]
        )
        given, fresh = list(map(str, given)), step.fresh or role != episode.upcoming.role
        # A fresh context is a prompt, which is never cut: it fits, or the episode is over.
        limit = self.sampling.max_tokens if fresh else self.settings.observation_tokens
        parts = [
            self.framing.bounded(text, limit)
            for text in (["\n".join(given)] if fresh else given or [""])
        ]
        shown = "\n".join(text for text, _ in parts)
        step = dataclasses.replace(
            step, observation=shown, role=role, fresh=fresh, reward=float(step.reward)
        )
        return _Answer(step, [tokens for _, tokens in parts])

    def _settle(self, episode: Episode, answer: _Answer, is_last: bool) -> None:
        step, texts, episode.failure = answer
        episode.turns[-1] = answered(episode.turns[-1], step, str(step.observation))
        if step.terminated:
            episode.end = End.EOS
        elif step.truncated or is_last or not self._prepare(episode, step, texts):
            episode.end = End.LIMIT

    def _prepare(self, episode: Episode, step: Step, texts: Sequence[list[int]]) -> bool:
        """Shows the step to the next turn. False if that would leave it no room."""
        if step.fresh:
            tokens = self.framing.opening(texts[0])
        else:
            speaker = "tool" if step.calls and self.framing.has_tools else "user"
            tokens = self.framing.following(episode.record[-1][0], texts, speaker)
        if len(episode.record) + len(tokens) >= self.sampling.max_tokens:
            return False
        episode.observe(tokens, step.fresh)
        episode.upcoming = Turn(
            "", role=str(step.role), seen=str(step.observation), fresh=step.fresh
        )
        episode.state = step.observation if step.state is None else step.state
        return True
