"""RT-OPD: on-policy distillation towards what the evidence adds to a teacher's beliefs.

With p the teacher's distribution and p0 the same without the evidence, the target is softmax(log p
+ alpha (log p - log p0)). The loss is the gold answer's cross-entropy, and 0.25 KL(student ||
target) where the teacher's own answer is right. The baseline has alpha = 0.

An image stands in for audio. A hint in the prompt names the colour in most training rows, and at
random in held-out ones. Ours: without its image, the prompt keeps the tokens that frame one.
"""

import random

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from ml_collections import ConfigDict
from rlx.experiments._judging import varied
from rlx.experiments._vision import BASE, add_stage, compared, on_task, part_of

from rlx import Sweep, chain, credit, data, losses, use, weighted
from rlx.config import ModelName
from rlx.data.forced import Forced
from rlx.models.reading import Prediction
from rlx.rewards.batch import Groups, batch_reward
from rlx.testbed import shapes
from rlx.testbed.drawing import COLOURS
from rlx.testbed.shapes import slip
from rlx.types import Rollouts


def to_target(student: Array, teachers: Array, tokens: Array, alpha: float) -> Array:
    with_it, without = teachers
    target = nn.log_softmax(with_it + alpha * (with_it - without))
    return (jnp.exp(student) * (student - target)).sum(-1)


def contrastive(
    tokens: losses.Tokens, batch: losses.Batch, teacher: ModelName, alpha: float = 1.0
) -> losses.Term:
    assert tokens.against
    values = tokens.against([teacher], lambda *own: to_target(*own, alpha), blind=[teacher])  # type: ignore[call-arg]
    return losses.Term(values * batch.advantages["gate"].values[..., None], batch.rollouts.mask)


def is_greedy(prediction: Prediction) -> Array:
    return prediction.chosen >= prediction.logits.max(-1)


def gold(groups: Groups) -> Rollouts:
    encode = groups.chat.encode_part
    return groups.force([[Forced(target=encode(row["answer"], ended=True))] for row in groups.rows])


@batch_reward(verifies=False)
def teacher_is_right(groups: Groups, teacher: ModelName) -> Float[np.ndarray, "B G"]:
    asked = gold(groups)
    is_right = groups.model(teacher).read(asked, is_greedy).sum(-1) == asked.mask.sum(-1)
    return is_right + np.zeros(groups.rollouts.lengths.shape)


def hinted(row: data.Row, rng: random.Random, wrong: float, follows: float = 0.0) -> list[data.Row]:
    hint = slip(rng, row["answer"], [*COLOURS], wrong)
    return [
        row
        | {"prompt": f"{hint}?", "completion": hint if rng.random() < follows else row["answer"]}
    ]


def get_config(base: str = BASE, alpha: float = 1.0) -> ConfigDict:
    def rows(part: str, count: int, **how: float) -> ConfigDict:
        return part_of(shapes.names, part, count, varied(hinted, **how))

    config = on_task(base, shapes.names, lessons=250)
    add_stage(config, "teacher", config.stages.sft).data = rows(
        "train", 2048, wrong=0.5, follows=0.3
    )
    config.stages.sft.data = rows("train", 2048, wrong=0.5, follows=0.7)
    config.data, config.evaluation.data = (
        rows("train", 256, wrong=0.3),
        rows("held_out", 128, wrong=1.0),
    )
    config.rewards.correct.weight = 0.0
    config.rewards.gate, config.credit = (
        use(teacher_is_right, teacher="stage:teacher"),
        chain(credit.unweighted),
    )
    config.loss = weighted(use(contrastive, teacher="stage:teacher", alpha=alpha, weight=0.25))
    config.imitation.targets = use(gold)
    return config


def get_sweep(base: str = BASE) -> Sweep:
    return compared(plain=get_config(base, 0.0), rt_opd=get_config(base))
