"""Applying rewards to rollouts. Each host grades its share, and all call the batch rewards."""

import collections
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float

from rlx import hosts
from rlx.config import Component
from rlx.data.batches import Prompts
from rlx.data.chat import Chat
from rlx.data.replies import ReplySettings
from rlx.data.rows import Row
from rlx.errors import InputError, RunError
from rlx.rewards.batch import Groups
from rlx.rewards.grader import Grader, Grades
from rlx.rewards.protocol import Sample, check_step_count, is_judged, is_stepwise, level_of
from rlx.rewards.rollouts import Graded, Outcome, widened
from rlx.types import Rollouts


def with_steps(
    rollouts: Rollouts, chat: Chat, reply: ReplySettings, texts: Callable[[int], Sequence[str]]
) -> tuple[Rollouts, list[list[list[str]]]]:
    """The rollouts with each token's step, and the texts of each sample's steps."""
    ids, cuts = np.zeros(rollouts.tokens.shape, np.int32), []
    drawn = zip(*map(rollouts.unpadded, (rollouts.tokens, rollouts.entropy)), strict=True)
    for b, (tokens, entropy) in enumerate(drawn):
        each = zip(texts(b), map(chat.pieces, tokens), entropy, strict=True)
        cuts.append([reply.cut(*sample) for sample in each])
        for g, steps in enumerate(cuts[-1]):
            ids[b, g, : len(steps.ids)] = steps.ids
    return rollouts.replace(steps=ids), [[steps.texts for steps in group] for group in cuts]


def start_grading(
    grader: Grader,
    rewards: Mapping[str, Component],
    texts: Callable[[int], Sequence[str]],
    prompts: Prompts,
    rollouts: Rollouts,
    steps: Sequence[Sequence[Sequence[str]]] = (),
    episodes: Sequence[Sequence[Any]] = (),
) -> Callable[[], Graded]:
    """Returns at once. All hosts must call the result together, and it waits for the rewards."""
    finished, lengths = rollouts.finished.tolist(), rollouts.written.tolist()

    def sample(b: int, g: int, row: Row, text: str) -> Sample:
        return Sample(
            row=row,
            completion=text,
            finished=finished[b][g],
            length=lengths[b][g],
            cut=steps[b][g] if steps else (),
            turns=episodes[b][g].turns if episodes else (),
            live=episodes[b][g].live if episodes else None,
        )

    samples = {
        b: [sample(b, g, row, text) for g, text in enumerate(texts(b))]
        for b, row in prompts.rows.items()
    }
    wait = grader.start([sample for group in samples.values() for sample in group], rewards)

    def finish() -> Graded:
        with hosts.failing_together():
            grades = wait()
        outcomes = _gather(rewards, list(samples), grades, rollouts.lengths.shape)
        return Graded(rollouts, outcomes, samples, prompts.places)

    return finish


def _gather(
    rewards: Mapping[str, Component],
    groups: list[int],
    grades: Mapping[str, Grades],
    shape: tuple[int, ...],
) -> dict[str, Outcome]:
    """Every host's grades of its own `groups`, in the order of the batch."""
    places, shares = zip(*hosts.gather((groups, grades)), strict=True)
    order = np.argsort(np.concatenate(places))

    def assemble(name: str, field: str, dtype: Any) -> np.ndarray:
        flat = np.concatenate([np.array(getattr(share[name], field), dtype) for share in shares])
        return flat.reshape(shape)[order]

    def items(name: str) -> np.ndarray:
        lists = [np.array(each, np.float32) for share in shares for each in share[name].items]
        width = max(map(len, lists))
        return np.stack([widened(each, width) for each in lists]).reshape(*shape, width)[order]

    return {
        name: Outcome(
            values=assemble(name, "values", np.float32),
            applies=assemble(name, "applies", bool),
            failed=assemble(name, "failed", bool),
            weight=1.0 if reward.weight is None else reward.weight,
            errors=assemble(name, "errors", object),
            level=level_of(reward),
            parts=items(name) if level_of(reward) == "item" else None,
            stepwise=is_stepwise(reward),
        )
        for name, reward in rewards.items()
    }


def score_batch(
    name: str, reward: Component, groups: Groups, applies: Bool[np.ndarray, " B"]
) -> tuple[Outcome, collections.Counter[str]]:
    """What `reward` says of the groups to which it applies, and what its judges have spent."""
    level, mask = level_of(reward), np.asarray(groups.rollouts.mask)
    chosen = np.flatnonzero(applies).tolist()
    shape = (len(chosen), *(mask.shape[1:] if level == "token" else mask.shape[1:2]))
    found = np.zeros((*shape, 0) if level == "item" else shape, np.float32)
    errors, notes = np.full((2, *mask.shape[:2]), None)
    spent = collections.Counter[str]()
    if chosen:
        rollouts = jax.tree.map(lambda x: x[chosen], groups.rollouts)
        part = dataclasses.replace(groups, graded=groups.graded.take(chosen), rollouts=rollouts)
        try:
            given = reward(part.judging if is_judged(reward) else part)
        except InputError as error:
            raise InputError(f"Reward {name!r}: {error}") from None
        found = _padded(name, given, part) if is_stepwise(reward) else np.asarray(given, np.float32)
        if judging := vars(part).get("judging"):
            spent = judging.counts
            for table, texts in ((errors, judging.failures), (notes, judging.notes)):
                for (b, g), text in texts.items():
                    table[chosen[b], g : g + 1] = text  # A rival from a column is no sample.
    if found.shape[: len(shape)] != shape or found.ndim != (2 if level == "sample" else 3):
        raise RunError(
            f"Reward {name!r} is declared to give a value for each {level} of a batch of "
            f"{[len(chosen), *mask.shape[1:]]} tokens, but gave the shape {list(found.shape)}."
        )
    whole = np.full((len(mask), *found.shape[1:]), np.nan, np.float32)
    whole[chosen] = np.where(np.isfinite(found), found, np.nan)
    if level == "token":
        whole = np.where(mask, whole, np.float32(0))
    values = whole if level == "sample" else whole.sum(-1)
    if level == "item":
        with np.errstate(invalid="ignore"):  # Without any item, it has no score.
            values = np.nansum(whole, -1) / (~np.isnan(whole)).sum(-1, dtype=np.float32)
    covered = np.broadcast_to(applies[:, None], values.shape)
    failed = np.isnan(values) & errors.astype(bool)
    outcome = Outcome(
        values=np.where(covered, values, np.nan),
        applies=covered,
        failed=failed,
        weight=1.0 if reward.weight is None else reward.weight,
        errors=np.where(failed, errors, np.array(None)),
        level=level,
        parts=None if level == "sample" else whole,
        stepwise=is_stepwise(reward),
        notes=notes,
    )
    return outcome, spent


def _padded(name: str, scores: Any, groups: Groups) -> Float[np.ndarray, "B G S"]:
    steps = [[sample.steps for sample in group] for group in groups.samples]
    found = np.full((*groups.rollouts.lengths.shape, groups.steps.max() + 1), np.nan, np.float32)
    try:
        for b, pair in enumerate(zip(scores, steps, strict=True)):
            for g, (own, texts) in enumerate(zip(*pair, strict=True)):
                if own is not None:
                    check_step_count(name, own, texts)
                    found[b, g, : len(own)] = np.asarray(own, np.float32)
    except (TypeError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise RunError(
            f"Reward {name!r} should give a list of step scores for each of "
            f"{list(found.shape[:2])} samples: {error}."
        ) from None
    return found
