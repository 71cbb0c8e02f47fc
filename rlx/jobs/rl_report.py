"""What an RL step tells the loop: metrics, counts, faults and sample groups."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rlx import losses
from rlx.credit.trees import in_every_leaf
from rlx.data.chat import Chat
from rlx.evals.signals import minor_shares
from rlx.jobs import descent
from rlx.jobs.base import Report
from rlx.jobs.collect import Collected
from rlx.jobs.model import Model
from rlx.jobs.rl_settings import RLSettings
from rlx.losses.terms import active, traits
from rlx.types import weighted_sum

_LOGGED_GROUPS = 4


def describe(
    settings: RLSettings,
    model: Model,
    groups: Collected,
    batch: losses.Batch,
    updates: Mapping[str, Sequence[Mapping[str, float]]],
) -> Report:
    """`updates` are by what was trained, where the policy has no name."""
    sampled, rollouts = groups.sampled, batch.rollouts
    metrics = {**sampled.metrics(), "loss": 0.0}
    faults = sampled.faults(settings.grading.max_unscored)
    counts = {**sampled.counts(), "dropped_prompts": groups.dropped, "skipped_updates": 0}
    for whose, own in updates.items():
        if own:
            prefix = f"{whose}/" if whose else ""
            means, skipped, fault = descent.summarize(own)
            metrics |= {prefix + name: value for name, value in means.items()}
            counts["skipped_updates"] += skipped
            if fault:
                faults[f"{prefix}update"] = f"for the {whose}, {fault}" if prefix else fault

    if "update" in faults and not all(
        np.isfinite(c.filled()).all() for c in batch.advantages.values()
    ):
        faults["update"] += f". {_blame_credit(settings)}"

    reads_advantage = any(traits(term).reads_advantage for term in active(settings.loss).values())
    if reads_advantage or not settings.teachers:
        metrics["dead_groups"] = float(1 - np.asarray(batch.has_advantage).any(axis=1).mean())
        metrics |= _minor_shares(groups, batch)
    metrics["grader_failed"] = counts["grader_failures"] / sampled.rollouts.lengths.size
    if rollouts.old_logprobs is not None and rollouts.reference_logprobs is not None:
        # The mean is a KL only for the policy that drew the samples.
        drawn_by = rollouts.logprobs if settings.sample_ahead else rollouts.old_logprobs
        whole = groups.rollouts.mask
        log_ratios = np.where(whole, drawn_by - rollouts.reference_logprobs, 0)
        metrics["reference_kl"] = float(log_ratios.sum()) / max(int(whole.any(-1).sum()), 1)
    tokens = int(sampled.rollouts.drawn.sum())
    counts |= {"groups": len(sampled.rollouts.lengths), "sampled_tokens": tokens}
    if settings.group_filter:
        counts["missing_groups"] = int((~groups.accepted).sum())
    metrics |= model.meter.read(tokens)

    concerns = {}
    if not groups.accepted.all():
        concerns["short"] = f"config.max_refills={settings.max_refills} did not fill the batch"
    if reads_advantage and metrics["dead_groups"] == 1:
        concerns["idle"] = f"no sample had an advantage to learn from{_example(groups)}"
    if _has_tools(settings) and not counts.get("tool_calls"):
        shown = "".join(
            model.chat.pieces(rollouts.prompts[0, : rollouts.prompt_lengths[0]].tolist())
        )
        concerns["tools"] = f"no tool was called. The model saw prompts such as {shown!r}"
    step, every = int(batch.step), settings.samples_every
    is_due = every and (step == 1 or step % every == 0)
    samples = _samples(model.chat, groups, batch) if is_due else ()
    return Report(metrics, samples, counts, faults, concerns)


def with_queue(report: Report, more: Report, counts: Mapping[str, int]) -> Report:
    """`more` is of the update on queued prompts. Its times are those of the whole step."""
    own = {n if n.startswith("time/") else f"queue/{n}": x for n, x in more.metrics.items()}
    summed = collections.Counter(report.counts)
    summed.update({**more.counts, **counts})
    faults = {f"queue/{kind}": f"on queued prompts, {text}" for kind, text in more.faults.items()}
    return dataclasses.replace(
        report, metrics={**report.metrics, **own}, counts=summed, faults={**report.faults, **faults}
    )


def _blame_credit(settings: RLSettings) -> str:
    own = [n for n, m in settings.credit.items() if not m.fn.__module__.startswith("rlx.credit.")]
    return (
        f"The advantages were not finite: see {' and '.join(own or settings.credit)} in "
        "config.credit, where a group's deviation may be 0"
    )


def _has_tools(settings: RLSettings) -> bool:
    environment = settings.episodes.environment
    return bool(environment and environment.options.get("tools"))


def _example(groups: Collected) -> str:
    """With `repr`, which shows a number that is really text."""
    for first, *_ in groups.sampled.samples.values():
        columns = ", ".join(f"{name}={value!r:.60}" for name, value in first.row.items())
        return (
            f". Check the rewards on one: completion={first.completion!r:.200}, and in the file "
            f"{columns:.400}"
        )
    return ""


def _minor_shares(groups: Collected, batch: losses.Batch) -> dict[str, float]:
    """Only where correctness is paid, and something else is too."""
    paid = {name: outcome for name, outcome in groups.batch.outcomes.items() if outcome.weight}
    majors = {name: paid[name].weight for name in groups.correct_channels if name in paid}
    if not 0 < len(majors) < len(paid):
        return {}
    mask = np.asarray(batch.rollouts.mask)
    parts = (
        c.weight * np.atleast_3d(c.values) * c.valid[..., None] for c in batch.advantages.values()
    )  # type: ignore[operator]
    advantages = np.where(mask, sum(parts), 0).sum(-1) / np.maximum(mask.sum(-1), 1)
    channels = {name: np.where(o.applies, o.weight * o.values, 0) for name, o in paid.items()}
    shares = minor_shares(channels, advantages, np.asarray(groups.rollouts.correct), majors)
    return {f"minor_share/{name}": share for name, share in shares.items()}


def _samples(chat: Chat, groups: Collected, batch: losses.Batch) -> list[dict[str, Any]]:
    """The first groups, with the advantage of each token."""
    rollouts, first = groups.batch.rollouts, slice(_LOGGED_GROUPS)
    per_node = weighted_sum(batch.advantages).per_token(batch.rollouts)
    per_token = np.asarray(in_every_leaf(per_node, rollouts))

    records = groups.batch.records(
        _LOGGED_GROUPS,
        advantage=(per_token.sum(-1) / rollouts.mask.sum(-1)).tolist(),
        tokens=[
            list(map(chat.pieces, group)) for group in rollouts.unpadded(rollouts.tokens[first])
        ],
        token_advantages=rollouts.unpadded(per_token[first]),
    )
    for n, record in enumerate(records if rollouts.contexts is not None else ()):
        at = divmod(n, rollouts.mask.shape[1])
        written = np.asarray(rollouts.mask[at])
        turns = np.asarray(rollouts.steps)[at][written]
        means = np.bincount(turns, per_token[at][written]) / np.bincount(turns)
        record["step_scores"] = {"advantage": means.tolist(), **record["step_scores"]}
    return records
