"""Batch rewards: functions of all of a step's groups, which may read models and sample from one.

They run in the main process after the host rewards, and every host calls them with the same batch.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar

import jax
import numpy as np
from jaxtyping import Float, Int

from rlx import hosts
from rlx.data.chat import Chat
from rlx.data.forced import Forced, force
from rlx.data.replies import ReplySettings
from rlx.data.rows import Row
from rlx.data.turns import Turn
from rlx.errors import InputError
from rlx.judges.cases import Backend, Judging
from rlx.models.reading import Prediction, Reader, hidden_state
from rlx.rewards.protocol import Sample, stepwise
from rlx.rewards.rollouts import Graded
from rlx.sampling import Sampler
from rlx.sampling.prefixes import Writer, drafts_of
from rlx.types import Level, Rollouts
from rlx.verdicts import Features, Verdict

if TYPE_CHECKING:
    from rlx.models.encoder import Encoder

__all__ = ["Groups", "Prediction", "batch_reward", "hidden_state", "judged_reward"]

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


class TrainedScorer(Protocol):
    """A scorer with its weights. It gives NumPy arrays, with NaN for what is too long for it."""

    def __call__(self, rows: Sequence[Row], completions: Sequence[Sequence[str]]) -> Verdict: ...

    def steps(self, rows: Sequence[Row], solutions: Sequence[Sequence[str]]) -> list[Verdict]: ...

    def rescore(self, features: Features) -> Float[np.ndarray, "B G"]: ...

    def log_ratios(self, rollouts: Rollouts, chat: Chat) -> Float[np.ndarray, "B G T"]: ...


def batch_reward(
    level: Level | Literal["step"] = "sample", verifies: bool = True, one_turn: bool = False
) -> Callable[[F], F]:
    """Marks a function `(groups, **options)` that returns an array, with NaN for no score.

    Its shape is [B, G], or by `level`, [B, G, T] for tokens or [B, G, S] for items padded with NaN.
    For each `step` it gives lists instead: `[b][g]` has a score for every step, or is None.
    Unless it `verifies`, 1 is not full marks, and so it is not taken for correctness.
    One that takes a sample for `one_turn` is refused with episodes.
    """

    def declare(reward: F) -> F:
        vars(reward).update(is_batch=True, level=level, verifies=verifies, one_turn=one_turn)
        return stepwise(reward) if level == "step" else reward

    return declare


def judged_reward(level: Level | Literal["step"] = "sample") -> Callable[[F], F]:
    """Marks a batch reward `(judging, **options)`. It sees only text, and so needs no policy."""

    def declare(reward: F) -> F:
        vars(reward)["is_judged"] = True
        return batch_reward(level, verifies=False)(reward)

    return declare


@dataclasses.dataclass(frozen=True)
class Groups:
    """What a batch reward sees."""

    graded: Graded  # With the rewards that came before it.
    rollouts: Rollouts  # With their marks.
    reply: ReplySettings
    key: jax.Array
    model: Callable[[str], Reader]
    encoder: Callable[[str], "Encoder"]
    scorer: Callable[[str], TrainedScorer]
    sampler: Sampler
    memory: dict[str, Any]  # Outlives the batch.
    seed: int = 0  # Of the run.
    backend: Callable[[str], Backend] | None = None
    player: Any = None  # The `envs.player.Player`, if the samples are episodes.

    @property
    def chat(self) -> Chat:
        return self.sampler.chat

    @functools.cached_property
    def samples(self) -> list[list[Sample]]:
        return list(hosts.merge(self.graded.samples).values())

    @property
    def rows(self) -> list[Row]:
        return [dict(group[0].row) for group in self.samples]

    @property
    def replies(self) -> list[list[str]]:
        """Each sample's text, with any start that it was given. Of an episode, all its turns."""
        if self.player:
            return [list(map("".join, group)) for group in self.solutions]
        return [[self.reply.start + each.completion for each in group] for group in self.samples]

    @property
    def solutions(self) -> list[list[list[str]]]:
        """The same, in steps."""
        cuts = ([sample.steps for sample in group] for group in self.samples)
        return [[[self.reply.start + first, *rest] for first, *rest in group] for group in cuts]

    @property
    def turns(self) -> list[list[Sequence[Turn]]]:
        if not self.player:
            raise InputError("it reads turns, which only episodes have: see config.episodes.")
        return [[sample.turns for sample in group] for group in self.samples]

    def play(self, model: str = "policy", **options: Any) -> Any:
        """Further episodes on the same rows. `options` are those of a `Player`'s call."""
        rows = {b: dict(group[0].row) for b, group in self.graded.samples.items()}
        return self.player(self.model(model).variables, self.prompts, rows, self.key, **options)

    @functools.cached_property
    def judging(self) -> Judging:
        """The batch as judges see it."""
        assert self.backend
        mine = ((b, g, x) for b, group in self.graded.samples.items() for g, x in enumerate(group))
        lives = {(b, g): x.live.environment for b, g, x in mine} if self.player else None
        return Judging(
            rows=self.rows,
            replies=self.replies,
            solutions=self.solutions,
            backend=self.backend,
            scorer=self.scorer,
            rng=self.rng(),
            seed=self.seed,
            memory=self.memory.setdefault("judges", {}),
            environments=lives,
        )

    def verdict(self, scorer: str) -> Verdict:
        """What a reward model says of the samples. One that is too long for it gets NaN."""
        return self.scorer(scorer)(self.rows, self.replies)

    def step_verdicts(self, scorer: str) -> list[list[Verdict]]:
        """What a process reward model says of each sample. Its arrays begin with the steps."""
        rows = [row for row, group in zip(self.rows, self.samples, strict=True) for _ in group]
        solutions = [steps for group in self.solutions for steps in group]
        verdicts = iter(self.scorer(scorer).steps(rows, solutions))
        return [[next(verdicts) for _ in group] for group in self.samples]

    @property
    def steps(self) -> Int[np.ndarray, "B G T"]:
        """The step that each token is in."""
        return np.asarray(self.rollouts.steps)

    @functools.cached_property
    def prompts(self) -> list[list[int]]:
        pairs = zip(self.rollouts.prompts.tolist(), self.rollouts.prompt_lengths, strict=True)
        return [prompt[:length] for prompt, length in pairs]

    @functools.cached_property
    def tokens(self) -> list[list[list[int]]]:
        """Of each sample, without padding."""
        return self.rollouts.unpadded(self.rollouts.tokens)

    def rng(self) -> np.random.Generator:
        """Seeded by the run's seed, the step and the reward."""
        return np.random.default_rng(np.asarray(jax.random.key_data(self.key)))

    def lasting_rng(self) -> np.random.Generator:
        """Seeded by the run's seed alone, for what `once` makes: a resumed run draws the same."""
        return np.random.default_rng(self.seed)

    def once(self, name: str, make: Callable[[], T]) -> T:
        """What `make` gave this reward the first time. A resumed run calls it again."""
        if name not in self.memory:
            self.memory[name] = make()
        return self.memory[name]

    def force(self, groups: Sequence[Sequence[Forced]]) -> Rollouts:
        """Other text after the same prompts, for a model to read."""
        return force(self.prompts, groups)

    def writer(self) -> Writer:
        """The policy, to go on from any prefix."""
        if self.player:
            raise InputError("it continues samples, which episodes cannot do: see `play`.")
        return Writer(self.sampler, self.model("policy").variables, self.prompts, self.reply)

    def continue_from(self, kept: Int[np.ndarray, "B G"], count: int) -> list[list[list[str]]]:
        """For each sample, `count` whole replies that begin with its first `kept` tokens.

        Like any reply, they end at the token limit.
        """
        writer, kept = self.writer(), np.minimum(kept, np.asarray(self.rollouts.lengths) - 1)
        drafts = (draft for group in drafts_of(self.rollouts) for draft in group)
        starts = [draft.first(n) for draft, n in zip(drafts, kept.ravel().tolist(), strict=True)]
        more = iter(writer.extend(starts, self.key, count))
        return [[list(map(writer.text, next(more))) for _ in group] for group in kept]
