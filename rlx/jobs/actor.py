"""From rows to graded samples: the half of RL that evaluation shares."""

import contextlib
import functools
import types
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import jax
import numpy as np

from rlx import hosts
from rlx.config.names import JudgeName, ScorerName, named
from rlx.data.batches import Encoded, PromptReader, Prompts
from rlx.data.forced import Forced, force
from rlx.data.rows import Row
from rlx.envs.episodes import Episode, with_failures
from rlx.envs.player import Player
from rlx.evals.policy import with_marks
from rlx.evals.search import Search
from rlx.jobs.actor_settings import ActorSettings
from rlx.jobs.judges import JudgeModels
from rlx.jobs.model import Model
from rlx.jobs.reward_needs import RewardNeeds
from rlx.jobs.scorers.trained import TrainedScorer
from rlx.jobs.shelf import Shelf
from rlx.judges import Judging
from rlx.rewards import Grader, batch
from rlx.rewards.grader import covers
from rlx.rewards.protocol import is_batch, is_judged
from rlx.rewards.rollouts import Graded
from rlx.rewards.scoring import score_batch, start_grading, with_steps
from rlx.sampling import Draft, Sampler, Writer
from rlx.sampling.trees import grow
from rlx.types import End, Rollouts, Variables

Online = Mapping[str, Variables]
"""The weights of the moment, of each reward model that is being trained."""
NONE: Mapping[str, Any] = types.MappingProxyType({})


class Finish(Protocol):
    """Waits for the host rewards, and then runs the batch rewards with these weights and key."""

    def __call__(self, variables: Variables, key: jax.Array, online: Online = ...) -> Graded: ...


