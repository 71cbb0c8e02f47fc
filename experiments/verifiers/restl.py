"""RESTL: four reward models guide PPO from requirements to temporal logic (arXiv:2511.08555).

Three dissimilar samples for each requirement are ranked by their atoms, meaning, length and
symbols. Each ranking trains a reward model, from its easy pairs to its hard ones. PPO follows the
weighted sum of the four, and never sees the reference. The baseline is the SFT model.

Patterns stand in for the language model that extracts atoms and puts a formula into words, and
all-MiniLM-L6-v2 (a 90 MB download) is the encoder. Our own choices are the sigmoid that scales each
model, and 1 - the candidates' mean score as the difficulty of meaning and symbols.

    rlx sweep restl:sft:requirements.jsonl --workdir runs/restl
"""

import itertools
import statistics
from collections.abc import Iterable, Iterator

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict
from rlx.experiments._learned import labelled_samples, scorer_for
from rlx.experiments.baselines import ppo
from rlx.experiments.verifiers import _formulas as formulas
from rlx.experiments.verifiers import _requirements

from rlx import Sweep, data, losses, use, weighted
from rlx.config import EncoderName
from rlx.recipes import piped
from rlx.rewards import learned
from rlx.rewards.batch import Groups, batch_reward
from rlx.rewards.similarity import MINILM

WEIGHTS = {"atoms": 0.2, "meaning": 0.25, "length": 0.35, "symbols": 0.2}


@batch_reward(verifies=False)
def meaning(groups: Groups, encoder: EncoderName = MINILM) -> Float[np.ndarray, "B G"]:
    """The cosine between the requirement and the formula in words."""
    embed = groups.encoder(encoder).sentences
    asked = embed([data.as_text(row["prompt"]) for row in groups.rows])
    said = embed([formulas.in_words(reply) for group in groups.replies for reply in group])
    return np.einsum("be,bge->bg", asked, said.reshape(len(asked), -1, asked.shape[-1]))


def dissimilar(texts: list[str], count: int = 3) -> tuple[int, ...]:
    """The places of the distinct texts that have the least ROUGE-L with one another."""

    def overlap(places: tuple[int, ...]) -> float:
        pairs = itertools.combinations(places, 2)
        return sum(formulas.rouge_l(texts[i], texts[j]) for i, j in pairs)

    distinct = [n for n, text in enumerate(texts) if text not in texts[:n]]
    return min(itertools.combinations(distinct, min(count, len(distinct))), key=overlap)


def candidates(rows: Iterable[data.Row], aspect: str) -> Iterator[data.Row]:
    for row in rows:
        kept = dissimilar(row["completions"])
        own = {name: [row[name][n] for n in kept] for name in ("completions", "finished")}
        scores = [row["rewards"][aspect][n] for n in kept]
        sizes = {"atoms": len(formulas.atoms(row["answer"])), "length": len(row["answer"])}
        difficulty = sizes.get(aspect, 1 - statistics.fmean(scores))
        yield row | own | {"scores": scores, "difficulty": difficulty}


def get_config(base: str = "tiny") -> ConfigDict:
    config = ppo.with_ppo(_requirements.recipe(base))
    metrics = (formulas.atom_recall, meaning, formulas.length_match, formulas.rouge_l)
    samples = labelled_samples(config, weighted(**dict(zip(WEIGHTS, metrics, strict=True))))
    config.rewards.correct.weight = 0.0
    for aspect, weight in WEIGHTS.items():
        config.stages[aspect] = rm = scorer_for(config, samples, batch_size=6)
        pairs = (use(candidates, aspect=aspect), use(data.pairs.from_scores, which="all"))
        # No more than it has steps for, or it would never reach the hard ones.
        some = use(data.steps.take, count=rm.steps * rm.batch_size, seed=0)
        rm.data = piped(samples, *pairs, some, use(data.steps.sort, column="difficulty"))
        rm.shuffle, rm.loss.centering = False, use(losses.centering, weight=0.01)
        config.rewards[aspect] = use(
            learned.reward_model, model=f"stage:{aspect}", squash="sigmoid", weight=weight
        )
    return config


def get_sweep(base: str = "tiny") -> Sweep:
    start = _requirements.recipe(base)
    start.steps = 0
    return Sweep({"start": start, "restl": get_config(base)}, "accuracy", seeds=5)
