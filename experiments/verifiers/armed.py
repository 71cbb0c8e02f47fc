"""ARMed: a similarity reward, stretched around a moving threshold (arXiv:2508.12957).

An encoder scores right and wrong answers nearly alike. A tanh curve around the median of recent
high scores sets them apart. The reward is the mean of that, of format, and of BLEU-1 and ROUGE-1.
The baseline `raw` has the same rewards without the curve; neither arm is paid for exact matches.

Coded findings stand in for medical images, and all-MiniLM-L6-v2 (a 90 MB download) for the paper's
encoders. The format asks for a marked answer but no reasoning. Every constant is our own choice.

    rlx sweep armed:hotpotqa:data/hotpotqa/hotpotqa_validate.jsonl --workdir runs/armed
"""

from typing import Annotated, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from ml_collections import ConfigDict
from pydantic import Field, NonNegativeFloat, PositiveFloat
from rlx.experiments._comparison import beside

from rlx import Sweep, chain, credit, recipes, rewards, use
from rlx.config import Column, EncoderName
from rlx.rewards.batch import Groups, batch_reward
from rlx.rewards.similarity import MINILM, sentence_cosine, token_match
from rlx.types import Rollouts, Scores

HISTORY = 2000
_HIGHEST = 0.995


class Recent(NamedTuple):
    scores: Float[Array, " HISTORY"]  # A ring, with NaN where nothing has been written.
    next: Int[Array, ""]
    shift: Float[Array, ""]  # How far the threshold has moved from its start.


@credit.transform(
    init=lambda: Recent(jnp.full(HISTORY, jnp.nan, jnp.float32), jnp.int32(0), jnp.float32(0))
)
def adaptive_contrast(
    scores: Scores,
    rollouts: Rollouts,
    state: Recent,
    channel: str,
    start: Annotated[float, Field(le=_HIGHEST)] = 0.9,
    max_move: NonNegativeFloat = 0.01,
    floor: float = 0.5,
    above: PositiveFloat = 5.0,
    below: PositiveFloat = 2.0,
) -> tuple[Scores, Recent]:
    """Maps a channel to (1 + tanh(a u)) / 2, with u = (s - T) / (1 - T) clipped to ±1.

    The slope a is `above` or `below` the threshold T. After each batch, T moves by at most
    `max_move` towards the median of the last 2,000 scores that reached `floor`.
    """
    raw, threshold = credit.pick(scores, channel, "sample"), start + state.shift
    u = jnp.clip((raw.filled() - threshold) / (1 - threshold), -1, 1)
    adapted = (1 + jnp.tanh(jnp.where(u >= 0, above, below) * u)) / 2

    is_high = raw.valid & (raw.values >= floor)
    history, written = _remember(state, jnp.where(is_high, raw.values, jnp.nan))
    move = jnp.clip(jnp.nan_to_num(jnp.nanmedian(history) - threshold), -max_move, max_move)
    shift = jnp.minimum(state.shift + move, _HIGHEST - start)
    state = Recent(history, (state.next + written) % HISTORY, shift)
    return scores | {channel: raw.replace(values=jnp.where(raw.valid, adapted, 0))}, state


def _remember(state: Recent, values: Float[Array, "B G"]) -> tuple[Array, Array]:
    """Writes in sorted order, so that the batch's own order is of no account.

    Of more values than fit, it keeps evenly spaced ones.
    """
    ordered, count = jnp.sort(values.ravel()), (~jnp.isnan(values)).sum()
    written, index = jnp.minimum(count, HISTORY), jnp.arange(HISTORY)
    chosen = ordered[((index + 0.5) * count / jnp.maximum(written, 1)).astype(jnp.int32)]
    slots = jnp.where(index < written, (state.next + index) % HISTORY, HISTORY)
    return state.scores.at[slots].set(chosen, mode="drop"), written


@batch_reward()
def semantic(
    groups: Groups, encoder: EncoderName = MINILM, column: Column = "answer"
) -> Float[np.ndarray, "B G"]:
    """The mean of BERTScore and the sentences' cosine."""
    return (token_match(groups, encoder, column) + sentence_cosine(groups, encoder, column)) / 2


def with_raw_similarity(base: str) -> ConfigDict:
    config = recipes.load(base)
    mark = config.reply.answer_mark
    config.rewards.correct.weight = 0.0
    config.rewards.format = use(rewards.steps_then_answer, mark=mark, fewest=0, weight=1 / 3)
    config.rewards.text = use(rewards.unigram_overlap, weight=1 / 3)
    config.rewards.semantic = use(semantic, weight=1 / 3)
    return config


def get_config(base: str = "tiny_findings") -> ConfigDict:
    config = with_raw_similarity(base)
    adapt = use(adaptive_contrast, channel="semantic")
    config.credit = chain(adapt, credit.combine, credit.standardize)
    return config


def get_sweep(base: str = "tiny_findings") -> Sweep:
    return beside("armed", get_config(base), with_raw_similarity(base), baseline="raw")
