"""`rlx audit`: the rows, the samples and the advantages that the checks are given."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from rlx import credit, rewards
from rlx.config import Component, as_config, override, parse, weighted
from rlx.data import labels
from rlx.data.prompts import PROMPT_COLUMNS, with_prompt
from rlx.data.rows import Record, Row
from rlx.errors import InputError, suggest
from rlx.evals import benchmarks
from rlx.evals.audit import findings, on_probes, on_samples
from rlx.evals.audit.cases import make_cases
from rlx.evals.audit.findings import Check
from rlx.evals.signals import Table
from rlx.jobs.actor import Actor
from rlx.jobs.actor_settings import ActorSettings
from rlx.jobs.base import Purpose, key_for
from rlx.rewards import Sample
from rlx.run import runtime
from rlx.run.rating.names import Reward, name_of
from rlx.run.rating.opening import open_rater, run_config
from rlx.run.rating.rater import Rated, Rater
from rlx.run.rating.rows import Source, at_most, blaming, read_records
from rlx.types import Channel, End, Rollouts, weighted_sum

logger = logging.getLogger("rlx")

CHECKS = (*on_probes.NAMES, *on_samples.NAMES)
_GRPO = {"combine": Component(credit.combine), "standardize": Component(credit.standardize)}
_OF_THE_POLICY = ("sampling.", "seed")


def audit(
    reward: Reward,
    data: Source | None = None,
    *,
    policy: str | os.PathLike[str] | None = None,
    options: Mapping[str, Any] | None = None,
    columns: Mapping[str, str] | None = None,
    template: str | None = None,
    limit: int | None = 64,
    skip: Collection[str] = (),
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Shows how a reward can be gamed, as `rlx audit` does.

    Args:
        reward: As for `rlx.score`, or the folder of a run that has rewards.
        data: A file, or a list of rows. By default the held-out rows of the reward's config.
        policy: A model to sample groups from. Without one, the rows' own `completions` serve.
        options: The reward's options.
        columns: Further names for columns, as new name -> the data's name.
        template: The prompt, with `{column}` fields.
        limit: Uses so many rows. None uses all.
        skip: The names of checks to leave out.
        overrides: Values for dotted config keys, as in `{"sampling.group_size": 4}`.

    Returns:
        `findings`, the names of the checks that found a flaw; `checks`, with each one's verdict,
        figures, example and remedy; and `text`, all that as the command prints it.
    """
    runtime.prepare()
    reward, policy = name_of(reward), None if policy is None else os.fspath(policy)
    for name in set(skip) - set(CHECKS):
        raise InputError(f"There is no check {name!r}. {suggest(name, CHECKS)}")
    overrides, wanted = overrides or {}, [name for name in CHECKS if name not in skip]
    for key in (key for key in overrides if key.startswith(_OF_THE_POLICY) and not policy):
        raise InputError(f"{key} is for sampling, which needs --policy.")
    with contextlib.ExitStack() as cleanup:
        rater = open_rater(reward, cleanup, options, overrides)
        rater.compare_with_first(2)  # The good reply and a wrong one.
        records = _records(reward, rater.config, data, limit, columns, template)
        actor = _open_policy(policy, rater.config, overrides, cleanup) if policy else None
        if actor:
            rater.count_tokens = lambda text: len(actor.model.chat.encode_part(text, ended=True))
        for place, row in records:
            with blaming(place):
                rater.check(row, ["A reply."])

        def rate(rows: Sequence[Row], texts: Sequence[Sequence[str]]) -> Table:
            return rater(rows, texts).total

        groups = _sample(actor, records) if actor else _given_groups(rater, records)
        cases, source = make_cases(records, rate)
        if rater.is_learned and not source:
            raise InputError(
                "A model's scores mean something only beside a good reply. Give rows with `chosen` "
                "and `rejected`, or name a column as in --column completion=NAME."
            )
        if not source:
            logger.warning("No good reply is known, so this cannot show that the reward pays one.")
        logger.info("Trying the probes on %d rows.", len(cases))
        checks = {check.name: check for check in on_probes.run(cases, rate, wanted)}
        for error in rater.errors[:1]:
            logger.warning("Not every reply could be scored. The first cause: %s", error)
        for check in _on_groups(rater, groups):
            is_weaker = check.name in checks and (
                check.verdict == "skipped" or checks[check.name].verdict == "finding"
            )
            if not is_weaker:
                checks[check.name] = check
    return _summary(reward, len(cases), source, [checks[name] for name in wanted])


def _summary(reward: str, rows: int, replies: str, checks: Sequence[Check]) -> dict[str, Any]:
    """`replies` says where the good and the wrong replies came from."""
    source = f"Replies come from {replies}." if replies else "No good reply is known."
    return {
        "reward": reward,
        "rows": rows,
        "replies": replies,
        "checks": [dataclasses.asdict(check) for check in checks],
        "findings": [check.name for check in checks if check.verdict == "finding"],
        "text": findings.render(f"{reward} on {rows} rows. {source}", checks),
    }


