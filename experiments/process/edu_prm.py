"""EDU-PRM: steps start where the policy is unsure, and forks there label them (arXiv:2503.22233).

Decoding is greedy. Where the entropy is over 1 nat, a step starts, and the reply forks on the two
likeliest tokens, unless the first is a bracket or a sign. A step's label is the share of correct
leaves below it. The model learns those by cross-entropy, and picks among 8 sampled replies, cut by
the same rule, by the lowest step. The baseline forks and cuts at the recipe's delimiter instead.
Both get as many whole trees as the cheaper arm's decoded tokens pay for.

On the testbed the threshold is 0.5, since at 1 most prompts never fork. Our readings: a tree grows
level by level up to 8 leaves, and white space or the end of a reply is no step of its own, so
nothing forks there. The paper's forking at test time is left out.
"""

import itertools
from collections.abc import Iterable, Iterator

from ml_collections import ConfigDict
from rlx.configs._toys import is_tiny
from rlx.experiments._process import add_scorer, by_search, picking
from rlx.experiments.process._forking import ForkingSettings
from rlx.experiments.process._labels import add_labelling

from rlx import Sweep, data, recipes, use
from rlx.config import Component
from rlx.data.replies import at_entropy

SYMBOLS = "()[]{}\\$+-*/^_"


def as_costly_as(rows: Iterable[data.Row], source: Component) -> Iterator[data.Row]:
    """The first whole trees, as far as they cost no more than all those of `source`."""
    others = source()
    left = sum(others[n]["cost"] for n in range(len(others)))
    for _, leaves in itertools.groupby(rows, lambda row: row["prompt"]):
        tree = list(leaves)
        if (left := left - sum(row["cost"] for row in tree)) < 0:
            return
        yield from tree


def add_trees(config: ConfigDict, name: str, splitter: ConfigDict | None) -> ConfigDict:
    rows = add_labelling(config, job := recipes.defaults(ForkingSettings.job), name)
    job.sampling.temperature, job.sampling.group_size = 0.0, 1
    job.reply.splitter = splitter
    return rows


def get_config(base: str = "tiny", delimiter: bool = False) -> ConfigDict:
    config = picking(base)
    splitter = use(at_entropy, threshold=0.5 if is_tiny(config) else 1.0, skip=SYMBOLS)
    both = [add_trees(config, "unsure", splitter), add_trees(config, "delimited", None)]
    rows = recipes.piped(both[delimiter], use(as_costly_as, source=both[not delimiter]))
    config.reply.splitter = None if delimiter else splitter
    add_scorer(config, rows)
    return config


def get_sweep(base: str = "tiny") -> Sweep:
    return by_search(3, delimiter=get_config(base, delimiter=True), edu_prm=get_config(base))
