"""Monte Carlo step labels, a process reward model, and RL with its step credit, on any RL recipe.

    rlx train process_rl --workdir runs/process
    rlx train process_rl:gsm8k --workdir runs/process
    rlx sweep process_rl --workdir runs/process-sweep

Such labels estimate the chance of a correct end. So the model stands for a critic: a step is
credited by how far it moved that chance, and by the outcome. The sweep compares that with the base
recipe's GRPO on as many samples. The tokens for the labels come on top.

The stages copy the base's model, sampling and steps, and later overrides do not reach them. To
change those, write a base of your own: `process_rl:mine.py`.
"""

from ml_collections import ConfigDict
from rlx.configs._toys import is_tiny

from rlx import chain, credit, data, recipes, testbed, use
from rlx.rewards import process

TASK = ("prompts", "sampling", "reply", "rewards", "reward_sources", "correctness", "grading")


def add_labels(config: ConfigDict, prompts: int = 512) -> ConfigDict:
    """Adds the stage `label`, which tries the starting model's steps, and returns its rows."""
    label = recipes.like(config, recipes.step_labelling(), *TASK, "batch_size")
    label.data = recipes.piped(config.data, use(data.steps.take, count=prompts))
    label.model.lora.rank, label.steps = None, 1 if is_tiny(config) else 16
    label.fixed_seed = True  # Like a data set, it is the same for every trial of a sweep.
    config.stages.label = label
    return recipes.written_by("label")


def add_prm(config: ConfigDict, rows: ConfigDict, name: str = "prm") -> ConfigDict:
    """Adds and returns a stage that makes the starting model a process reward model of `rows`."""
    prm = recipes.like(config, recipes.load("prm" if is_tiny(config) else "prm:-"), "prompts")
    prm.stages, prm.data, prm.evaluation.data = {}, rows, None
    prm.backbone.separator = ""  # It reads the steps as the policy writes them.
    prm.prompts.max_tokens = config.prompts.max_tokens + 2 * config.sampling.max_tokens
    prm.steps = prm.steps if is_tiny(config) else 500
    prm.fixed_seed = True
    config.stages[name] = prm
    return prm


def get_config(base: str = "tiny") -> ConfigDict:
    config = recipes.load(base)
    prm = add_prm(config, add_labels(config))
    if "sound_steps" in config.rewards:
        prm.evaluation.data = use(testbed.solved_sums, part="held_out", count=512)
    else:
        prm.data.held_out, prm.evaluation.data = 0.1, recipes.written_by("label")
        prm.evaluation.data.update(held_out=0.1, part="held_out")
    config.rewards.prm = use(process.process_reward, model="stage:prm", weight=0.0)
    config.credit = chain(
        use(credit.step_gae, values="prm", lam=0.5),
        use(credit.standardize, pool="steps"),
        credit.on_steps,
    )
    return config
