"""GPM: replies are points in planes, and a signed area says which of two wins, so cycles fit.

The prompt gates the planes. On the testbed three replies beat each other in a ring, of which a
scalar reward can get two pairs in three at most. That stands in for intransitive human judgement.

On an RLHF recipe (`gpm:rlhf`, `gpm:rlhf:FILE`) it is the reward model, and the policy learns by
GPO: a sample's log-ratio to the policy that drew it is regressed on its mean preference against
its group, over beta. A step of two passes stands in for one of the paper's rounds, and beta is our
choice. That sweep compares the testbed's gold score, so on a file give `--metric`.
"""

import jax.numpy as jnp
from ml_collections import ConfigDict
from pydantic import PositiveFloat, PositiveInt
from rlx.configs._toys import is_tiny
from rlx.experiments._scorers import run_for

from rlx import Sweep, chain, credit, data, heads, losses, recipes, use, weighted
from rlx.testbed.ordering import BASE, FLOURISH
from rlx.testbed.problems import below, problems, spell
from rlx.types import weighted_sum


@losses.term(needs=("old_logprobs",), reads_advantage=True)
def gpo(tokens: losses.Tokens, batch: losses.Batch, beta: PositiveFloat = 0.1) -> losses.Term:
    reward, mask = weighted_sum(batch.advantages), batch.rollouts.mask
    assert batch.rollouts.old_logprobs is not None
    moved = jnp.where(mask, tokens.logprobs - batch.rollouts.old_logprobs, 0).sum(-1, keepdims=True)
    errors = moved - reward.per_token(batch.rollouts) / beta
    return losses.Term(errors**2, mask & reward.valid[..., None])


def cycles(part: data.Part = "train", count: PositiveInt = 1024) -> list[data.Row]:
    """An answer with a flourish beats a plain one, which beats a blank, which beats the first."""
    rows = []
    for digits, rng in problems(part, count, 2, 4, BASE):
        answer, first = spell(sorted(digits)), below(rng, 3)
        ring = [f"={answer}{FLOURISH}", f"={answer}", "=" + "_" * len(answer)]
        replies = ring[first:] + ring[:first]
        row = {"prompt": f"sort {spell(digits)}", "answer": answer, "completions": replies}
        rows.append(row | {"comparisons": [[0, 1], [1, 2], [2, 0]]})
    return rows


def scalar(base: str) -> ConfigDict:
    config = recipes.load(base)
    if "rm" in config.stages:
        config.epochs = 2
    elif is_tiny(config):
        config.data = use(cycles)
        config.evaluation.data = use(cycles, part="held_out", count=128)
        config.batch_size = 12
        run_for(config, 60)
    return config


def get_config(base: str = "reward_model") -> ConfigDict:
    config = scalar(base)
    scorer = config.stages.get("rm", config)
    scorer.head = use(heads.preference_embedding, gated=True)
    scorer.loss.preference.temperature = 0.1
    if scorer is not config:
        config.credit, config.loss = chain(credit.combine), weighted(gpo)
    return config


def get_sweep(base: str = "reward_model") -> Sweep:
    config = get_config(base)
    metric = "reward/quality" if "rm" in config.stages else "accuracy"
    return Sweep({"scalar": scalar(base), "gpm": config}, metric, seeds=4)
