"""From rows to graded samples: the half of RL that evaluation shares."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass, field

from rlx import hosts
from rlx.config import Weighted
from rlx.data.batches import Encoded, PromptReader, Prompts, PromptSettings
from rlx.data.order import Mixture
from rlx.data.rows import Row, Rows
from rlx.errors import InputError, suggest
from rlx.jobs.base import CommonSettings
from rlx.jobs.model import Model
from rlx.rewards import Grader
from rlx.rewards.rollouts import Graded, GradingSettings, start_grading
from rlx.sampling import Sampler, SamplingSettings
from rlx.types import Rollouts


@dataclass(frozen=True)
class ActorSettings(CommonSettings):
    prompts: PromptSettings = field(default_factory=PromptSettings)
    sampling: SamplingSettings = field(default_factory=SamplingSettings)
    rewards: dict[str, Weighted] = field(default_factory=dict)
    reward_sources: dict[str, tuple[str, ...]] = field(default_factory=dict)  # In a mixture.
    correctness: tuple[str, ...] = ()  # The rewards that `accuracy` reads; by default the first.
    grading: GradingSettings = field(default_factory=GradingSettings)

    @property
    def correct_channels(self) -> tuple[str, ...]:
        """The rewards whose full marks count as correct. In a mixture each source has its own."""
        first = next(iter(self.rewards))
        by_source: tuple[str, ...] = (first,)
        if first in self.reward_sources:
            by_source = tuple(name for name in self.rewards if name in self.reward_sources)
        return self.correctness or by_source

    @property
    def longest_sequence(self) -> int:
        return self.prompts.max_tokens + self.sampling.max_tokens

    def check(self) -> None:
        super().check()
        if not any(reward.weight for reward in self.rewards.values()):
            raise InputError("config.rewards needs a reward with a weight other than 0.")
        for name in self.correctness:
            if name not in self.rewards:
                hint = suggest(name, self.rewards)
                raise InputError(f"config.correctness names {name!r}, which is no reward. {hint}")


class Actor:
    """A model's sampler, and the rewards' grader."""

    def __init__(
        self, settings: ActorSettings, cleanup: contextlib.ExitStack, trains: bool = True
    ) -> None:
        self.rewards, self.sources = settings.rewards, settings.reward_sources
        self.correct_channels = settings.correct_channels
        self.model = Model(settings, settings.prompts, settings.longest_sequence, trains)
        blueprint, chat = self.model.blueprint, self.model.chat
        self.reader = PromptReader(self._encode, settings.prompts, blueprint.architecture.vocab)
        with hosts.failing_together():
            grading = (settings.grading.timeout, settings.grading.workers, settings.reward_sources)
            self.grader = cleanup.enter_context(Grader(settings.rewards, *grading))
            compute = settings.compute
            self.sampler = Sampler(blueprint, chat, settings.sampling, compute, self.model.meter)

    def start_grading(self, prompts: Prompts, rollouts: Rollouts) -> Callable[[], Graded]:
        return start_grading(self.grader, self.rewards, self.sampler, prompts, rollouts)

    def grade(self, prompts: Prompts, rollouts: Rollouts) -> Graded:
        return self.start_grading(prompts, rollouts)()

    def check_sources(self, *data_sets: Rows) -> None:
        """Refuses a misspelt source of a mixture, which would turn its reward off."""
        known = {name for rows in data_sets if isinstance(rows, Mixture) for name in rows.members}
        for reward, names in self.sources.items() if known else ():
            for name in set(names) - known:
                raise InputError(
                    f"config.reward_sources.{reward} names {name!r}, which is no source. "
                    + suggest(name, known)
                )

    def _encode(self, row: Row) -> Encoded:
        self.grader.check(row)
        counting = [name for name, reward in self.rewards.items() if reward.weight]
        for what, names in (("reward", counting), ("correctness", self.correct_channels)):
            if all(n in self.sources and row["source"] not in self.sources[n] for n in names):
                raise InputError(
                    f"config.reward_sources leaves the source {row['source']!r} no {what}."
                )
        return Encoded(self.model.chat.encode(row["prompt"]))
