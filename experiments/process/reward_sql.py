"""Reward-SQL: a process reward model guides both GRPO and best-of-N on SQL (arXiv:2505.04671).

A query is a chain of common table expressions, each a step with a chance s. A reply's advantage A
is from its execution plus its mean s. A step gets s A if A > 0, and else (1 - s) A. The method then
answers with the best of 8 by mean s. The claim is that it beats GRPO with one sample; the other
arms have one half of it each. Best-of-8 samples eight times the tokens.

Stand-ins: the step labels are plain Monte Carlo estimates. All seeds share one step model, which on
the testbed learns hardly more than the base rate. The testbed's demonstrations have one expression
and the final SELECT. Another base has no such fine-tuning, and its prompt asks for a chain. Ours:
unlike the released code, the mean is over all steps, and no advantage changes its sign.

    rlx sweep reward_sql:spider:data/spider --workdir runs/reward_sql
"""

from collections.abc import Iterable, Iterator

import jax.numpy as jnp
from ml_collections import ConfigDict
from rlx.configs._toys import is_tiny
from rlx.experiments._process import by_search
from rlx.experiments.process._step_scores import add_step_scores, solutions

from rlx import Sweep, chain, credit, recipes, use
from rlx.data import Row
from rlx.evals import search
from rlx.types import Channel, Rollouts, Scores

STEP_END = r"(?i)\)\s*,(?=\s*\w+\s+AS\s*\()|\)(?=\s*SELECT\b)"
REQUEST = " Write it as a chain of common table expressions, one for each step."


def as_chains(rows: Iterable[Row]) -> Iterator[Row]:
    """A data step: each demonstration first finds its rows in an expression, then its column."""
    for row in rows:
        shown, source = row["completion"].split(" FROM ")
        yield row | {"completion": f"WITH p AS(SELECT*FROM {source}){shown} FROM p"}


def with_mean_step(scores: Scores, rollouts: Rollouts) -> Scores:
    """Adds `mean_step`, and leaves the steps' chances to be read later."""
    mean = credit.reduce(scores, rollouts, "mean", ("prm",))["prm"]
    return credit.add(scores, "mean_step", mean.values, known=mean.valid)


def by_step_chance(scores: Scores, rollouts: Rollouts) -> Scores:
    """Good steps get most of a reply's praise, and bad ones most of its blame."""
    chances = credit.pick(scores, "prm", "item")

    def share(channel: Channel) -> Channel:
        lead = channel.filled()[..., None]
        values = lead * jnp.where(lead > 0, chances.values, 1 - chances.values)
        return channel.replace(values=values, listed=chances.listed)

    return credit.each(scores, (), share, "sample")


def guided(base: str, in_training: bool, n: int) -> ConfigDict:
    config = recipes.load(base)
    config.reply.step_end = STEP_END
    if is_tiny(config):
        sft = config.stages.sft
        sft.data = recipes.piped(sft.data, as_chains)
        config.sampling.max_tokens, sft.prompts.max_tokens = 64, 80
        config.evaluation.samples = 1
        config.evaluation.data.count = 128
    else:
        for source in (config.data, config.evaluation.data):
            source.template += REQUEST
    add_step_scores(config, solutions(config), weight=0.0)
    if in_training:
        config.credit = chain(
            with_mean_step, credit.combine, credit.standardize, by_step_chance, credit.on_steps
        )
    config.evaluation.search = chain(pick=use(search.best_of_n, n=n, by="prm", how="mean"))
    return config


def get_config(base: str = "tiny_sql") -> ConfigDict:
    return guided(base, in_training=True, n=8)


def get_sweep(base: str = "tiny_sql") -> Sweep:
    return by_search(
        grpo=guided(base, in_training=False, n=1),
        in_training=guided(base, in_training=True, n=1),
        in_search=guided(base, in_training=False, n=8),
        reward_sql=get_config(base),
    )
