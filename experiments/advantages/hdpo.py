"""HDPO: thrift with tools has an advantage of its own, among the right samples only.

Accuracy is 0.9 correct + 0.1 form, and thrift is 1 / (calls + 1). Each has its own clipped loss,
and the second weighs 0.15. The baseline has only the first, and `penalty` takes 0.1 a call off the
reward. The claim is fewer calls; each trial also gives the accuracy. All arms take two updates a
batch.

Text stands in for images, and finishing for the form.
"""

from ml_collections import ConfigDict
from rlx.experiments._judging import carry

from rlx import Sweep, credit, losses, recipes, rewards, use
from rlx.config import Component
from rlx.envs import Turn


def thrift(turns: list[Turn]) -> float:
    return 1 / (sum(turn.calls for turn in turns) + 1)


def of_channel(
    tokens: losses.Tokens, batch: losses.Batch, term: Component, channel: str
) -> losses.Term:
    return term(
        tokens, batch.replace(advantages={channel: batch.advantages[channel].replace(weight=1.0)})
    )


def get_config(base: str = "tiny_lookup", method: str = "hdpo") -> ConfigDict:
    config = recipes.load(base)
    config.rewards.correct.weight, config.minibatches = 0.9, 2
    config.rewards.form = use(rewards.finished, weight=0.1)
    config.rewards.calls.weight = -0.1 if method == "penalty" else 0.0
    if method == "hdpo":
        config.rewards.thrift = use(thrift, weight=0.0)
        config.credit.thrift = use(credit.standardize, among="correct", channels=("thrift",))
        config.credit.carry = use(carry, channels=("thrift",))
        config.loss.thrift = use(
            of_channel, term=losses.clipped_surrogate, channel="thrift", weight=0.15
        )
    return config


def get_sweep(base: str = "tiny_lookup") -> Sweep:
    return Sweep(
        {name: get_config(base, name) for name in ("grpo", "penalty", "hdpo")},
        "reward/calls",
        "min",
    )
