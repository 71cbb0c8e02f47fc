"""Search in `rlx eval`: from names to strategies and scorers, and from results to a summary."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import jax
from ml_collections import ConfigDict

from rlx.config import Component, chain, use
from rlx.config.components import Part
from rlx.data.batches import Prompts
from rlx.errors import InputError, suggest
from rlx.evals import search
from rlx.evals.estimators import bootstrap_interval
from rlx.evals.search import running
from rlx.jobs.actor import Actor
from rlx.jobs.base import CommonSettings
from rlx.jobs.scorers.settings import inherit
from rlx.rewards.learned import reward_model
from rlx.rewards.process import process_reward, step_uncertainty
from rlx.run.rating.names import is_model, reward_config

logger = logging.getLogger("rlx")


def configure(config: ConfigDict, strategies: Sequence[Part], scorers: Mapping[str, str]) -> None:
    """Adds the strategies, beside majority vote and the oracle, and the scorers at weight 0."""
    own = chain(*map(_strategy, strategies))
    config.search = {**chain(search.majority, search.oracle), **own} if own else {}
    for name, scorer in scorers.items():
        if name in config.rewards:
            raise InputError(f"There is a reward {name!r} already. Write --scorer NAME={scorer}.")
        config.rewards[name] = _scorer(scorer)
    if "adaptive" in own and "doubt" not in config.rewards and is_model(scorers.get("scorer", "")):
        config.rewards.doubt = use(step_uncertainty, model=scorers["scorer"], weight=0.0)


def run(
    actor: Actor,
    prompts: Prompts,
    key: jax.Array,
    strategies: Mapping[str, Component],
    budgets: Sequence[int],
) -> tuple[dict[str, list[dict[str, Any]]], list[dict[str, Any]]]:
    """For each strategy, accuracy against tokens at each budget; and the replies that it chose."""
    if not strategies:
        return {}, []
    logger.info("Searching with %s, at n = %s.", ", ".join(strategies), list(budgets))
    context = actor.search(actor.model.base, prompts, key)
    found = running.run(context, strategies, budgets, actor.settings.grading.max_unscored)
    curves = {
        name: [
            {"n": r.n, **r.metrics, "interval": bootstrap_interval(r.correct * 1.0)} for r in own
        ]
        for name, own in found.items()
    }
    records = [
        {
            "mode": f"{name}@{result.n}",
            "group": b,
            "prompt": context.rows[b]["prompt"],
            "completion": context.writer.text(draft),
            "correct": bool(result.correct[b]),
            "tokens_spent": int(result.tokens[b]),
        }
        for name, results in found.items()
        for result in results
        for b, draft in enumerate(result.chosen)
    ]
    return curves, records


def _strategy(part: Part) -> Part:
    if not isinstance(part, str) or ":" in part:
        return part
    if part not in running.SHIPPED:
        raise InputError(f"There is no search {part!r}. {suggest(part, running.SHIPPED)}")
    return running.SHIPPED[part]


def _scorer(name: str) -> ConfigDict:
    if not is_model(name):
        first, *others = reward_config(name, {}).rewards.values()
        if others:
            raise InputError(f"{name} has several rewards, and a scorer is one.")
        first.weight = 0.0
        return first
    reward = process_reward if inherit(name, CommonSettings()).backbone.steps else reward_model
    return use(reward, model=name, squash="sigmoid", weight=0.0)
