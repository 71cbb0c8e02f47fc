"""StableReinforce: REINFORCE++ for a judge, without its spikes.

Log-ratios are clamped to ±log 1000, and whitened advantages beyond ±3 become 0. A right verdict is
paid half as much again if a referee finds that it follows from the reasoning. The baseline is
REINFORCE++ on the verdict and the form. Both take two updates a batch.

Text stands in for images. The referee is a frozen judge that names the winner from the reasoning,
and all seeds share it.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict
from rlx.experiments._judges import Bench
from rlx.experiments.judges._reasons import heard, listener

from rlx import Sweep, chain, credit, losses, use, weighted
from rlx.config import Component
from rlx.losses import old_logprobs
from rlx.rewards import judge_training
from rlx.rewards.batch import Groups, batch_reward
from rlx.types import Rollouts, Scores


@batch_reward(verifies=False)
def consistent(groups: Groups, judge: Component, referee: Component) -> Float[np.ndarray, "B G"]:
    """1 for a right verdict that the referee reaches too."""
    verdicts, chances = heard(groups, judge, referee)
    return 1.0 * np.asarray(groups.rollouts.correct) * (np.abs(verdicts - chances) < 0.5)


def without_outliers(scores: Scores, rollouts: Rollouts, limit: float = 3.0) -> Scores:
    return credit.each(
        scores, (), lambda c: c.replace(values=jnp.where(jnp.abs(c.values) > limit, 0, c.values))
    )


def clamped(
    tokens: losses.Tokens, batch: losses.Batch, term: Component, ratio: float = 1000.0
) -> losses.Term:
    old, limit = old_logprobs(tokens, batch), jnp.log(ratio)
    return term(
        tokens.replace(logprobs=old + jnp.clip(tokens.logprobs - old, -limit, limit)), batch
    )


def get_config(base: str = "judge", stable: bool = True) -> ConfigDict:
    bench = Bench(base)
    config, judge = bench.on_pairs(bench.cold("pairwise")), bench.judge("pairwise")
    config.rewards.form = use(judge_training.well_formed, judge=judge, weight=0.5)
    config.credit, config.minibatches = chain(credit.combine, credit.whiten), 2
    config.loss = weighted(policy=use(losses.clipped_surrogate, average="tokens"))
    if stable:
        config.rewards.consistent = use(
            consistent, judge=judge, referee=listener(bench), weight=0.5
        )
        config.credit.without_outliers = use(without_outliers)
        config.loss = weighted(
            policy=use(clamped, term=use(losses.clipped_surrogate, average="tokens"))
        )
    return bench.finish(config)


def get_sweep(base: str = "judge") -> Sweep:
    return Sweep(
        {"reinforce_pp": get_config(base, False), "stablereinforce": get_config(base)}, seeds=6
    )
