"""A labelling job that decodes greedily, and tries the second likeliest token where a step starts.

`config.reply` says where that is. A step's label is the share of correct replies that have it.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from pydantic import PositiveInt

from rlx import InputError
from rlx.data import Row, solutions
from rlx.data.batches import Prompts
from rlx.data.forced import Forced, force
from rlx.evals.policy import marks
from rlx.jobs import base
from rlx.jobs.labelling import Labelling, LabellingSettings
from rlx.models.reading import Prediction, Reader, logprob
from rlx.models.scoring import is_target
from rlx.rewards.rollouts import Graded
from rlx.sampling import Draft, Writer
from rlx.sampling.prefixes import drafts_of


@dataclasses.dataclass
class Leaf:
    draft: Draft
    forks: list[int]  # The places of the tokens at which its path has forked, in order.
    inherited: int = 0  # The tokens that an earlier leaf paid for.


def runner_up(prediction: Prediction) -> Float[Array, "R C 2"]:
    """The likeliest token but the given one, and its log-prob."""
    logits = prediction.logits
    other = jnp.where(is_target(logits, prediction.tokens), -jnp.inf, logits).argmax(-1)
    return jnp.stack([other, logprob(prediction._replace(tokens=other))], -1)


def step_starts(writer: Writer, draft: Draft) -> list[int]:
    """The first token counts unless a splitter decides, which says so by an empty first step."""
    starts, reply = [0, *writer.step_ends(draft)[:-1]], writer.reply
    if not reply.splitter:
        return starts
    pieces = writer.sampler.chat.pieces(draft.tokens)
    known = {"text": writer.text(draft), "tokens": pieces, "entropy": draft.entropy}
    steps = reply.splitter(**{name: known[name] for name in reply.splitter_reads})
    return starts[1:] if steps and steps[0] else starts


def grow(
    writer: Writer, reader: Reader, trunks: Sequence[Draft], most: int, key: jax.Array
) -> list[list[Leaf]]:
    """Up to `most` leaves from each trunk. In a round each forks once, the earliest fork first."""

    def next_forks(tree: Sequence[Leaf]) -> list[tuple[int, Leaf]]:
        found = []
        for leaf in tree:
            last = max(leaf.forks, default=-1)
            found += [(n, leaf) for n in step_starts(writer, leaf.draft) if n > last][:1]
        return sorted(found, key=lambda fork: fork[0])[: most - len(tree)]

    trees = [[Leaf(trunk, [])] for trunk in trunks]
    while forks := [fork for tree in trees if len(tree) < most for fork in next_forks(tree)]:
        prompts = [writer.prompts[leaf.draft.group] for _, leaf in forks]
        asked = [[Forced(leaf.draft.tokens[:n], leaf.draft.tokens[n : n + 1])] for n, leaf in forks]
        rollouts = force(prompts, asked, writer.max_tokens)
        others, turned = reader.read(rollouts, runner_up)[rollouts.mask].tolist(), []
        for (n, leaf), (token, chance) in zip(forks, others, strict=True):
            kept, entropy = leaf.draft.first(n), leaf.draft.entropy[: n + 1]
            tokens, logprobs = (*kept.tokens, int(token)), (*kept.logprobs, chance)
            turned.append(Draft(kept.group, tokens, logprobs, entropy))
        for (n, leaf), (draft,) in zip(forks, writer.extend(turned, key), strict=True):
            leaf.forks.append(n)
            trees[draft.group].append(Leaf(draft, [*leaf.forks], n))
    return trees


def step_ends(leaf: Leaf) -> list[int]:
    return [*filter(None, leaf.forks), len(leaf.draft.tokens)]


def back_up(tree: Sequence[Leaf], outcomes: Float[np.ndarray, " L"]) -> list[list[tuple[int, int]]]:
    """For each step of each leaf: how many leaves below it are correct, and how many are scored."""

    def count(prefix: tuple[int, ...]) -> tuple[int, int]:
        below = outcomes[[leaf.draft.tokens[: len(prefix)] == prefix for leaf in tree]]
        return int((below >= 1).sum()), int((~np.isnan(below)).sum())

    return [[count(leaf.draft.tokens[:end]) for end in step_ends(leaf)] for leaf in tree]


@dataclasses.dataclass(frozen=True)
class ForkingSettings(LabellingSettings):
    job: str = "rlx.experiments.process._forking:Forking"
    sample: bool = True
    column: str = "labels"
    leaves: PositiveInt = 8  # For each prompt, at most.

    def check(self) -> None:
        super().check()
        if not self.correct_channels:
            raise InputError("Step labels need a verifier among config.rewards.")
        is_greedy = self.sampling.temperature == 0 and self.sampling.group_size == 1
        if not self.sample or not is_greedy or self.decoding:
            raise InputError(
                "Forks grow from one greedy reply: they need config.sample, no config.decoding, "
                "and in config.sampling, temperature=0 and group_size=1."
            )


class Forking(Labelling):
    """Writes a row for each leaf. Its `cost` is the tokens that were decoded for it alone."""

    Settings: ClassVar[type[base.Settings]] = ForkingSettings
    settings: ForkingSettings

    def label(
        self, prompts: Prompts, graded: Graded, key: jax.Array
    ) -> tuple[dict[int, list[Row]], base.Report]:
        settings, model, channels = self.settings, self.model, self.settings.correct_channels
        writer = self.actor.writer(model.base, prompts.tokens)
        reader = Reader(model.blueprint, settings.compute, model.base, meter=model.meter)
        trunks = [trunk for (trunk,) in drafts_of(graded.rollouts)]
        trees = grow(writer, reader, trunks, settings.leaves, key)
        leaves = [leaf for tree in trees for leaf in tree]
        for leaf in leaves:  # Every step is labelled, also those that had no leaves left to fork.
            leaf.forks = sorted({*leaf.forks, *step_starts(writer, leaf.draft)})
        own = prompts.take([leaf.draft.group for leaf in leaves])
        rollouts = writer.rollouts([[leaf.draft] for leaf in leaves])
        graded = self.actor.start_grading(own, rollouts, only=channels)(model.base, key)
        outcomes = np.split(marks(graded, channels)[:, 0], np.cumsum([*map(len, trees)])[:-1])

        def row(b: int, leaf: Leaf, counts: Sequence[tuple[int, int]]) -> Row:
            text, (successes, trials) = writer.text(leaf.draft), zip(*counts, strict=True)
            cuts = [len(writer.text(leaf.draft.first(end))) for end in step_ends(leaf)]
            first, *rest = (text[start:end] for start, end in itertools.pairwise([0, *cuts]))
            return solutions.unlabelled(prompts.rows[b]) | {
                "steps": [settings.reply.start + first, *rest],
                settings.column: [k / n if n else None for k, n in counts],
                "successes": list(successes),
                "trials": list(trials),
                solutions.OUTCOME: bool(successes[-1]) if trials[-1] else None,
                "finished": not leaf.draft.is_cut_off,
                "cost": len(leaf.draft.tokens) - leaf.inherited,
            }

        rows = {
            b: [
                row(b, *each) for each in zip(trees[b], back_up(trees[b], outcomes[b]), strict=True)
            ]
            for b in prompts.rows
        }
        cost = sum(len(leaf.draft.tokens) - leaf.inherited for leaf in leaves)
        faults = graded.faults(settings.grading.max_unscored)
        return rows, base.Report({}, (), {"decoded_tokens": cost}, faults)
