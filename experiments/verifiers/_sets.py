"""Batch rewards that take a text as a set of sentences, so that their order does not count."""

import itertools
from collections.abc import Sequence
from typing import Literal

import numpy as np
from jaxtyping import Float
from pydantic import PositiveInt
from scipy.optimize import linear_sum_assignment

from rlx import InputError
from rlx.config import Column, Component, EncoderName
from rlx.data import lookup
from rlx.data.replies import check_step_end, split_steps
from rlx.rewards.batch import Groups, batch_reward
from rlx.rewards.extraction import text_answers
from rlx.rewards.similarity import MINILM
from rlx.rewards.text import accepted_answers

Kind = Literal["chamfer", "hausdorff", "assignment"]
Points = Float[np.ndarray, "N E"]
"""A unit vector for each sentence."""

SENTENCE_END = r"(?<!\b[A-Z])[.!?]\s+|\n+"  # The stop after an initial ends nothing.


def distances(given: Points, others: Sequence[Points], kind: Kind) -> Float[np.ndarray, " R"]:
    """To each of `others`, which are not empty, by 1 - cosine. An empty set is at 1 from all.

    Every point has a gap to the nearest of the other set. `chamfer` averages the two sets' mean
    gaps, and `hausdorff` is the widest. `assignment` pairs the points one to one and charges 1 for
    each that is left over, so it alone notices every repeated sentence.
    """
    if not len(given):
        return np.ones(len(others))
    sizes = np.array([len(other) for other in others])
    starts, gaps = sizes.cumsum() - sizes, 1 - given @ np.concatenate(others).T
    if kind == "assignment":
        return np.array([_assigned(own) for own in np.split(gaps, starts[1:], axis=1)])
    there, back = np.minimum.reduceat(gaps, starts, axis=1), gaps.min(0)
    if kind == "hausdorff":
        return np.maximum(there.max(0), np.maximum.reduceat(back, starts))
    return (there.mean(0) + np.add.reduceat(back, starts) / sizes) / 2


@batch_reward(verifies=False)
def set_similarity(
    groups: Groups,
    kind: Kind = "chamfer",
    encoder: EncoderName = MINILM,
    column: Column = "answer",
    sentence_end: str = SENTENCE_END,
) -> Float[np.ndarray, "B G"]:
    """1 - the distance between the reply's answer and `column`, or the nearest of a list."""
    found = []
    for row, replies in zip(groups.rows, _replies(groups, encoder, sentence_end), strict=True):
        references = _embed(groups, accepted_answers(row[column]), encoder, sentence_end)
        found.append([1 - distances(reply, references, kind).min() for reply in replies])
    return np.array(found)


@batch_reward(verifies=False)
def bank_similarity(
    groups: Groups,
    bank: Component,
    nearest: PositiveInt = 16,
    kind: Kind = "chamfer",
    encoder: EncoderName = MINILM,
    bank_column: str = "answer",
    sentence_end: str = SENTENCE_END,
) -> Float[np.ndarray, "B G"]:
    """1 - the mean distance to the `nearest` texts in the rows of `bank`. It needs no reference.

    So it says how typical a reply is, and not whether it suits its prompt.
    """

    def read() -> list[Points]:
        rows = bank()
        texts = [
            t for n in range(len(rows)) for t in accepted_answers(lookup(rows[n], bank_column))
        ]
        if not texts:
            raise InputError("the bank has no rows.")
        return _embed(groups, texts, encoder, sentence_end)

    known = groups.once("bank", read)
    return np.array(
        [
            [1 - np.sort(distances(reply, known, kind))[:nearest].mean() for reply in replies]
            for replies in _replies(groups, encoder, sentence_end)
        ]
    )


def _assigned(gaps: Float[np.ndarray, "M N"]) -> float:
    left_over = max(gaps.shape) - min(gaps.shape)
    return (gaps[linear_sum_assignment(gaps)].sum() + left_over) / max(gaps.shape)


def _replies(groups: Groups, encoder: str, sentence_end: str) -> list[list[Points]]:
    """Several answers in one reply make one set, so that offering more gains nothing."""
    texts = ["\n".join(text_answers(reply)) for group in groups.replies for reply in group]
    sets = iter(_embed(groups, texts, encoder, sentence_end))
    return [[next(sets) for _ in group] for group in groups.replies]


def _embed(groups: Groups, texts: Sequence[str], encoder: str, sentence_end: str) -> list[Points]:
    check_step_end(sentence_end, "`sentence_end`")
    cut = [[s.strip() for s in split_steps(text, sentence_end) if s.strip()] for text in texts]
    vectors = groups.encoder(encoder).sentences(list(itertools.chain(*cut)))
    return np.split(vectors, np.cumsum([len(sentences) for sentences in cut])[:-1])
