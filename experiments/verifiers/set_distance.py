"""Set-distance rewards: a report is an unordered set of sentence embeddings.

GRPO is paid 1 - the Chamfer distance to the reference, and the baseline for an exact match. Both
get 0.1 for finishing, which stands in for the format term. The claim is on the base's `correct`: on
the testbed, the F1 of the findings. There an exact match also needs the reference's order.

The method's arm also reports two searches that see no reference. `nearest` picks the reply that is
closest to a bank of training reports, to set against the random pick of `accuracy`. `pruned` drops
the farther half after each sentence. Coded findings stand in for X-rays, all-MiniLM-L6-v2 (a 90 MB
download) is the encoder, and a regular expression cuts sentences. Every constant is our own.

    rlx sweep set_distance:hotpotqa:data/hotpotqa/hotpotqa_validate.jsonl --workdir runs/sets
"""

from ml_collections import ConfigDict
from rlx.experiments._comparison import paid_only_by
from rlx.experiments.verifiers._sets import bank_similarity, set_similarity

from rlx import Sweep, chain, data, recipes, rewards, use
from rlx.evals import search


def paid_by(base: str, **reward: ConfigDict) -> ConfigDict:
    return paid_only_by(base, **reward, format=use(rewards.finished, weight=0.1))


def get_config(base: str = "tiny_reports") -> ConfigDict:
    config = paid_by(base, chamfer=use(set_similarity))
    bank = recipes.piped(config.data, use(data.steps.take, count=128))
    config.rewards.typical = use(bank_similarity, bank=bank, weight=0.0)
    config.reply.step_end = r"\. "  # The sampler can pause only at plain text.
    config.evaluation.search = chain(
        nearest=use(search.best_of_n, by="typical"), pruned=use(search.prune_midway, by="typical")
    )
    return config


def get_sweep(base: str = "tiny_reports") -> Sweep:
    exact = paid_by(base, exact=use(rewards.exact_match))
    return Sweep({"exact_match": exact, "chamfer": get_config(base)}, "reward/correct", seeds=5)
