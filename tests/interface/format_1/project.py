"""A user's file, as written for format version 1. It is never edited, and must always work."""

from rlx import Sweep, chain, credit, data, losses, recipes, use, weighted
from rlx.rewards import learned


def has_letter(completion, letter):
    return completion.count(letter) / 4


def small(config, path, steps):
    config.model.name, config.data = "model", use(data.load, path=path)
    config.steps, config.batch_size, config.prompts.max_tokens = steps, 2, 24
    config.optimizer.learning_rate = 1e-2
    config.compute.row_tokens, config.compute.pad_rows = 64, True
    config.keep_checkpoints = 1
    return config


def get_rl(steps):
    config = small(recipes.rl(), "rows.jsonl", steps)
    config.rewards = weighted(has_letter)
    config.sampling.group_size, config.sampling.max_tokens = 4, 8
    config.grading.workers = 0
    return config


def get_config():
    config = get_rl(steps=2)
    config.stages.sft = small(recipes.sft(), "rows.jsonl", steps=1)
    config.stages.taste = small(recipes.reward_model(), "pairs.jsonl", steps=1)
    config.model.name = "stage:sft"
    config.rewards.taste = use(learned.reward_model, model="stage:taste", weight=0.5)
    config.loss.kl = use(losses.kl, weight=0.1)
    return config


def get_sweep():
    plain, ranked = get_rl(steps=1), get_rl(steps=1)
    ranked.credit = chain(credit.combine, credit.ranks)
    plain.model.lora.rank = ranked.model.lora.rank = 2
    return Sweep({"plain": plain, "ranked": ranked}, metric="last:reward", seeds=2)
