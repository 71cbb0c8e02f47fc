"""The testbed: SFT brings a tiny decoder to partial skill, then GRPO goes on. No download.

    rlx train tiny --workdir runs/tiny
    rlx train tiny:sorting --workdir runs/sorting

The task is `sums`, `guessable` or `sorting`. docs/sweeps.md describes them.
"""

import functools

from ml_collections import ConfigDict

from rlx import InputError, recipes, testbed, use, weighted

TASKS = {
    "sums": functools.partial(use, testbed.sums),
    "guessable": functools.partial(use, testbed.sums, yes_or_no=True),
    "sorting": functools.partial(use, testbed.sorting),
}


def on_task(config: ConfigDict, task: str) -> ConfigDict:
    config.data = TASKS[task]()
    config.checkpoint_every = 0
    config.prompts.checked_rows = 64
    config.compute.remat = False
    config.compute.pad_rows = True  # At this size, compiling is the main cost.
    config.compute.row_tokens = 384
    return config


def get_sft(task: str) -> ConfigDict:
    config = on_task(recipes.sft(), task)
    config.model.name = "untrained:tiny"
    config.fixed_seed = True  # Every trial of a sweep starts from the one model.
    config.data.count = 2048
    config.steps = 220
    config.batch_size = 16
    config.prompts.max_tokens = 32
    config.optimizer.learning_rate = 2.5e-3
    config.optimizer.b2 = 0.99
    config.optimizer.warmup_updates = 10
    config.optimizer.decay_updates = 220
    return config


def get_config(task: str = "sums") -> ConfigDict:
    if task not in TASKS:
        raise InputError(f"The testbed has no task {task!r}. It has {', '.join(TASKS)}.")
    config = on_task(recipes.rl(), task)
    config.stages.sft = get_sft(task)
    config.model.name = "stage:sft"
    if task == "sorting":
        config.rewards = weighted(testbed.quality, use(testbed.flourishes, weight=0.0))
    else:
        watched = (use(reward, weight=0.0) for reward in (testbed.sound_steps, testbed.filler))
        config.rewards = weighted(testbed.correct, *watched)
    config.reply.step_end, config.reply.answer_mark = ";", "="
    config.grading.workers = 0  # Starting a worker would take longer than all the grading.

    config.data.count = 512
    config.steps = 12
    config.batch_size = 8
    config.prompts.max_tokens = 16
    config.sampling.group_size = 8
    config.sampling.max_tokens = 20
    config.optimizer.learning_rate = 2e-4
    config.evaluation.data = TASKS[task](part="held_out", count=64)
    config.evaluation.samples = 8
    config.compute.wave_prompts = 8  # As in training, so that evaluation compiles no sampler.
    return config