class Actor:
    """A model's sampler, and its rewards."""

    def __init__(
        self,
        settings: ActorSettings,
        cleanup: contextlib.ExitStack,
        trains: bool = True,
        online: Mapping[str, TrainedScorer] = NONE,
    ) -> None:
        self.settings, self.correct_channels = settings, settings.correct_channels
        self.rewards, self.sources = settings.rewards, settings.reward_sources
        self.model = Model(settings, settings.prompts, settings.longest_sequence, trains)
        blueprint, chat, sampling = self.model.blueprint, self.model.chat, settings.sampling
        self.reader = PromptReader(self._encode, settings.prompts, self.model, frame=chat.frame)
        users, grading = settings.model_users, settings.grading
        self.shelf = Shelf(users, self.model, settings, sampling.temperature, online)
        self.judges = JudgeModels(users, settings, grading.endpoints, cleanup, self.model)
        self.needs = RewardNeeds(settings, self.shelf)
        self._reads_steps = settings.reads_steps
        self._memories: dict[str, dict[str, Any]] = {}
        self._on_hosts = {name: r for name, r in self.rewards.items() if not is_batch(r)}
        with hosts.failing_together():
            sources = {name: s for name, s in self.sources.items() if name in self._on_hosts}
            grader = Grader(self._on_hosts, grading.timeout, grading.workers, sources)
            self.grader = cleanup.enter_context(grader)
            self.sampler = Sampler(blueprint, chat, sampling, settings.compute, self.model.meter)
            self._decoding = settings.decoding(chat, sampling) if settings.decoding else None
            own = settings.episodes
            self.player = Player(self.sampler, own) if own.environment else None
        if settings.guide.model:
            self._guide = guide = self.shelf.open("config.guide", settings.guide.model)
            self._guide_sampler = Sampler(guide.blueprint, chat, sampling, settings.compute)

    def sample(
        self,
        variables: Variables,
        prompts: Sequence[Sequence[int]],
        key: jax.Array,
        meanwhile: Callable[[], object] = lambda: None,
        **changes: Any,
    ) -> Rollouts:
        """As the sampler does, unless `config.decoding` takes its place."""
        assert not self.player
        if self._decoding is None:
            return self.sampler(variables, prompts, key, meanwhile, **changes)
        size = changes.get("group_size", self.settings.sampling.group_size)
        return self._decoding(self.shelf.reader(variables, "policy"), prompts, size)

    def guided(
        self,
        variables: Variables,
        prompts: Sequence[Sequence[int]],
        key: jax.Array,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> Rollouts:
        """Groups to learn from: as any `config.tree`, or with any samples of `config.guide`."""
        guide, size = self.settings.guide, self.settings.sampling.group_size
        if self.settings.tree.branches:
            return grow(self.writer(variables, prompts), self.settings.tree, key)
        if not guide.model:
            return self.sample(variables, prompts, key, meanwhile)
        variables = self.model.base if guide.offline else variables
        own = self.sampler(variables, prompts, key, meanwhile, group_size=size - guide.samples)
        other_key = jax.random.fold_in(key, 2**32 - 1)
        more = self._guide_sampler(self._guide.base, prompts, other_key, group_size=guide.samples)
        both = jax.tree.map(lambda *x: np.concatenate(x, min(x[0].ndim - 1, 1)), own, more)
        return both.replace(prompts=own.prompts, prompt_lengths=own.prompt_lengths)

    def act(
        self,
        variables: Variables,
        prompts: Prompts,
        key: jax.Array,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> tuple[Rollouts, Finish]:
        """Groups to learn from, whether episodes or `guided`, which are already being graded."""
        with self.model.meter.phase("sample"):
            if self.player:
                branches = self.settings.tree.branches
                rollouts, episodes, _ = self.player(
                    variables, prompts.tokens, prompts.rows, key, branches
                )
            else:
                rollouts, episodes = self.guided(variables, prompts.tokens, key, meanwhile), []
        with self.model.meter.phase("reward"):
            return rollouts, self.start_grading(prompts, rollouts, episodes=episodes)

    def writer(
        self, variables: Variables, prompts: Sequence[Sequence[int]], **changes: Any
    ) -> Writer:
        return Writer(self.sampler, variables, prompts, self.settings.reply, **changes)

    def start_grading(
        self,
        prompts: Prompts,
        rollouts: Rollouts,
        texts: Callable[[int], Sequence[str]] | None = None,
        only: Collection[str] | None = None,
        episodes: Sequence[Sequence[Episode]] = (),
    ) -> Finish:
        """`texts` gives a group's completions, if they are not to be decoded from its tokens.

        `only` names the rewards to run, if not all.
        """
        texts = functools.cache(texts or functools.partial(self.sampler.texts, rollouts))
        names, steps = [n for n in self.rewards if only is None or n in only], list[Any]()
        if episodes:
            texts = [[each.answer for each in group] for group in episodes].__getitem__
            steps = [[[turn.text for turn in each.turns] for each in group] for group in episodes]
        elif self._reads_steps:
            with hosts.failing_together():
                rollouts, steps = with_steps(rollouts, self.model.chat, self.settings.reply, texts)
        on_hosts = {name: self._on_hosts[name] for name in names if name in self._on_hosts}
        wait = start_grading(self.grader, on_hosts, texts, prompts, rollouts, steps, episodes)

        def finish(variables: Variables, key: jax.Array, online: Online = NONE) -> Graded:
            graded = with_failures(wait(), episodes)
            batched = (name for name in names if name not in on_hosts)
            # Correctness first, since the others may ask who was right.
            for name in sorted(batched, key=lambda name: name not in self.correct_channels):
                mine = {b: covers(self.sources, name, row) for b, row in prompts.rows.items()}
                applies = np.array(list(hosts.merge(mine).values()))
                groups = self.groups(f"config.rewards.{name}", graded, variables, key, online)
                found = score_batch(name, self.rewards[name], groups, applies)
                graded = graded.with_outcome(name, *found)
            graded = replace(graded, outcomes={name: graded.outcomes[name] for name in names})
            return with_failures(graded, episodes)

        return finish

    def sample_and_grade(
        self,
        variables: Variables,
        prompts: Prompts,
        key: jax.Array,
        online: Online = NONE,
        **changes: Any,
    ) -> Graded:
        if self.player:
            rollouts, episodes, _ = self.player(
                variables, prompts.tokens, prompts.rows, key, **changes
            )
        else:
            rollouts, episodes = self.sample(variables, prompts.tokens, key, **changes), []
        return self.start_grading(prompts, rollouts, episodes=episodes)(variables, key, online)

    def grade_given(
        self,
        prompts: Prompts,
        texts: Sequence[Sequence[str]],
        key: jax.Array,
        finished: Any = True,
    ) -> Graded:
        """As many texts for each prompt, as if the starting model had written them."""
        encode = self.model.chat.encode_part
        groups = [[Forced((), encode(text, ended=True)) for text in own] for own in texts]
        rollouts = force(prompts.tokens, groups)
        rollouts = rollouts.replace(ends=np.where(finished, rollouts.ends, End.LIMIT.value))
        reads = any(
            "policy" in named(each, JudgeName) or not (is_judged(each) or named(each, ScorerName))
            for each in self.settings.batch_functions.values()
        )
        finish = self.start_grading(prompts, rollouts, texts.__getitem__)
        return finish(self.model.base if reads else {}, key)

    def search(
        self,
        variables: Variables,
        prompts: Prompts,
        key: jax.Array,
        online: Online = NONE,
        **changes: Any,
    ) -> Search:
        """What the strategies of `rlx.evals.search` take. `changes` are the sampler's."""
        writer = self.writer(variables, prompts.tokens, **changes)

        def grade(drafts: Sequence[Draft], only: Sequence[str]) -> Graded:
            own = prompts.take([draft.group for draft in drafts])
            rollouts = writer.rollouts([[draft] for draft in drafts])
            return self.start_grading(own, rollouts, only=only)(variables, key, online)

        rows = list(hosts.merge(prompts.rows).values())
        judging = Judging(
            rows,
            replies=[],
            solutions=[],
            backend=functools.partial(self.judges.backend, variables),
            scorer=functools.partial(self.shelf.scorer, online),
            rng=np.random.default_rng(np.asarray(jax.random.key_data(key))),
            seed=self.settings.seed,
        )
        return Search(
            writer,
            rows,
            self.rewards,
            self.sources,
            self.correct_channels,
            grade,
            key,
            judging=judging,
        )

    def groups(
        self, user: str, graded: Graded, variables: Variables, key: jax.Array, online: Online = NONE
    ) -> batch.Groups:
        """The view of one `user`, which has its own memory and random numbers."""
        # The sampler folds in a prompt's place, which is below this.
        key = jax.random.fold_in(jax.random.fold_in(key, 2**31), zlib.crc32(user.encode()))
        return batch.Groups(
            graded=graded,
            rollouts=with_marks(graded, self.correct_channels),
            reply=self.settings.reply,
            key=key,
            model=functools.partial(self.shelf.reader, variables),
            encoder=self.shelf.encoder,
            scorer=functools.partial(self.shelf.scorer, online),
            sampler=self.sampler,
            memory=self._memories.setdefault(user, {}),
            seed=self.settings.seed,
            backend=functools.partial(self.judges.backend, variables),
            player=self.player,
        )

    def fingerprints(self) -> dict[str, str]:
        pairs = enumerate(self.judges.fingerprints, start=1)
        judges = {f"judge {n} in {key}": fingerprint() for n, (key, fingerprint) in pairs}
        return {"model": self.model.pretrained.fingerprint(), **self.shelf.fingerprints(), **judges}

    def _encode(self, row: Row) -> Encoded:
        self.grader.check(row)
        self.needs.check_row(row)
        if self.player:
            tokens = self.player.encode(row)
            if len(tokens) <= self.settings.prompts.max_tokens:
                return Encoded(tokens)
            return Encoded(tokens, of_tools=len(tokens) - len(self.player.without_tools(row)))
        return Encoded(self.model.chat.encode(row["prompt"], self.settings.reply.start))
