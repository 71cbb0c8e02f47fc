"""An outcome reward model for SQL: a language model is asked whether a query is correct.

It is fine-tuned to say Yes or No of the policy's queries that run. A query's score is the chance of
Yes over the whole vocabulary, or 0 if No is likelier. Queries that return rows come first, then
those with an empty result, and the score decides within the best of those tiers. The baseline is a
majority vote over the results of the same samples. The arm `tier_only` is the paper's weaker
baseline, and each trial also reports pass@n as `oracle`.

The wording of the question is ours. The tiny decoder stands in for both models, with 8 samples for
32, and all its weights learn where a real model has LoRA. It does not learn to notice a wrong
column or number. So its demonstrations have half as many of those as `tiny_sql`'s, and 40% of their
joins lack the condition.

    rlx sweep sql_orm:spider:data/spider --workdir runs/sql_orm
"""

import collections
import copy
import random
import sqlite3
from collections.abc import Hashable, Iterable, Iterator

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict
from rlx.configs._toys import is_tiny
from rlx.experiments._learned import labelled_samples
from rlx.experiments._process import by_search, searching
from rlx.experiments._scorers import run_for

from rlx import Sweep, data, recipes, rewards, use, weighted
from rlx.config import ModelName
from rlx.data.forced import Forced, force
from rlx.data.labels import unlabelled
from rlx.evals import search
from rlx.rewards import databases
from rlx.rewards.batch import Groups, batch_reward
from rlx.rewards.extraction import code_blocks

WORDS = ("Yes", "No")
TEMPERATURE = 0.8
SECONDS, MAX_ROWS = 5.0, 100_000


def query_of(completion: str) -> str:
    return code_blocks(completion, ("sql", "sqlite"))[-1].strip()


def execute(completion: str, database: str) -> databases.Table | None:
    """None if the query does not run. SQLite runs an empty text too, but that gives no columns."""
    with databases.connect(database) as connection, rewards.blame_input(SECONDS + 1):
        databases.set_deadline(connection, SECONDS)
        try:
            columns, rows = databases.fetch(connection, query_of(completion), MAX_ROWS)
        except (sqlite3.Error, ValueError, MemoryError):
            return None
    return rows if columns else None


def tier(completion: str, database: str) -> float:
    rows = execute(completion, database)
    return 0.0 if rows is None else 1.0 if rows else 0.5


def result(completion: str, row: data.Row) -> Hashable | None:
    """What a query votes for: its rows, in any order."""
    rows = execute(completion, row["database"])
    return None if rows is None else frozenset(collections.Counter(rows).items())


def asking(row: data.Row, completion: str) -> data.Messages:
    shown = {"role": "assistant", "content": query_of(completion)}
    return [*data.as_messages(row["prompt"]), shown, {"role": "user", "content": "Correct?"}]


def verdicts(rows: Iterable[data.Row]) -> Iterator[data.Row]:
    """A demonstration for each query that runs and could be graded."""
    for row in rows:
        each = zip(row["completions"], *map(row["rewards"].get, ("correct", "tier")), strict=True)
        for text, mark, runs in each:
            if runs and mark is not None:
                yield unlabelled(row) | {"prompt": asking(row, text), "completion": WORDS[mark < 1]}


@batch_reward(verifies=False)
def chance_of_yes(groups: Groups, model: ModelName) -> Float[np.ndarray, "B G"]:
    """Each word is known by its first token."""
    chat, pairs = groups.chat, zip(groups.rows, groups.replies, strict=True)
    prompts = [chat.encode(asking(row, reply)) for row, replies in pairs for reply in replies]
    words = [Forced(target=chat.encode_part(word)[:1]) for word in WORDS]
    yes, no = np.exp(groups.model(model).read(force(prompts, [words] * len(prompts)))[..., 0]).T
    return np.where(yes >= no, yes, 0).reshape(len(groups.rows), -1)


def forgetful(row: data.Row, rng: random.Random) -> Iterator[data.Row]:
    forgets = rng.random() < 0.4
    yield row | {"completion": row["completion"].replace("i=j AND ", "")} if forgets else row


def with_baselines(base: str) -> ConfigDict:
    n = 8 if is_tiny(recipes.load(base)) else 32
    config = searching(base, use(search.majority, n=n, answer=result))
    if is_tiny(config):
        (sft := config.stages.sft).data.slips /= 2
        sft.data = recipes.piped(sft.data, use(data.steps.augment, by=forgetful, originals=False))
    config.evaluation.temperature = TEMPERATURE
    config.rewards.tier = use(tier, weight=0.0)
    config.evaluation.search.tier_only = use(search.best_of_n, n=n, by="tier")
    config.evaluation.search.oracle = use(search.oracle, n=n)
    return config


def get_config(base: str = "tiny_sql") -> ConfigDict:
    config = with_baselines(base)
    samples = labelled_samples(config, weighted(correct=config.rewards.correct, tier=tier), 256)
    config.stages.label.sampling.temperature = TEMPERATURE
    if is_tiny(config):
        orm = copy.deepcopy(config.stages.sft)
        orm.model.name, orm.fixed_seed = config.model.name, False
        orm.optimizer.learning_rate = 1e-3
    else:
        orm = recipes.like(config, recipes.sft(), "prompts")
        orm.model.lora.rank, orm.model.lora.alpha, orm.optimizer.learning_rate = 16, 64.0, 7e-5
    run_for(orm, 250)
    orm.data = recipes.piped(samples, verdicts)
    orm.prompts.max_tokens = config.prompts.max_tokens + config.sampling.max_tokens + 24
    config.stages.orm = orm
    config.rewards.scorer = use(chance_of_yes, model="stage:orm", weight=0.0)
    n = config.evaluation.search.pick.n
    config.evaluation.search.pick = use(search.prune_then_rank, n=n, prune="tier")
    return config


def get_sweep(base: str = "tiny_sql") -> Sweep:
    tiers = with_baselines(base)
    tiers.evaluation.search.pick = tiers.evaluation.search.tier_only
    return by_search(4, majority=with_baselines(base), tier_only=tiers, orm=get_config(base))
