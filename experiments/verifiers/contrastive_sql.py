"""Text-to-SQL across languages, with a reward from an encoder that a triplet loss has trained.

The reward is execution match + 0.5 if the query runs + 0.5 x the F1 of its tables and columns + 0.2
x a cosine, which the baseline lacks. Accuracy is agreement on randomised copies of the database.

The weights are ours, and so is the cosine between question and SQL: one between two translations
would be the same for a whole group. So the encoder learns queries as well as translations. Name a
column of the latter in --config.stages.encoder.data.steps.triplets.alike. Two coded languages stand
in for real ones, and all-MiniLM-L6-v2 (a 90 MB download) for a multilingual encoder. With two
languages to learn, the testbed's model gets three times the SFT of `tiny_sql`.

    rlx sweep contrastive_sql:spider:data/spider --workdir runs/contrastive_sql
"""

import random
from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict
from pydantic import PositiveInt
from rlx.configs._toys import is_tiny
from rlx.experiments._scorers import run_for

from rlx import InputError, Sweep, data, losses, recipes, rewards, use, weighted
from rlx.config import ScorerName, Share
from rlx.models import heads
from rlx.rewards.batch import Groups, batch_reward
from rlx.rewards.extraction import code_blocks
from rlx.rewards.similarity import MINILM
from rlx.testbed import tables

_WORDS = str.maketrans("abcxy<=>", "pqrvw-:+")


def triplets(rows: Iterable[data.Row], alike: tuple[str, ...] = ("query",)) -> Iterator[data.Row]:
    """For each column that means what the question does: its own, and another question's."""
    known, rng = list(rows), random.Random("triplets")
    if len({row["query"] for row in known}) < 2:
        raise InputError("it needs questions with different queries.")
    for row in known:
        for column in alike:
            while (other := known[int(rng.random() * len(known))])["query"] == row["query"]:
                pass
            yield row | {"chosen": data.lookup(row, column), "rejected": data.lookup(other, column)}


@batch_reward(verifies=False)
def cosine(groups: Groups, model: ScorerName) -> Float[np.ndarray, "B G"]:
    """The encoder reads a reply's SQL, and not its reasoning."""
    queries = [["\n".join(code_blocks(r, ("sql", "sqlite"))) for r in g] for g in groups.replies]
    return np.asarray(groups.scorer(model)(groups.rows, queries).rewards)


def bilingual_questions(
    part: data.Part = "train", count: PositiveInt = 1024, slips: Share = 0.2
) -> list[data.Row]:
    """The testbed's questions in two languages: `a x>3` is also `v+3 p`.

    Every other `question` is in the second language, and its `translation` in the first.
    """
    rows = []
    for n, row in enumerate(tables.questions(part, count, slips)):
        both = (row["prompt"], " ".join(row["prompt"].translate(_WORDS).split()[::-1]))
        asked, other = both[::-1] if n % 2 else both
        rows.append(row | {"prompt": asked, "question": asked, "translation": other})
    return rows


def without_cosine(base: str) -> ConfigDict:
    config = recipes.load(base)
    if config.data.fn == use(tables.questions).fn:
        for source in (config.stages.sft.data, config.data, config.evaluation.data):
            source.fn = use(bilingual_questions).fn
        config.evaluation.samples = 2
        run_for(config.stages.sft, 3 * config.stages.sft.steps)
    config.rewards.runs = use(rewards.sql_overlap, floor=1.0, weight=0.5)
    config.rewards.schema = use(rewards.sql_schema, weight=0.5)
    config.rewards.equivalent = use(rewards.sql_equivalent, weight=0.0)
    config.correctness = ("equivalent",)
    return config


def get_config(base: str = "tiny_sql") -> ConfigDict:
    config, encoder = without_cosine(base), recipes.reward_model()
    alike = ("query", "translation") if "slips" in config.data else ("query",)
    encoder.data = recipes.piped(config.data, use(triplets, alike=alike))
    encoder.model.name = MINILM
    encoder.backbone.apart, encoder.backbone.template = True, "{question}"
    encoder.head, encoder.loss = use(heads.similarity), weighted(use(losses.hinge, margin=0.5))
    encoder.steps = 20 if is_tiny(config) else 60
    encoder.optimizer.learning_rate, encoder.fixed_seed = 1e-4, True
    encoder.prompts.max_tokens, encoder.checkpoint_every = 512, 0
    config.stages.encoder = encoder
    config.rewards.cosine = use(cosine, model="stage:encoder", weight=0.2)
    return config


def get_sweep(base: str = "tiny_sql") -> Sweep:
    return Sweep({"no_cosine": without_cosine(base), "contrastive_sql": get_config(base)}, seeds=5)
