"""CorVer: each sentence is paid by how often a corpus names its subjects together.

A token's return is its sentence's score, from -0.3 to 0.1, plus the outcome (+2 or -1) and the
format (+1 or -1). Returns are standardised by the group's means over tokens (arXiv:2605.29648).
The baseline has outcome and format alone. The metric is the number of false sentences in a reply
where the base can tell that, and otherwise accuracy.

A small corpus stands in for Wikipedia, a rule for the trained extractor, exact match for the judge,
and sentences before a marked answer for the tags. The window is in words. Tokens always align with
sentences here, so the fallback for poor alignment is left out. Group size and KL are the base's.

    rlx sweep corver:hotpotqa:data/hotpotqa/hotpotqa_validate.jsonl --workdir runs/corver
"""

from ml_collections import ConfigDict
from rlx.experiments._comparison import beside
from rlx.experiments.verifiers import _facts

from rlx import InputError, Sweep, chain, credit, rewards, use


def outcome_only(base: str) -> ConfigDict:
    config = _facts.recipe(base)
    # The gaps from -1 to 2 and from -1 to 1. A constant added to all returns cancels.
    config.rewards.correct.weight = 3.0
    config.rewards.format = use(
        rewards.steps_then_answer, mark=config.reply.answer_mark, weight=2.0
    )
    return config


def get_config(base: str = "tiny") -> ConfigDict:
    if "cooccurrence" not in _facts.recipe(base).rewards:
        raise InputError(
            f"corver needs a corpus, so its base must watch a reward named `cooccurrence`, as "
            f"hotpotqa does. {base} does not."
        )
    config = outcome_only(base)
    config.rewards.cooccurrence.weight = 1.0
    standardize = use(credit.standardize, pool="sample_means")
    config.credit = chain(credit.on_steps, credit.combine, standardize)
    return config


def get_sweep(base: str = "tiny") -> Sweep:
    method, baseline = get_config(base), outcome_only(base)
    if "false_sentences" in method.rewards:
        return beside("corver", method, baseline, metric="reward/false_sentences", goal="min")
    return beside("corver", method, baseline)
