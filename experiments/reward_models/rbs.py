"""Reward-based scaling: a reward model from raw text, with no labels (arXiv:2603.02225).

Documents are cut into a prefix and its continuation. In a block of 32, each prefix should prefer
its own continuation to every other, and a small term keeps each score near 0. The baseline takes
no step, so its head is random.

It trains on the column `text` alone, and is evaluated on the base's pairs. Pieces are measured in
words, and blocks are drawn once. On the testbed the text is worked sorting problems, cut before the
answer; a block has 4 rows, and the metric is the gold score of the best of 4 attempts.

    rlx sweep rbs:reward_model:pairs.jsonl --workdir runs/rbs \
        --config.data.source.path=corpus.jsonl --config.data.source.template={text}
"""

import random
import re
from collections.abc import Iterable, Iterator
from typing import Annotated

from ml_collections import ConfigDict
from pydantic import Field, NonNegativeInt, PositiveInt
from rlx.configs._toys import is_tiny
from rlx.experiments._comparison import beside
from rlx.experiments._scorers import briefly

from rlx import Sweep, data, losses, testbed, use
from rlx.config import Share
from rlx.data.labels import unlabelled
from rlx.recipes import piped
from rlx.testbed.ordering import attempt_at, sorting_row
from rlx.testbed.preferences import short_lists

Several = Annotated[int, Field(ge=2)]


def continuations(
    rows: Iterable[data.Row], column: str = "text", words: Several = 384, share: Share = 1 / 3
) -> Iterator[data.Row]:
    """Cuts raw text into pieces of `words`. The first `share` of each is the new `prompt`.

    The rest is its `completion`. Both have at least one word.
    """
    for row in rows:
        found = re.findall(r"\S+\s*", data.as_text(data.lookup(row, column)))
        blank = {name: value for name, value in unlabelled(row).items() if name != column}
        for start in range(0, len(found) - 1, words):
            piece = found[start : start + words]
            cut = min(max(round(share * len(piece)), 1), len(piece) - 1)
            prompt, completion = "".join(piece[:cut]).rstrip(), "".join(piece[cut:]).rstrip()
            yield blank | {"prompt": prompt, "completion": completion}


def crossed(
    rows: Iterable[data.Row], size: Several = 32, seed: NonNegativeInt = 0
) -> Iterator[data.Row]:
    """In random blocks of `size`, each prompt gets every `completion`, and only its own is good.

    A text that the block also has after the same prompt is no rival. A row without any is dropped.
    """
    rng = random.Random(f"crossed:{seed}")
    drawn = [
        (rng.random(), row, data.lookup(row, "prompt"), data.lookup(row, "completion"))
        for row in rows
    ]
    drawn.sort(key=lambda entry: entry[0])
    for start in range(0, len(drawn), size):
        block = drawn[start : start + size]
        for _, row, prompt, own in block:
            true = [text for *_, other, text in block if other == prompt]
            if rivals := [text for *_, text in block if text not in true]:
                labels = [True] + [False] * len(rivals)
                yield unlabelled(row) | {"completions": [own, *rivals], "labels": labels}


def documents(count: PositiveInt = 2048) -> list[data.Row]:
    """Demonstrations as raw `text`, slips and all: `sort 3141 =1134`."""
    return [
        {"text": f"{row['prompt']} {row['completion']}"} for row in testbed.sorting(count=count)
    ]


def candidates(count: PositiveInt = 256, size: PositiveInt = 4) -> list[data.Row]:
    """Held-out lists of attempts, with their gold `scores`."""
    rows = []
    for digits, rng in short_lists("held_out", count):
        row, texts = sorting_row(digits), [attempt_at(digits, rng, 0.3) for _ in range(size)]
        scores = [testbed.quality(text, row["answer"]) for text in texts]
        rows.append(row | {"completions": texts, "scores": scores})
    return rows


def get_config(base: str = "reward_model") -> ConfigDict:
    config = briefly(base, 150)
    cut, cross = use(continuations), use(crossed)
    if is_tiny(config):
        config.data, config.evaluation.data = use(documents), use(candidates)
        cut.share, cross.size, config.batch_size = 2 / 3, 4, 8
    config.data = piped(config.data, cut, cross)
    config.loss.centering = use(losses.centering, apart=True, weight=0.01)
    return config


def get_sweep(base: str = "reward_model") -> Sweep:
    untrained = get_config(base)
    untrained.steps = 0
    metric = "best_of_n" if is_tiny(untrained) else "accuracy"
    return beside("rbs", get_config(base), untrained, metric, baseline="untrained")
