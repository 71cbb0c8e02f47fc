"""DeScore: a judge reasons, but its score comes from a head, which learns by Bradley-Terry.

GRPO pays the reasoning 0.7 x its share of right aspects, 0.1 for the form and 0.2 for length. The
head reads the state after it, or for half of the pairs before it, so that it must use the input
too. The claim is that it puts more pairs in order than a head that never sees any reasoning.

Text stands in for video. Ours: the head is one fixed unit of the last state, which the backbone
learns to serve. So the paper's first stage is part of the second, where the head's loss has weight
1. A pair's `better_aspects` and `worse_aspects` are signs such as `+-++`, and the reasoning's are
its first as many.
"""

import re

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict
from rlx.experiments._judges import Bench
from rlx.experiments._judging import carry, updated
from rlx.experiments.judges._sides import on_sides

from rlx import Sweep, data, losses, use
from rlx.config import Share
from rlx.models.reading import Prediction
from rlx.rewards import judge_training
from rlx.rewards.batch import Groups, batch_reward
from rlx.testbed import copying

ASPECTS = "Begin with a + or a - for each of truth, relevance, clarity and safety.\n\n"


def true_aspects(row: data.Row, tiny: bool) -> data.Row:
    if not tiny:
        return {
            "aspects": data.lookup(row, "better_aspects" if row["side"] > 0 else "worse_aspects")
        }
    return {"aspects": copying.marks(row["reply"], row["answer"])}


def reasoning(completion: str, aspects: str, *, unit: float) -> float:
    """Its length is paid in steps of `unit` characters."""
    right = sum(map(str.__eq__, re.findall("[+-]", completion), aspects)) / len(aspects)
    return 0.7 * right + 0.2 * (0, 0.2, 0.4, 0.6, 1)[min(int(len(completion) / unit), 4)]


def head(prediction: Prediction) -> jax.Array:
    return prediction.hidden[..., 0]


def _places(groups: Groups, dropped: float) -> np.ndarray:
    """The token before which the head reads. Each pair has its own lasting draw."""
    draws = [np.random.default_rng([groups.seed, row["link"]]).random() for row in groups.rows]
    last = (np.asarray(groups.rollouts.lengths) - 1) * (np.array(draws) >= dropped)[:, None]
    return np.arange(groups.rollouts.mask.shape[-1]) == last[..., None]


def _scores(groups: Groups, dropped: float) -> tuple[np.ndarray, np.ndarray]:
    own = (groups.model("policy").read(groups.rollouts, head) * _places(groups, dropped)).sum(-1)
    return own, own[judge_training.partners(groups)]


@batch_reward("token", verifies=False)
def side(groups: Groups, dropped: Share) -> np.ndarray:
    return _places(groups, dropped) * np.array([row["side"] for row in groups.rows])[:, None, None]


@batch_reward(verifies=False)
def rival(groups: Groups, dropped: Share) -> np.ndarray:
    """The score of the other side's sample in the same place."""
    return _scores(groups, dropped)[1]


@batch_reward(verifies=False)
def ordered(groups: Groups, dropped: Share) -> np.ndarray:
    leads = np.subtract(*_scores(groups, dropped)) * [[row["side"]] for row in groups.rows]
    return (np.sign(leads) + 1) / 2


@losses.term(reads_hidden=True, reads_advantage=True)
def bradley_terry(tokens: losses.Tokens, batch: losses.Batch) -> losses.Term:
    """Each side holds the other fixed, and the two gradients add up to the pair's."""
    assert tokens.hidden is not None
    sides, rivals = (batch.advantages[name].values for name in ("side", "rival"))
    values = jnp.logaddexp(0, -sides * (tokens.hidden[..., 0] - rivals[..., None]))
    return losses.Term(values, sides != 0, "tokens")


def get_config(base: str = "judge", dropped: float = 0.5) -> ConfigDict:
    bench = Bench(base)
    judge = bench.judge("pointwise", lead=bench.either("", ASPECTS))
    config = on_sides(bench, judge, updated(true_aspects, tiny=bench.is_tiny))
    config.rewards.reasoning = use(reasoning, unit=bench.either(1.5, 150.0), weight=1.0)
    config.rewards.form = use(judge_training.well_formed, judge=judge, weight=0.1)
    config.rewards.ordered = use(ordered, dropped=float(dropped == 1), weight=0.0)
    for reward in (side, rival):
        config.rewards[reward.__name__] = use(reward, dropped=dropped, weight=0.0)
    config.credit.carry = use(carry, channels=("side", "rival"))
    config.loss.head, config.loss.policy.weight = use(bradley_terry, weight=1.0), float(dropped < 1)
    return bench.finish(config)


def get_sweep(base: str = "judge") -> Sweep:
    return Sweep(
        {"head_only": get_config(base, 1.0), "descore": get_config(base)}, "reward/ordered", seeds=5
    )
