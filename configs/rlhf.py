"""SFT, a reward model, and RL against that: on the testbed, or as `rlhf:FILE` on your pairs.

    rlx train rlhf --workdir runs/rlhf
    rlx train rlhf:pairs.jsonl --workdir runs/rlhf --model Qwen/Qwen3-0.6B

SFT imitates the chosen replies, the reward model starts from that model, and RL answers the same
prompts. Only the learned reward counts. On the testbed the comparisons are between the SFT model's
own samples, the gold score `quality` stands in for the people who would make them, and RL only
watches it.
"""

from ml_collections import ConfigDict

from rlx import data, recipes, testbed, use
from rlx.rewards import learned


def on_file(file: str) -> ConfigDict:
    """Every stage holds out the same prompts."""
    config = recipes.rl()
    config.stages.sft = sft = recipes.load(f"sft:{file}")
    config.data = use(data.load, path=file, held_out=0.1)
    config.evaluation.data = use(data.load, path=file, held_out=0.1, part="held_out")
    for job, source in ((sft, config), (sft.evaluation, config.evaluation)):
        job.data = recipes.piped(source.data, data.pairs.winners)
    sft.prompts.too_long = config.prompts.too_long = "drop"
    config.model.name = "stage:sft"
    config.evaluation.limit = 64
    config.loss.kl.weight = 0.05
    return config


def on_testbed() -> ConfigDict:
    config = recipes.load("tiny:sorting")
    label = recipes.like(config, recipes.labelling(), "prompts", "sampling", "rewards", "grading")
    label.data, label.sample, label.batch_size = use(testbed.sorting, count=1024), True, 64
    label.fixed_seed = True  # Like a data set, it is the same for every trial of a sweep.
    config.stages.label = label
    config.loss.kl.weight = 0.1
    return config


def get_config(file: str | None = None) -> ConfigDict:
    config = on_file(file) if file else on_testbed()
    config.stages.rm = rm = recipes.load(f"reward_model:{file or ''}")
    rm.stages, rm.model.name = {}, "stage:sft"
    if not file:
        every_pair = use(data.pairs.from_scores, which="all")
        rm.data = recipes.piped(recipes.written_by("label"), every_pair)
        rm.prompts.max_tokens = 40
    for reward in config.rewards.values():
        reward.weight = 0.0
    config.rewards.learned = use(learned.reward_model, model="stage:rm", weight=1.0)
    return config
