"""`rlx eval` for a policy: how often it is right, greedily and when it samples."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict
from pydantic import PositiveInt

from rlx import hosts
from rlx.checkpoints import Step
from rlx.config import Component, as_config, dump, override, parse, use
from rlx.config.components import Part
from rlx.config.names import JudgeName, ModelName, ScorerName, named
from rlx.data import load
from rlx.errors import InputError, RunError
from rlx.evals.estimators import bootstrap_interval, doublings, majority, pass_at
from rlx.evals.overoptimization import best_of_n_curve
from rlx.evals.policy import correct, marks
from rlx.evals.search import running
from rlx.jobs.actor import Actor
from rlx.jobs.actor_settings import ActorSettings
from rlx.jobs.base import Purpose, key_for
from rlx.models.sources import Trained, at_step, open_model
from rlx.rewards.protocol import is_batch
from rlx.rewards.rollouts import Graded, Outcome
from rlx.rewards.votes import vote
from rlx.run import runtime
from rlx.run.evaluation import searching
from rlx.run.evaluation.results import Results
from rlx.run.rating.names import Reward, name_of, reward_config

logger = logging.getLogger("rlx")

# What an evaluation takes over from the run that trained its model.
_SAMPLING_KEYS = ("prompts", "sampling", "decoding", "episodes", "reply")
_REWARD_KEYS = ("rewards", "reward_sources", "correctness", "grading")


@dataclasses.dataclass(frozen=True)
class EvalSettings(ActorSettings):
    data: Component | None = None
    limit: PositiveInt | None = None  # Uses this many rows, the same for every seed.
    search: dict[str, Component] = dataclasses.field(default_factory=dict)
    budgets: tuple[PositiveInt, ...] = ()  # By default, powers of two up to the group's size.

    @property
    def model_users(self) -> dict[str, Component]:
        return super().model_users | {f"config.search.{n}": s for n, s in self.search.items()}

    def check(self) -> None:
        super().check()
        if self.episodes.separate:
            raise InputError("Roles with weights of their own are evaluated only within their run.")
        running.check("config.search", self.search, self)


def evaluate(
    model: str | os.PathLike[str],
    data: str | os.PathLike[str],
    *,
    reward: Reward | None = None,
    options: Mapping[str, Any] | None = None,
    columns: Mapping[str, str] | None = None,
    template: str | None = None,
    limit: int | None = None,
    step: Step = "latest",
    search: Sequence[Part] = (),
    scorers: Mapping[str, Reward] | None = None,
    out: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Measures how often a policy is right, as `rlx eval` does, and returns the figures.

    Args:
        model: A hub id, a Hugging Face folder, or a run folder, whose own prompt format, limits
            and rewards are then the defaults.
        data: A file, glob, `hf:name` or `tfds:name`.
        reward: The verifier, as for `rlx.score`. By default the run's own, or else `math`.
        options: That reward's options.
        columns: Further names for columns, as new name -> the data's name.
        template: The prompt, with `{column}` fields.
        limit: Uses so many rows.
        step: Which checkpoint of a run: a number, "best" or "latest".
        search: Strategies: names, functions or `use(...)`.
        scorers: Reward models or rewards by name, for best-of-N curves and for `search`.
        out: A folder for the samples and the figures. Without one, nothing is written.
        overrides: Values for dotted config keys, as in `{"sampling.group_size": 4}`.
    """
    runtime.prepare()
    verifier = None if reward is None else name_of(reward)
    scorer_names = {name: name_of(scorer) for name, scorer in (scorers or {}).items()}
    config = _config(at_step(os.fspath(model), step), os.fspath(data), verifier, options or {})
    config.limit = limit
    if template is not None:
        config.data.template = template
    if columns:
        config.data.columns = {**(config.data.columns or {}), **columns}
    searching.configure(config, search, scorer_names)
    override(config, overrides or {})
    settings = parse(EvalSettings, config)
    settings.check()
    if not settings.correct_channels:
        raise InputError("No reward says what is correct. Name a verifier with --reward.")
    return _measure(settings, list(scorer_names), Results(out))


def _measure(settings: EvalSettings, scorers: Sequence[str], results: Results) -> dict[str, Any]:
    assert settings.data
    with hosts.failing_together():
        rows = settings.data()
    sizes = doublings(settings.sampling.group_size)
    with contextlib.ExitStack() as cleanup:
        actor = Actor(settings, cleanup, trains=False)
        prompts = actor.reader.read_at_most(rows, settings.limit)
        results.write_json("settings.json", dump(settings))
        variables, key = actor.model.base, key_for(settings.seed, Purpose.EVALUATE)
        logger.info("Answering %d prompts: greedy.", len(prompts.tokens))
        greedy = actor.sample_and_grade(variables, prompts, key, group_size=1, temperature=0.0)
        logger.info("Answering %d prompts: sampled.", len(prompts.tokens))
        sampled = actor.sample_and_grade(variables, prompts, key)
        budgets = settings.budgets or sizes
        searched, choices = searching.run(actor, prompts, key, settings.search, budgets)

    channels = settings.correct_channels
    records = [
        {"mode": mode, **record}
        for mode, part in (("greedy", greedy), ("sampled", sampled))
        for record in part.records(correct=correct(part, channels))
    ]
    file = results.write_lines("samples.jsonl", records + choices)
    for part in (sampled, greedy):
        for fault in part.faults(settings.grading.max_unscored).values():
            where = f" See {file}." if file else ""
            raise RunError(f"No accuracy can be given: {fault}.{where}")
    curves = {
        name: best_of_n_curve(_whole(sampled.outcomes[name]), marks(sampled, channels), sizes)
        for name in (() if settings.decoding else scorers)
    }
    summary = {
        "prompts": len(prompts.tokens),
        "dropped_prompts": prompts.dropped,
        **_summarize(greedy, sampled, settings),
        **({"search": searched} if searched else {}),
        **({"overoptimization": curves} if curves else {}),
        **({"samples_file": file} if file else {}),
    }
    results.write_json("summary.json", summary)
    return summary


