"""CAPO: DPO, with each pair weighed by the model's confidence in it (arXiv:2511.07691).

The weight is 2 sigmoid(beta h), without a gradient. It starts at 1, so the first step is DPO's.
Then it nears 2 where the model agrees with a label, and 0 where it does not. That formula is our
reading of the abstract, so this only approximates the paper's relative reward margin.

Accuracy is also given for each `language`. On the testbed four verbs stand in for languages. Their
training labels are wrong 0, 10, 20 and 30% of the time, and the held-out labels never.

    rlx sweep capo:dpo:pairs.jsonl --workdir runs/capo
"""

import jax
from jaxtyping import Array, Float
from ml_collections import ConfigDict
from pydantic import PositiveInt
from rlx.configs._toys import is_tiny
from rlx.experiments._comparison import beside
from rlx.experiments._scorers import briefly

from rlx import Sweep, data, use
from rlx.config import Share
from rlx.testbed.preferences import noisy_pair, short_lists
from rlx.testbed.problems import below, spell

LANGUAGES = {"en": "sort", "fr": "trie", "it": "ordi", "tr": "diz"}


def confidence(margins: Float[Array, "B G G"]) -> Float[Array, "B G G"]:
    return 2 * jax.nn.sigmoid(margins)


def multilingual(
    part: data.Part = "train",
    count: PositiveInt = 2048,
    flips: tuple[Share, Share, Share, Share] = (0.0, 0.1, 0.2, 0.3),
) -> list[data.Row]:
    """Pairs in four `language`s, which differ in the prompt's verb and in their wrong labels."""
    rows = []
    for digits, rng in short_lists(part, count):
        language, verb = list(LANGUAGES.items())[n := below(rng, len(LANGUAGES))]
        row = noisy_pair(digits, rng, slips=0.3, flips=flips[n] if part == "train" else 0)
        rows.append(row | {"prompt": f"{verb} {spell(digits)}", "language": language})
    return rows


def plain(base: str) -> ConfigDict:
    config = briefly(base, 80)
    config.evaluation.by = "language"
    if is_tiny(config):
        config.data = use(multilingual)
        config.evaluation.data = use(multilingual, part="held_out", count=384)
    return config


def get_config(base: str = "dpo") -> ConfigDict:
    config = plain(base)
    config.loss.preference.confidence = use(confidence)
    return config


def get_sweep(base: str = "dpo") -> Sweep:
    return beside("capo", get_config(base), plain(base), baseline="dpo")
