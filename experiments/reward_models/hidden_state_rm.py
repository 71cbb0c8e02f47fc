"""Hidden-state regularisation: a reward model whose backbone stays a language model.

The reward comes from an MLP. A hundredth of the loss is -log sigmoid(0.1 log p(chosen)), through
the language-model head, which LoRA leaves frozen, so only the hidden states can satisfy it. For
the paper's other text losses, put `losses.dpo` in its place, `summed_gap`, or set `beta=None`.

The baseline has the same head and adapters. On the testbed, few pairs of two or three digits stand
in for one domain, and pairs of four for another. Both arms also report their perplexity.
"""

from ml_collections import ConfigDict
from pydantic import PositiveFloat
from rlx.configs._toys import is_tiny
from rlx.experiments._scorers import run_for

from rlx import Sweep, chain, data, heads, losses, recipes, use
from rlx.evals import scorers
from rlx.recipes import piped
from rlx.verdicts import Labels, Verdict, scoring


@scoring(reads=("logprobs",), labels="pairs")
def summed_gap(verdict: Verdict, labels: Labels, beta: PositiveFloat = 0.1) -> losses.Term:
    """DPO without a reference."""
    assert verdict.seen.logprobs is not None
    return losses.bradley_terry(Verdict(beta * verdict.seen.logprobs), labels)


def unregularized(base: str) -> ConfigDict:
    config = recipes.load(base)
    config.head = use(heads.mlp, width=1024, dropout=0.1)
    config.model.lora.rank, config.model.lora.alpha = 32, 64.0
    config.evaluation.measures = chain(scorers.perplexity)
    if is_tiny(config):
        config.data.count, config.data.longest = 512, 3
        config.evaluation.data.count = 768
        run_for(config, 100)
        longer = use(data.steps.keep_between, column="difficulty", low=4.0)
        config.evaluation.data = piped(config.evaluation.data, longer)
    return config


def get_config(base: str = "reward_model") -> ConfigDict:
    config = unregularized(base)
    config.loss.preference.weight = 0.99
    config.loss.text = use(losses.language_model, beta=0.1, per_token=False, weight=0.01)
    return config


def get_sweep(base: str = "reward_model") -> Sweep:
    return Sweep({"plain": unregularized(base), "regularized": get_config(base)}, seeds=4)
