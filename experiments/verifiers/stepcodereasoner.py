"""StepCodeReasoner: credit for each state that is predicted in a program's run (arXiv:2605.11922).

A state's advantage is its z-score among the group's predictions of it, plus a bonus if it is right,
which grows with the share of the later states that are. The claim is that more states are right
than under GRPO on the result alone. We follow others' notes on the paper. Ours: a state's advantage
goes on the tokens of its step, and the result's on those after the last step. Stand-ins: the tiny
decoder traces four additions, and writes no reasoning.

    rlx sweep stepcodereasoner:mbpp_traces:data/mbpp/mbpp.jsonl --workdir runs/stepcodereasoner
"""

import jax.numpy as jnp
from ml_collections import ConfigDict
from pydantic import NonNegativeFloat
from rlx.experiments._comparison import beside
from rlx.experiments.verifiers import _straight_lines

from rlx import Sweep, chain, credit, use
from rlx.types import Rollouts, Scores


@credit.transform(min_group_size=2)
def state_advantages(scores: Scores, rollouts: Rollouts, bonus: NonNegativeFloat = 0.3) -> Scores:
    """z(r) + bonus * r * (1 + the mean of the later r). The bonus is not centred."""
    states = credit.pick(scores, "states", "item")
    counted = states.counted(rollouts)
    right = jnp.where(counted, states.values, 0)
    later, count = (x.sum(-1, keepdims=True) - x.cumsum(-1) for x in (right, counted))
    z = credit.standardize(scores, rollouts, channels=("states",))["states"].values
    values = z + bonus * right * (1 + later / jnp.maximum(count, 1))
    return scores | {"states": states.replace(values=values)}


@credit.transform(needs=("steps",))
def on_answer(scores: Scores, rollouts: Rollouts) -> Scores:
    """Keeps `correct` to the reply's last part: its answer, or the step at which it broke off."""
    assert rollouts.steps is not None
    correct = credit.pick(scores, "correct", "sample")
    last = jnp.where(rollouts.mask, rollouts.steps, 0).max(-1, keepdims=True)
    values = jnp.where(rollouts.steps == last, correct.per_token(rollouts), 0)
    return scores | {"correct": correct.replace(values=values)}


def get_config(base: str = "tiny") -> ConfigDict:
    config = _straight_lines.recipe(base)
    config.rewards.states.weight = 1.0
    config.credit = chain(
        state_advantages,
        use(credit.on_steps, uneven=True),
        use(credit.standardize, channels=("correct",)),
        on_answer,
        credit.combine,
    )
    return config


def get_sweep(base: str = "tiny") -> Sweep:
    grpo = _straight_lines.recipe(base)
    return beside("stepcodereasoner", get_config(base), grpo, metric="reward/states")
