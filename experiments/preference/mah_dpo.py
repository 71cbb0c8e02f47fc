"""MAH-DPO: one output head for each objective, mixed by the user when sampling.

The heads begin as noisy copies of the supervised model's, on one backbone. A pair goes only through
the head of its `objective`, a number from 0, and the loss is the mean over the heads present of
their mean DPO loss. The last job samples from five mixes of the heads' logits. `utility` is the
mean over the mixes of the objectives' rewards, weighed in the same way. The baseline is the
supervised model. The arm `pooled` is DPO on all pairs, which gives every user the same model.

On the testbed the objectives are right sums and brief replies, and scripts label and measure both.
On a file, a reward model for each objective stands in as its measure. No process reward model is
trained here. Given one, the paper's guided decoding is `search.beam_search` with n=5 and keep=1 in
`config.evaluation.search`, which runs at each mix.

    rlx sweep mah_dpo:dpo:pairs.jsonl --workdir runs/mah_dpo
"""

import copy
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict
from pydantic import PositiveFloat, PositiveInt
from rlx.configs._toys import is_tiny
from rlx.configs.tiny import get_sft
from rlx.experiments._learned import scorer_for
from rlx.experiments._scorers import as_stage, briefly
from rlx.experiments.preference._multi_head import HeadsSettings, Mixing, MultiHead
from rlx.experiments.preference._objectives import brevity, objective_pairs

from rlx import InputError, Sweep, data, losses, recipes, testbed, use, weighted
from rlx.config import Column, as_config, reference
from rlx.rewards import learned
from rlx.verdicts import Labels, Verdict, scoring

MIXES = tuple((1 - share, share) for share in (0.0, 0.25, 0.5, 0.75, 1.0))


def check_objective(columns: Mapping[str, Any], column: str, objectives: int, **_: Any) -> None:
    if (found := columns[column]) not in range(objectives):
        raise InputError(
            f"`{column}` should be an integer from 0 to {objectives - 1}, not {found}."
        )


@scoring(reads=("reference",), labels="pairs", check=check_objective)
def dpo_by_objective(
    verdict: Verdict,
    labels: Labels,
    beta: PositiveFloat = 0.1,
    column: Column = "objective",
    objectives: PositiveInt = 2,
) -> losses.Term:
    """DPO, in which each objective that is present counts the same, however many pairs it has."""
    routes = jax.nn.one_hot(jnp.int32(verdict.seen.columns[column]), objectives)
    pairs = (labels.compared.sum((1, 2))[:, None] * routes).sum(0)
    shares = pairs.sum() / jnp.maximum(pairs * (pairs > 0).sum(), 1)
    return losses.dpo(
        verdict, labels.replace(weights=labels.weights * (routes * shares).sum(1)), beta
    )


def pooled(base: str) -> ConfigDict:
    """Plain DPO as a stage, and the job that measures its samples."""
    dpo = briefly(base, 60)
    dpo.evaluation.by = "objective"
    config = recipes.like(dpo, recipes.defaults(reference(Mixing)))
    if is_tiny(dpo):
        dpo.stages.sft, dpo.prompts.max_tokens = get_sft("sums"), 36
        dpo.data = use(objective_pairs)
        dpo.evaluation.data = use(objective_pairs, part="held_out", count=56)
        tiny = recipes.load("tiny")
        recipes.like(tiny, config, "data", "prompts", "sampling", "grading", "evaluation")
        config.rewards, config.evaluation.samples = weighted(testbed.correct, brevity), 4
        config.stages = dpo.stages
    else:
        config.data, config.evaluation.data = copy.deepcopy((dpo.data, dpo.evaluation.data))
        config.stages, config.evaluation.limit = dpo.stages, 64
        config.prompts.max_tokens = dpo.prompts.max_tokens - config.sampling.max_tokens
        config.prompts.too_long = "drop"
        for k in range(len(MIXES[0])):
            own = use(data.steps.keep_between, column="objective", low=k, high=k)
            judge = scorer_for(config, recipes.piped(dpo.data, own), dpo.batch_size)
            config.stages[f"judge_{k}"] = judge
            config.rewards[f"objective_{k}"] = use(
                learned.reward_model, model=f"stage:judge_{k}", squash="sigmoid", weight=1.0
            )
    config.stages.dpo = as_stage(dpo)
    config.job, config.model.name, config.model.lora.rank = reference(Mixing), "stage:dpo", None
    config.objectives, config.mixes = tuple(config.rewards), MIXES
    return config


def get_config(base: str = "dpo") -> ConfigDict:
    config = pooled(base)
    dpo = config.stages.dpo
    dpo.job, dpo.backbone = reference(MultiHead), as_config(HeadsSettings())
    dpo.loss = weighted(preference=dpo_by_objective)
    config.model.name, config.heads = dpo.model.name, "stage:dpo"
    return config


def get_sweep(base: str = "dpo") -> Sweep:
    start = pooled(base)
    start.model.name = start.stages.dpo.model.name
    del start.stages.dpo
    return Sweep({"start": start, "pooled": pooled(base), "mah_dpo": get_config(base)}, "utility")
