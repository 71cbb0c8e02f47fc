"""On-policy distillation, on the prompts of any RL recipe: `distill`, or `distill:gsm8k`.

    rlx train distill --workdir runs/distill
    rlx train distill:gsm8k --workdir runs/distill --config.loss.distillation.teachers=runs/teacher

The student samples, and learns the teacher's distribution at each of its tokens. The recipe's
rewards are only measured; `--config.loss.policy.weight=1` trains on them too. On the testbed the
teacher is a stage that saw flawless demonstrations.
"""

import copy

from ml_collections import ConfigDict
from rlx.configs._toys import is_tiny

from rlx import losses, recipes, use

TEACHER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


def get_config(base: str = "tiny") -> ConfigDict:
    config, teacher = recipes.load(base), TEACHER
    if is_tiny(config):
        config.stages.teacher = stage = copy.deepcopy(config.stages.sft)
        stage.model.name, teacher = "stage:sft", "stage:teacher"
        for flaw in {"guesses", "slips", "filler", "omissions"} & set(stage.data):
            stage.data[flaw] = 0.0
    config.loss.policy.weight = 0.0
    config.loss.distillation = use(losses.distillation, teachers=(teacher,), weight=1.0)
    return config
