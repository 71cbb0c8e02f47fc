"""Clip and Delta: step rewards that cannot be earned by adding steps (arXiv:2410.15115).

Under a plain sum of a process reward model's scores, every harmless step pays. Clip keeps only how
far a score falls below the group's mean score. Delta pays each score less the next. The method is
Delta of the clipped scores, plus the outcome at the last step. The claim is less padding than under
the plain sum: fewer filler steps `.;` on the testbed, and elsewhere shorter replies.

Delta bounds a reply's sum. But the return from a step is still its own score, and 0 from the last.
So wherever the policy may answer, Delta alone pays more for one further harmless step.

Stand-ins: in place of PPO's critic, a step's return is compared with those of the group's other
replies at the same step. On the testbed the model learns from true labels, by which filler is
right, and every arm gets 40 updates and 40 tokens, so that padding has time and room. All seeds
share that model.
"""

from ml_collections import ConfigDict
from rlx.configs._toys import is_tiny
from rlx.experiments.process._step_scores import add_step_scores, solutions

from rlx import Sweep, chain, credit, losses, recipes, use, weighted
from rlx.config import Part


def refined(base: str, *refinements: Part, alpha: float = 1.0) -> ConfigDict:
    config = recipes.load(base)
    if is_tiny(config):
        config.steps, config.sampling.max_tokens = 40, 40
    add_step_scores(config, solutions(config), weight=alpha)
    config.credit = chain(
        *refinements,
        credit.combine_steps,
        credit.return_to_go,
        credit.leave_one_out,
        credit.on_steps,
        credit.whiten,
    )
    # A mean within each reply would itself be a cost on length.
    config.loss = weighted(policy=use(losses.clipped_surrogate, average="tokens"))
    return config


def get_config(base: str = "tiny") -> ConfigDict:
    return refined(base, credit.clip_steps, credit.step_delta)


def get_sweep(base: str = "tiny") -> Sweep:
    arms = {
        "plain_sum": refined(base),
        "outcome_only": refined(base, alpha=0.0),
        "clip": refined(base, credit.clip_steps),
        "delta": refined(base, credit.step_delta),
        "clip_delta": get_config(base),
    }
    metric = "reward/filler" if "filler" in arms["plain_sum"].rewards else "length"
    return Sweep(arms, metric, "min", seeds=4)
