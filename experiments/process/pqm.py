"""PQM: a step's score is a Q-value, learned by ranking a solution's steps (arXiv:2410.11287).

Q is to rise along the right steps, and wrong ones are to lie a margin below them all. The baseline
classifies each step alone, by cross-entropy. A further arm does so by squared error, and the paper
does not expect it to win. All learn from the same hard Monte Carlo labels, which stand in for
Math-Shepherd's, and pick among 8 replies by the lowest step.
"""

import jax
from ml_collections import ConfigDict
from rlx.configs.process_rl import add_labels
from rlx.experiments._process import add_scorer, by_search, picking

from rlx import Sweep, data, losses, recipes, use, weighted
from rlx.losses import mean_over
from rlx.verdicts import Labels, Verdict, scoring


@scoring(labels="scores", steps=True)
def squared_error(verdict: Verdict, labels: Labels) -> losses.Term:
    """Between each step's label and the sigmoid of its reward."""
    errors = jax.nn.sigmoid(verdict.each) - labels.scores[..., None]
    return mean_over(errors**2, labels.scored, labels)


LOSSES = {
    "cross_entropy": losses.step_cross_entropy,
    "squared_error": squared_error,
    "pqm": losses.q_ranking,
}


def get_config(base: str = "tiny", loss: str = "pqm") -> ConfigDict:
    config = picking(base)
    rows = recipes.piped(add_labels(config), use(data.solutions.relabel, kind="hard"))
    # A sigmoid would keep the order, but round large Q-values to ties.
    add_scorer(config, rows, squash="none").loss = weighted(steps=LOSSES[loss])
    return config


def get_sweep(base: str = "tiny") -> Sweep:
    return by_search(4, **{loss: get_config(base, loss) for loss in LOSSES})
