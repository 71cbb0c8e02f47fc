"""Pointwise judges that learn from pairs, whose two sides are groups of one batch."""

from ml_collections import ConfigDict
from rlx.experiments._judges import Bench

from rlx import use
from rlx.config import Part
from rlx.judges import lessons
from rlx.rewards import judge_training


def on_sides(bench: Bench, judge: ConfigDict, *steps: Part) -> ConfigDict:
    """RL from the cold start, paid by nothing yet.

    It watches `ordered`: the chance that one sampled rating of each side puts a pair in order.
    """
    train, held_out = (
        bench.questions(rows, judge, use(lessons.replies, linked=True), *steps)
        for rows in (bench.rated(), bench.rated("held_out", 64))
    )
    config = bench.grpo(judge, bench.cold("pointwise"), train, held_out)
    config.prompts.linked, config.rewards.right.weight = 2, 0.0
    config.rewards.ordered = use(
        judge_training.beats_other_side, judge=judge, rule="share", weight=0.0
    )
    return config


def untrained(bench: Bench) -> ConfigDict:
    config = on_sides(bench, bench.judge("pointwise"))
    config.steps, config.rewards.ordered.weight = 0, 1.0
    return bench.finish(config)