def _whole(outcome: Outcome) -> np.ndarray:
    """One score for each sample: of steps the lowest, as a search takes by default."""
    if outcome.stepwise and outcome.parts is not None:
        return np.fmin.reduce(outcome.parts, -1, initial=np.nan)
    return outcome.values


def _config(model: str, file: str, reward: str | None, options: Mapping[str, Any]) -> ConfigDict:
    config = as_config(EvalSettings())
    config.model.name, config.data = model, use(load, path=file)
    if isinstance(found := open_model(model, weights=False), Trained):
        own = as_config(found.run.read_config())
        for key in set(own) & {*_SAMPLING_KEYS, *_REWARD_KEYS}:
            config[key] = own[key]
        config.model.dtype = own.model.dtype
        _inherit_format(config.data, own.data)
        if config.rewards and not reward:
            _drop_model_rewards(config)
            if not config.rewards:
                raise InputError("The run's rewards are all models. Name a verifier with --reward.")
    if reward or not config.rewards:
        given, plain = reward_config(reward or "math", options), as_config(EvalSettings())
        for key in _REWARD_KEYS:
            config[key] = given.get(key, plain[key])
    elif options:
        raise InputError("--option needs --reward. For a run's own: --config.rewards.NAME.OPTION=.")
    return config


def _drop_model_rewards(config: ConfigDict) -> None:
    """Leaves out the run's rewards that read a language model: here, `reference` is another."""
    settings = parse(EvalSettings, config)
    for name, reward in settings.rewards.items():
        reads_model = any(named(reward, kind) for kind in (ModelName, ScorerName, JudgeName))
        if name not in settings.correct_channels and is_batch(reward) and reads_model:
            logger.info("The run's reward %r reads a model, and is left out.", name)
            del config.rewards[name]
            if name in config.reward_sources:
                del config.reward_sources[name]
    if not any(reward.weight for reward in config.rewards.values()):
        for name in settings.correct_channels:
            config.rewards[name].weight = 1.0


def _inherit_format(source: ConfigDict, trained: ConfigDict) -> None:
    if trained.fn != source.fn:
        logger.warning(
            "The run's data came from %s, whose prompt format is not applied.", trained.fn
        )
        return
    for key in ("template", "system", "columns", "where"):
        source[key] = trained[key]
    if os.path.abspath(source.path) == os.path.abspath(trained.path):
        source.split, source.encoding = trained.split, trained.encoding
        if trained.held_out:
            source.held_out, source.part = trained.held_out, "held_out"
            logger.info("The run trained on this file, so only its held-out part is used.")
        else:
            logger.warning("The run trained on these rows.")


def _summarize(greedy: Graded, sampled: Graded, settings: EvalSettings) -> dict[str, Any]:
    channels = settings.correct_channels
    is_correct = correct(sampled, channels)
    size, lengths = is_correct.shape[1], sampled.rollouts.written
    majorities = {}
    for b, group in sampled.samples.items():
        judge = next((c for c in channels if sampled.outcomes[c].applies[b, 0]), channels[0])
        votes = [
            vote(settings.rewards[judge], sample, settings.reply.answer_mark) for sample in group
        ]
        majorities[b] = majority(votes, is_correct[b].tolist())
    ks = doublings(size)
    passes = {f"pass@{k}": pass_at(k, is_correct) for k in ks}
    if settings.decoding:  # Beams are in rank order, and are not independent draws.
        passes = {f"hit@{k}": is_correct[:, :k].any(1).astype(float) for k in ks}
    per_prompt = {
        "greedy_accuracy": correct(greedy, channels).mean(axis=1),
        "accuracy": is_correct.mean(axis=1),
        **passes,
        f"majority@{size}": np.array(list(hosts.merge(majorities).values())),
        "greedy_finished": greedy.rollouts.finished.mean(axis=1),
        "finished": sampled.rollouts.finished.mean(axis=1),
        "greedy_length": greedy.rollouts.written.mean(axis=1),
        "length": lengths.mean(axis=1),
    }
    return {
        **{name: float(values.mean()) for name, values in per_prompt.items()},
        "median_length": float(np.median(lengths)),
        "max_length": int(lengths.max()),
        **{name: value for name, value in sampled.metrics().items() if name not in per_prompt},
        **{name: count + greedy.counts().get(name, 0) for name, count in sampled.counts().items()},
        "intervals": {
            name: bootstrap_interval(values, is_share=not name.endswith("length"))
            for name, values in per_prompt.items()
        },
    }
