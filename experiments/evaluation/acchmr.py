"""accHMR: accuracy, times the harmonic mean of confidence when right and doubt when wrong.

The paper's best rule for confidence asks twice: 1 if both passes agree, 0.5 if they differ, and 0
if only one answers. The claim is a higher accHMR than for a constant 0.5, on the same answers. The
arm `likelihood` states the chance that the policy gave its whole reply.

Stand-in: the base recipe's starting model answers, where the paper has a large one on its own task.
"""

from collections.abc import Hashable
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float
from ml_collections import ConfigDict

from rlx import Sweep, chain, hosts, recipes, use
from rlx.config import Component
from rlx.evals.measures import Evaluated
from rlx.rewards.votes import vote

Rule = Literal["constant", "likelihood", "agreement"]


def acc_hmr(stated: Float[np.ndarray, " N"], right: Bool[np.ndarray, " N"]) -> dict[str, float]:
    """`hmr`: the harmonic mean of doubt when wrong and confidence when right. Times accuracy."""
    doubt = 1 - stated[~right].mean() if (~right).any() else 1.0
    belief = stated[right].mean() if right.any() else 1.0
    hmr = 2 * doubt * belief / (doubt + belief) if doubt + belief else 0.0
    return {"hmr": float(hmr), "acc_hmr": float(right.mean() * hmr)}


def by_agreement(first: Hashable | None, second: Hashable | None) -> float:
    return 0.0 if None in (first, second) else 1.0 if first == second else 0.5


def confident(evaluated: Evaluated, rule: Rule, verifier: Component, mark: str) -> dict[str, float]:
    """Of each prompt's first sample."""
    rollouts, groups = evaluated.graded.rollouts, hosts.merge(evaluated.graded.samples).values()
    stated = {
        "constant": [0.5] * len(groups),
        "likelihood": np.exp(np.where(rollouts.mask, rollouts.logprobs, 0)[:, 0].sum(-1)),
        "agreement": [by_agreement(*(vote(verifier, s, mark) for s in own[:2])) for own in groups],
    }
    return acc_hmr(np.array(stated[rule]), evaluated.correct[:, 0])


def get_config(base: str = "tiny", rule: Rule = "agreement") -> ConfigDict:
    config = recipes.load(base)
    config.steps, config.evaluation.samples, config.evaluation.temperature = 0, 2, None
    verifier = next(iter(config.rewards.values())).fn
    measure = use(confident, rule=rule, verifier=verifier, mark=config.reply.answer_mark)
    config.evaluation.measures = chain(measure)
    return config


def get_sweep(base: str = "tiny") -> Sweep:
    rules: tuple[Rule, ...] = ("constant", "likelihood", "agreement")
    return Sweep({rule: get_config(base, rule) for rule in rules}, "acc_hmr")
