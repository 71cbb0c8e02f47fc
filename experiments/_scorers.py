"""What the experiments that train a reward model, or train on preferences, share."""

import copy

from ml_collections import ConfigDict
from rlx.configs._toys import is_tiny

from rlx import chain, data, optimizers, recipes, use, weighted
from rlx.evals import scorers
from rlx.rewards import learned
from rlx.testbed.preferences import glaring_pairs


def run_for(job: ConfigDict, steps: int) -> None:
    job.steps = job.optimizer.decay_updates = steps


def scale_rates(job: ConfigDict, factors: dict[str, float], rest: float = 1.0) -> None:
    job.optimizer = use(optimizers.scaled, optimizer=job.optimizer, factors=factors, rest=rest)


def briefly(base: str, steps: int) -> ConfigDict:
    """The base recipe, on the testbed with fewer steps."""
    if is_tiny(config := recipes.load(base)):
        run_for(config, steps)
    return config


def on_glaring_pairs(base: str) -> ConfigDict:
    """The base recipe, on the testbed with mistakes that a reward model learns in 60 steps."""
    if is_tiny(config := briefly(base, 60)):
        config.data = use(glaring_pairs)
        config.evaluation.data = use(glaring_pairs, part="held_out", count=256)
    return config


def with_noisy_labels(base: str) -> ConfigDict:
    """On the testbed, training pairs tend to favour the longer side, and a quarter is flipped."""
    config = on_glaring_pairs(base)
    config.evaluation.measures = chain(scorers.length_correlation)
    if is_tiny(config):
        config.data.spurious = 0.8
        config.data = recipes.piped(config.data, use(data.pairs.flip, share=0.25))
    return config


def as_stage(config: ConfigDict) -> ConfigDict:
    """A copy of the config's own job."""
    job = copy.deepcopy(config)
    job.stages = {}
    return job


def split_off(config: ConfigDict, name: str) -> ConfigDict:
    """A copy of the job as it stands, which becomes the stage that `config` starts from."""
    config.stages[name], config.model.name = as_stage(config), f"stage:{name}"
    return config.stages[name]


def add_scores(config: ConfigDict, rows: ConfigDict, squash: str = "none") -> ConfigDict:
    """Those rows, with the `scores` of the reward model that `config` trains as it now stands.

    It adds the stages `plain` and `scored`. They stand for a model that exists already, so all
    seeds share them.
    """
    config.stages.plain = plain = as_stage(config)
    config.stages.scored = scored = recipes.like(config, recipes.labelling(), "prompts")
    scored.data, scored.batch_size, scored.grading.workers = rows, 64, 0
    scored.model.lora.rank, scored.prompts.too_long = None, "drop"
    scored.rewards = weighted(use(learned.reward_model, model="stage:plain", squash=squash))
    plain.fixed_seed = scored.fixed_seed = True
    return recipes.written_by("scored")
