"""Full fine-tuning with GRPO on GSM8K at pod scale: `pod:1.5b`, `pod:8b` or `pod:32b`.

    rlx plan pod:1.5b --topology v5e:2x4
    rlx plan pod:8b --topology v5e:8x8
    rlx plan pod:32b --topology v6e:16x16
    rlx plan pod:8b+rm --topology v5e:8x8       # Paid by an 8B reward model as well.
    rlx plan pod:vl-7b --topology v5e:8x8       # As if each prompt were one image.

256 prompts x 8 samples of 1,024 + 2,048 tokens, with a reference. These have never run on a
pod, and their learning rate is not tuned. docs/performance.md has the memory figures.
"""

from ml_collections import ConfigDict

from rlx import InputError, recipes, use
from rlx.rewards import learned

REWARD_MODEL = "Skywork/Skywork-Reward-V2-Qwen3-8B"
# The model, its tensor axis, and the samples that each data shard decodes at once.
SIZES = {
    "1.5b": ("Qwen/Qwen2.5-1.5B-Instruct", 2, 128),
    "8b": ("Qwen/Qwen3-8B", 4, 64),
    "vl-7b": ("Qwen/Qwen2.5-VL-7B-Instruct", 4, 64),
    "32b": ("Qwen/Qwen3-32B", 8, 64),
}


def get_config(size: str = "1.5b") -> ConfigDict:
    if (policy := size.lower().removesuffix("+rm")) not in SIZES:
        raise InputError(f"pod:{size} does not exist. Choose from: {', '.join(SIZES)}.")
    config = recipes.load("gsm8k")
    config.model.name, config.mesh.tensor, config.compute.slots = SIZES[policy]
    config.batch_size = 256
    config.prompts.max_tokens = 1024
    config.sampling.max_tokens = 2048
    config.optimizer.learning_rate = 1e-6
    config.evaluation.limit = None
    config.checkpoint_every = 10
    config.compute.row_tokens = 1024 + 8 * 2048  # A whole group, so its prompt is computed once.
    config.compute.logit_chunk = 1024
    if policy != size.lower():
        config.rewards.learned = use(learned.reward_model, model=REWARD_MODEL, weight=0.1)
    return config
