"""How a process reward model's step scores become one reward matters (arXiv:2311.05821).

The policy is paid only the mean, product, minimum or maximum of its steps' chances, less a KL. The
baseline is paid by an outcome model, which learns from the same solutions but only whether their
answers are right. The verifier is just watched. Where the data has a `difficulty`, accuracy is also
given for the easiest and the hardest prompts.

Stand-ins: the group's mean and deviation take the place of PPO's critic, and one policy trains on
all difficulties. On the testbed the step labels are true ones, of generated solutions. All seeds
share the reward models. The paper's reducer by differences is left out.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from ml_collections import ConfigDict
from rlx.experiments.process._step_scores import add_step_scores, solutions

from rlx import Sweep, chain, credit, hosts, recipes, use
from rlx.credit import Reduction
from rlx.data import Row
from rlx.data.solutions import OUTCOME
from rlx.evals.measures import Evaluated

REDUCERS: tuple[Reduction, ...] = ("mean", "product", "min", "max")


def outcomes_only(rows: Iterable[Row]) -> Iterator[Row]:
    """A data step: the last step is labelled with the outcome, and the others are not."""
    for row in rows:
        yield row | {"labels": [*[None] * (len(row["steps"]) - 1), row[OUTCOME]]}


def by_difficulty(evaluated: Evaluated) -> dict[str, float]:
    groups = hosts.merge(evaluated.graded.samples)
    levels = np.array([groups[b][0].row.get("difficulty", 0) for b in sorted(groups)])
    if len(set(levels)) < 2:
        return {}
    ends = {"easiest": min(levels), "hardest": max(levels)}
    return {f"accuracy_{n}": float(evaluated.correct[levels == x].mean()) for n, x in ends.items()}


def reduced_by(base: str, how: Reduction, steps_known: bool = True) -> ConfigDict:
    config = recipes.load(base)
    rows = solutions(config)
    for reward in config.rewards.values():
        reward.weight = 0.0
    add_step_scores(config, rows if steps_known else recipes.piped(rows, outcomes_only))
    config.credit = chain(
        use(credit.reduce, how=how), use(credit.kl_penalty, beta=0.05), credit.standardize
    )
    config.loss.kl.weight = 0.0
    config.evaluation.measures = chain(by_difficulty)
    return config


def get_config(base: str = "tiny") -> ConfigDict:
    return reduced_by(base, "min")


def get_sweep(base: str = "tiny") -> Sweep:
    arms = {"outcome_model": reduced_by(base, "last", steps_known=False)}
    return Sweep(arms | {how: reduced_by(base, how) for how in REDUCERS}, seeds=4)
