"""A tiny vision-language model learns from pixels under GRPO. No download.

    rlx train tiny_vlm --workdir runs/tiny_vlm
    rlx train tiny_vlm:boxes --workdir runs/boxes

The task is `names`, `counts`, `boxes`, `charts`, `tables` or `clips`. In `names`, SFT shows only
random colours, so all that the model learns of images comes from the reward. In the others it
imitates answers of which some are wrong. docs/vision.md describes them.
"""

from collections.abc import Callable
from typing import Any

from ml_collections import ConfigDict
from rlx.configs._toys import tiny_on

from rlx import InputError, losses, rewards, use, weighted
from rlx.testbed import drawing, shapes

TASKS: dict[str, tuple[Callable[..., Any], Callable[..., float]]] = {
    "names": (shapes.names, shapes.correct),
    "counts": (shapes.counts, shapes.correct),
    "boxes": (shapes.boxes, rewards.box_iou),
    "charts": (shapes.charts, shapes.correct),
    "tables": (shapes.tables, rewards.table_similarity),
    "clips": (shapes.clips, rewards.interval_iou),
}


def on_images(task: Any, prompt_tokens: int = 48, reply_tokens: int = 16) -> ConfigDict:
    """`tiny` with the model that has eyes. The caller sets the rewards."""
    config = tiny_on(task, prompt_tokens, reply_tokens)
    sft = config.stages.sft
    sft.model.name, sft.steps, sft.optimizer.decay_updates = "untrained:tiny_vlm", 600, 600
    sft.data.count = 4096
    for job in (config, sft):
        job.prompts.images.coordinates = drawing.FRAME
    return config


def get_config(task: str = "names") -> ConfigDict:
    if task not in TASKS:
        raise InputError(f"The testbed has no task {task!r}. It has {', '.join(TASKS)}.")
    config = on_images(TASKS[task][0])
    config.rewards = weighted(correct=TASKS[task][1])
    if task == "names":
        sft = config.stages.sft
        sft.data, sft.steps = use(shapes.names, count=1024, errors=1.0), 60
        sft.optimizer.decay_updates, config.steps = 60, 250
        config.optimizer.learning_rate, config.sampling.max_tokens = 5e-4, 4
        # Without it, the model stops trying some colours before it can tell them apart.
        config.loss.kl = use(losses.kl, weight=0.2)
    return config
