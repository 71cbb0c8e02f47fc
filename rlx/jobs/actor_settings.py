"""The keys of sampling and grading, and which of them go together."""

from dataclasses import dataclass, field

from pydantic import PositiveInt

from rlx.config import Component, Weighted
from rlx.config.components import parameters
from rlx.data.batches import PromptSettings
from rlx.data.replies import ReplySettings
from rlx.envs.player import EpisodeSettings
from rlx.errors import InputError, suggest
from rlx.jobs.base import CommonSettings
from rlx.jobs.judges import check_judges
from rlx.rewards.protocol import is_batch, reads_steps
from rlx.rewards.rollouts import GradingSettings
from rlx.sampling import SamplingSettings
from rlx.sampling.trees import TreeSettings


@dataclass(frozen=True)
class GuideSettings:
    """Another model, with the policy's tokenizer, writes the last of each group's samples."""

    model: str | None = None
    samples: PositiveInt = 1
    offline: bool = False  # The starting model writes the rest, as if all were sampled in advance.


@dataclass(frozen=True)
class ActorSettings(CommonSettings):
    prompts: PromptSettings = field(default_factory=PromptSettings)
    sampling: SamplingSettings = field(default_factory=SamplingSettings)
    decoding: Component | None = None  # Takes the sampler's place, as beam search does.
    guide: GuideSettings = field(default_factory=GuideSettings)
    tree: TreeSettings = field(default_factory=TreeSettings)
    episodes: EpisodeSettings = field(default_factory=EpisodeSettings)
    reply: ReplySettings = field(default_factory=ReplySettings)
    rewards: dict[str, Weighted] = field(default_factory=dict)
    reward_sources: dict[str, tuple[str, ...]] = field(default_factory=dict)  # In a mixture.
    correctness: tuple[str, ...] = ()  # What `accuracy` reads; by default the first verifier.
    grading: GradingSettings = field(default_factory=GradingSettings)

    @property
    def correct_channels(self) -> tuple[str, ...]:
        """The rewards whose full marks count as correct. In a mixture each source has its own."""
        verifiers = [n for n, r in self.rewards.items() if getattr(r.fn, "verifies", True)]
        if verifiers and verifiers[0] in self.reward_sources:
            return self.correctness or tuple(n for n in verifiers if n in self.reward_sources)
        return self.correctness or tuple(verifiers[:1])

    @property
    def longest_sequence(self) -> int:
        return self.prompts.max_tokens + self.sampling.max_tokens

    @property
    def batch_functions(self) -> dict[str, Component]:
        """All that takes `Groups`, by its key."""
        return {f"config.rewards.{n}": r for n, r in self.rewards.items() if is_batch(r)}

    @property
    def model_users(self) -> dict[str, Component]:
        """All that may name a model, by its key."""
        return self.batch_functions

    @property
    def reads_steps(self) -> bool:
        readers = (self.batch_functions, self.episodes.environment)
        return any(readers) or any(map(reads_steps, self.rewards.values()))

    def refuse_episodes(self, **reasons: object) -> None:
        """If there are any, for the first reason that holds."""
        for name in (name for name in reasons if reasons[name] and self.episodes.environment):
            raise InputError(f"Episodes of several turns do not go with {name}.")

    def check(self) -> None:
        super().check()
        self.episodes.check()
        own = {
            "decoding": self.decoding,
            "guide": self.guide.model,
            "tree.tokens": self.tree.tokens,
        }
        own |= {"reply.start": self.reply.start, "reply.splitter": self.reply.splitter}
        self.refuse_episodes(**{f"config.{key}": value for key, value in own.items()})
        batched = self.batch_functions.items()
        self.refuse_episodes(**{key: getattr(f.fn, "one_turn", False) for key, f in batched})
        for name, reward in self.rewards.items() if not self.episodes.environment else ():
            if (turns := parameters(reward.fn).get("turns")) and turns.default is turns.empty:
                raise InputError(
                    f"config.rewards.{name} takes `turns`: set config.episodes.environment."
                )
        if self.tree.branches and (self.decoding or self.guide.model):
            raise InputError("config.tree goes with neither config.decoding nor config.guide.")
        if self.tree.branches and self.tree.leaves != self.sampling.group_size:
            raise InputError(
                f"config.tree.branches={list(self.tree.branches)} gives {self.tree.leaves} leaves, "
                f"so config.sampling.group_size must be that, not {self.sampling.group_size}."
            )
        if self.guide.model and (self.decoding or self.guide.samples >= self.sampling.group_size):
            raise InputError(
                "config.guide needs the plain sampler, and fewer samples than "
                f"config.sampling.group_size={self.sampling.group_size}."
            )
        if self.guide.offline and not self.guide.model:
            raise InputError("config.guide.offline needs a config.guide.model.")
        if not any(reward.weight for reward in self.rewards.values()):
            raise InputError("config.rewards needs a reward with a weight other than 0.")
        for key in ("correctness", "reward_sources"):
            for name in set(getattr(self, key)) - set(self.rewards):
                hint = suggest(name, self.rewards)
                raise InputError(f"config.{key} names {name!r}, which is no reward. {hint}")
        for key, member in self.batch_functions.items():
            member.check_call(key, "groups")
        check_judges(self.model_users)
        if self.decoding:
            self.decoding.check_call("config.decoding", "chat", "sampling")
