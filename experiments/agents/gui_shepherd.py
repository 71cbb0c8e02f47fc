"""GUI-Shepherd: a judge gives a verdict on every action, and PPO follows those over the turns.

The judge imitates labelled verdicts with their reasons, of which a tenth is wrong, and it samples.
Each turn earns its verdict, and 0.1 for a known action. The baseline earns the outcome, flipped as
often. The claim is more success; each trial also gives the number of turns.

The corridor stands in for screens, and a script for the people who labelled. Of the paper's three
uses this is the first. The second is GRPO with `max_turns=1`, and the third `agentrm`'s beam of
width 1.
"""

import copy
import random
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict
from rlx.experiments._judging import pipe, varied
from rlx.experiments.agents._tasks import own_task

from rlx import Sweep, chain, credit, data, recipes, rewards, use
from rlx.envs import Turn
from rlx.envs.demonstrations import episodes_of
from rlx.judges import lessons
from rlx.rewards import turns
from rlx.rewards.batch import Groups, batch_reward
from rlx.testbed import copying, corridor


def labelled(row: data.Row, rng: random.Random) -> Iterator[data.Row]:
    for turn in episodes_of(row)[0]:
        best = corridor.best_action(turn.seen or row["prompt"])
        verdict = [float((turn.action == best) != (rng.random() < 0.1))]
        yield {
            "prompt": row["prompt"],
            "seen": turn.seen,
            "reply": turn.action,
            "verdict": verdict,
            "best": best,
        }


def reason(row: data.Row, rng: random.Random) -> str:
    return row["best"] + row["reply"]


@rewards.stepwise
def form(turns: list[Turn]) -> list[float]:
    return [float(turn.action in [*corridor.ACTIONS]) for turn in turns]


@batch_reward(verifies=False)
def noisy_outcome(groups: Groups) -> Float[np.ndarray, "B G"]:
    correct = np.asarray(groups.rollouts.correct)
    return 1.0 * (correct != (groups.rng().random(correct.shape) < 0.1))


def get_config(base: str = "tiny", by_step: bool = True) -> ConfigDict:
    bench, config = own_task(base, corridor.starts, corridor.Corridor, corridor.script, 8)
    config.rewards.correct.weight, config.critic = 0.0, recipes.critic()
    config.critic.optimizer.learning_rate = 5 * config.optimizer.learning_rate
    config.credit = chain(use(credit.critic_step_gae, discount=0.99), credit.whiten)
    config.loss.policy.average = "tokens"
    if by_step:
        judge = copying.judge("verifying", template="{prompt}{seen}|{reply}", temperature=1.0)
        played = bench.stages["sft"].data
        rows = pipe(
            played.source,
            played.steps.scripted,
            varied(labelled),
            use(lessons.questions, judge=copy.deepcopy(judge), critic=reason),
        )
        judge.model = bench.sft("judge", rows, bench.start, 500, shared=True)
        config.rewards.verdicts = use(turns.judged_turns, judge=judge, failed=0.0, weight=1.0)
        config.rewards.form = use(form, weight=0.1)
    else:
        config.rewards.outcome = use(noisy_outcome, weight=1.0)
    return bench.finish(config)


def get_sweep(base: str = "tiny") -> Sweep:
    return Sweep({"outcome": get_config(base, False), "gui_shepherd": get_config(base)}, seeds=6)
