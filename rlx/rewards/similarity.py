"""Batch rewards for meaning: how near a sentence encoder puts the reply to the reference."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from rlx.config.names import Column, EncoderName
from rlx.models.encoder import MINILM, Embedding
from rlx.rewards.batch import Groups, batch_reward
from rlx.rewards.extraction import text_answers
from rlx.rewards.text import accepted_answers

__all__ = ["MINILM", "sentence_cosine", "token_match"]


@batch_reward()
def sentence_cosine(
    groups: Groups, encoder: EncoderName = MINILM, column: Column = "answer"
) -> Float[np.ndarray, "B G"]:
    """The cosine between the sentence embeddings of the reply's answer and of `column`."""
    return _compare(groups, encoder, column, lambda a, b: float(a.sentence @ b.sentence))


@batch_reward()
def token_match(
    groups: Groups, encoder: EncoderName = MINILM, column: Column = "answer"
) -> Float[np.ndarray, "B G"]:
    """BERTScore's F1 between the reply's answer and `column`, without weights or rescaling."""

    def f1(given: Embedding, expected: Embedding) -> float:
        precision, recall = greedy_match(given.tokens, expected.tokens)
        return 2 * precision * recall / (precision + recall) if min(precision, recall) > 0 else 0.0

    return _compare(groups, encoder, column, f1)


def greedy_match(
    given: Float[np.ndarray, "M E"], expected: Float[np.ndarray, "N E"]
) -> tuple[float, float]:
    """Of unit vectors: the mean cosine of each of `given` with its nearest, and of `expected`."""
    cosines = given @ expected.T
    if not cosines.size:
        return 0.0, 0.0
    return float(cosines.max(axis=1).mean()), float(cosines.max(axis=0).mean())


def _compare(
    groups: Groups, encoder: str, column: str, measure: Callable[[Embedding, Embedding], float]
) -> Float[np.ndarray, "B G"]:
    """As in `f1`, the reply's worst answer counts, against the best of the accepted ones."""
    accepted = [accepted_answers(row[column]) for row in groups.rows]
    answers = [[text_answers(sample.completion) for sample in group] for group in groups.samples]
    texts = [text for lists in (accepted, *answers) for texts in lists for text in texts]
    embedded = dict(zip(texts, groups.encoder(encoder).embed(texts), strict=True))

    def score(given: str, references: list[str]) -> float:
        if not len(embedded[given].tokens):
            return 0.0
        best = max(measure(embedded[given], embedded[text]) for text in references)
        return 1.0 if best > 1 - 1e-6 else best  # Rounding must not cost the same text full marks.

    return np.array(
        [
            [min(score(given, references) for given in reply) for reply in group]
            for group, references in zip(answers, accepted, strict=True)
        ]
    )
