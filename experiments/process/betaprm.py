"""BetaPRM: a step gets a Beta distribution over its chance, so a search knows what to doubt.

It learns from the counts of correct continuations, by their Beta-Binomial likelihood. The baseline
learns their shares by cross-entropy, and picks among 16 replies by the mean step. The arm `beta`
picks among the same 16 by the mean of chance - doubt / 2. The arm `adaptive` draws 4 at a time,
stops once one leads beyond doubt, and otherwise rewrites the best rival from its weak step. It is
meant to be as accurate for fewer `search/pick/tokens`.

The stage `prm` says how well the doubt follows the error on held-out steps. Text stands in for the
paper's problems with images.
"""

import copy

import numpy as np
from ml_collections import ConfigDict
from rlx.configs.process_rl import add_labels
from rlx.experiments._process import add_scorer, by_search, searching

from rlx import InputError, Sweep, data, heads, losses, recipes, use, weighted
from rlx.evals import search
from rlx.evals.scorers import Judged
from rlx.evals.steps import chances
from rlx.rewards import process

N = 16


def doubt_and_error(judged: Judged) -> dict[str, float]:
    """Pearson's correlation of the stated deviation with |chance - label|, over labelled steps.

    `chance_correlation` is that of sqrt(chance (1 - chance)), which needs no concentration.
    """
    if judged.verdict.variance is None:
        raise InputError("The measure needs a head that states a variance, such as heads.beta.")
    known, chance = np.asarray(judged.labels.scored), chances(judged)[0]
    errors = np.abs(chance - np.asarray(judged.labels.scores))[known]

    def correlation(variances: np.ndarray) -> float:
        pairs = np.stack([np.sqrt(variances[known]), errors])
        has_spread = known.any() and np.ptp(pairs, axis=1).all()
        return float(np.corrcoef(pairs)[0, 1]) if has_spread else np.nan

    return {
        "doubt_correlation": correlation(np.asarray(judged.verdict.variance)),
        "chance_correlation": correlation(chance * (1 - chance)),
    }


def get_config(base: str = "tiny", batch: int = 4) -> ConfigDict:
    config = searching(base, use(search.adaptive, n=N, batch=batch))
    rows = add_labels(config)
    config.stages.held_out = held_out = copy.deepcopy(config.stages.label)
    held_out.data = recipes.piped(config.evaluation.data, use(data.steps.take, count=32))
    prm = add_scorer(config, rows)
    prm.head, prm.loss = use(heads.beta), weighted(steps=losses.beta_binomial)
    prm.evaluation.data = recipes.written_by("held_out")
    prm.evaluation.measures.doubt = use(doubt_and_error)
    config.rewards.doubt = use(process.step_uncertainty, model="stage:prm", weight=0.0)
    return config


def get_sweep(base: str = "tiny") -> Sweep:
    point = searching(base, use(search.best_of_n, n=N, how="mean"))
    add_scorer(point, add_labels(point))
    return by_search(point=point, beta=get_config(base, batch=N), adaptive=get_config(base))