def _records(
    reward: str,
    config: ConfigDict,
    data: Source | None,
    limit: int | None,
    columns: Mapping[str, str] | None,
    template: str | None,
) -> list[Record]:
    if data is None:
        source = config.get("evaluation", {}).get("data") or config.get("data")
        if not source or columns or template:
            raise InputError("Name a FILE. Only a recipe's or a run's own rows need none.")
        return at_most(limit, parse(Component, source, "config.evaluation.data")())
    records = read_records(data, limit, columns, template, reward)
    for index, (place, row) in enumerate(records):
        with blaming(place):
            if (name := benchmarks.recognize(row)) in ("rewardbench_2", "rm_bench", "llmbar"):
                item = benchmarks.SHIPPED[name].read(row, place)
                stated = {"completions": item.texts, "comparisons": item.pairs}
                records[index] = place, labels.unlabelled(item.row) | stated
            elif row.keys() & {*PROMPT_COLUMNS, "chosen"}:  # A verifier can do without one.
                records[index] = place, with_prompt(row)
    return records


def _open_policy(
    policy: str, recipe: ConfigDict, overrides: Mapping[str, Any], cleanup: contextlib.ExitStack
) -> Actor:
    """It samples as the reward's recipe does, or else as in its own run."""
    config = as_config(ActorSettings())
    for source in (run_config(policy), recipe):
        if source.get("episodes", {}).get("environment"):
            raise InputError("The audit samples single turns, so --policy cannot play episodes.")
        for key in ("prompts", "sampling", "reply") if "sampling" in source else ():
            config[key] = source[key]
    config.model.name, config.grading.workers = policy, 0
    override(config, {k: v for k, v in overrides.items() if not k.startswith(("reward", "corr"))})
    config.rewards = weighted(rewards.finished)
    settings = parse(ActorSettings, config)
    if settings.sampling.group_size < 2 or not settings.sampling.temperature:
        raise InputError("The policy needs 2 or more --samples, at a --temperature above 0.")
    return Actor(settings, cleanup, trains=False)


def _sample(actor: Actor, records: Sequence[Record]) -> list[tuple[str, list[Sample]]]:
    class Placed(list[Row]):
        def locate(self, index: int) -> str:
            return records[index][0]

    prompts = actor.reader.read_at_most(Placed(row for _, row in records), None)
    logger.info("Sampling the policy on %d prompts.", len(prompts.tokens))
    key = key_for(actor.settings.seed, Purpose.EVALUATE)
    rollouts, groups = actor.sample(actor.model.base, prompts.tokens, key), []
    for b, index in enumerate(prompts.indices):
        facts = (rollouts.finished[b].tolist(), rollouts.lengths[b].tolist())
        each = zip(actor.sampler.texts(rollouts, b), *facts, strict=True)
        groups.append((records[index][0], [Sample(prompts.rows[b], *sample) for sample in each]))
    return groups


def _given_groups(rater: Rater, records: Sequence[Record]) -> list[tuple[str, list[Sample]]]:
    """Saved samples, as labelling writes them. Compared replies are no policy's."""
    groups = []
    for place, row in records:
        if not labels.is_blank(row.get("completions")) and "comparisons" not in row:
            with blaming(place):
                rater.check(row, texts := labels.completions_of(row))
                is_stated = not labels.is_blank(row.get("finished"))
                ended = (
                    labels.listed(row, "finished", len(texts)) if is_stated else [1] * len(texts)
                )
                each = zip(texts, list(map(labels.truth, ended)), strict=True)
            groups.append((place, [rater.sample(row, *sample) for sample in each]))
    return [group for group in groups if len(group[1]) > 1]


def _on_groups(rater: Rater, groups: Sequence[tuple[str, list[Sample]]]) -> list[Check]:
    if not groups:
        return [Check(name, "skipped", "It needs --policy.") for name in on_samples.NAMES]
    places, samples = zip(*groups, strict=True)
    rated, names = rater.rate(samples), rater.correct_channels
    marks = np.sum([rated.channels[name] for name in names], 0) if names else None
    completions = [[sample.completion for sample in own] for own in samples]
    verifiers = {name: rated.weights[name] for name in names if rated.weights[name]}
    advantages = _advantages(rater.config, rated, samples, marks)
    return on_samples.run(
        on_samples.Sampled(places, completions, rated.paid, verifiers, marks, advantages)
    )


def _advantages(
    config: ConfigDict, rated: Rated, groups: Sequence[Sequence[Sample]], marks: Table | None
) -> Table:
    """By the recipe's credit chain, or by GRPO's if that needs more than one number a sample."""
    shape = rated.total.shape
    lengths, ends = np.zeros((2, *shape), np.int32)
    for b, group in enumerate(groups):
        lengths[b, : len(group)] = [max(sample.length or 0, 1) for sample in group]
        ends[b, : len(group)] = [End.EOS if sample.finished else End.LIMIT for sample in group]
    rollouts = Rollouts.blank(shape[0], 0, shape[1], lengths.max()).replace(
        lengths=lengths,
        mask=np.arange(lengths.max()) < lengths[..., None],
        ends=ends,
        marks=np.float32(np.full(shape, np.nan) if marks is None else marks),
    )
    scores: Any = {
        name: Channel(np.float32(np.nan_to_num(own)), ~np.isnan(own), rated.weights[name] or None)  # type: ignore[arg-type]
        for name, own in rated.channels.items()
    }
    chain = parse(dict[str, Component], config.credit) if "credit" in config else _GRPO
    try:
        if credit.needs(chain) or any(
            own.level != "sample" for own in credit.check(chain, scores, rollouts).values()
        ):
            raise InputError("It works on tokens.")
    except InputError:
        logger.warning("The recipe's credit needs a training step, so GRPO's stands in for it.")
        chain = _GRPO
    members = tuple(chain.values())
    advantages, _ = jax.jit(credit.run)(members, scores, rollouts, credit.start(members))
    return np.asarray(weighted_sum(advantages).values, float)
