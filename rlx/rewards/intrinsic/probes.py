"""Rewards that disturb a sample's reasoning, and see what becomes of its answer."""

import re

import numpy as np
from jaxtyping import Float
from pydantic import PositiveInt

from rlx.config import Share
from rlx.config.names import ModelName
from rlx.data.forced import Forced
from rlx.data.replies import split_steps
from rlx.rewards.batch import Groups, batch_reward
from rlx.rewards.intrinsic.answers import reasoning_lengths

_SENTENCE_END = r"(?<=[.!?])\s+"
_STEP_NUMBER = re.compile(r"^\s*(?:step\s*\d+\s*[:.)]|\d+[.)]\s)\s*", re.IGNORECASE)


@batch_reward(one_turn=True)
def self_consistency(
    groups: Groups, keep: Share = 0.8, count: PositiveInt = 4
) -> Float[np.ndarray, "B G"]:
    """How well a sample keeps to one answer when it is cut short and continued.

    count + 1 - the distinct answers of `count` new endings to the first `keep` of a sample.

    Its own answer is never kept, or the shortest guess would be the most consistent. All the
    endings without an answer together count as one.
    """

    def answer(text: str) -> str:
        return " ".join(text.partition(groups.reply.answer_mark)[2].split())

    kept = (keep * np.asarray(groups.rollouts.lengths)).astype(int)
    replies = groups.continue_from(np.minimum(kept, reasoning_lengths(groups)), count)
    return count + 1.0 - np.array([[len(set(map(answer, r))) for r in group] for group in replies])


@batch_reward(one_turn=True)
def order_sensitivity(
    groups: Groups, model: ModelName = "policy", count: PositiveInt = 4, strip_numbers: bool = True
) -> Float[np.ndarray, "B G"]:
    """How much the probability of a sample's own answer changes when its steps are shuffled.

    It is the mean Jensen-Shannon divergence over `count` shuffles, and so at most log 2. Without an
    answer or two distinct steps it is 0. Step numbers would give the order away.
    """
    chat, reply, rng = groups.chat, groups.reply, groups.rng()

    def versions(text: str, finished: bool) -> list[Forced]:
        reasoning, mark, answer = text.partition(reply.answer_mark)
        texts = shuffles(reasoning, reply.step_end, count, strip_numbers, rng)
        if not (texts and answer.strip()):
            return [Forced()] * (count + 1)
        target = chat.encode_part(answer, ended=finished)
        return [Forced(chat.encode_part(each + mark), target) for each in texts]

    forced = [
        [each for sample in group for each in versions(sample.completion, sample.finished)]
        for group in groups.samples
    ]
    logprobs = groups.model(model).read(groups.force(forced)).sum(-1, dtype=float)
    p = np.exp(logprobs).reshape(*groups.rollouts.lengths.shape, count + 1)
    return jensen_shannon(p[..., :1], p[..., 1:]).mean(-1)


def shuffles(
    text: str, step_end: str, count: int, strip_numbers: bool, rng: np.random.Generator
) -> list[str]:
    """The text, and then `count` others with its steps, or else its sentences, in another order.

    What separates the steps stays in place. The list is empty if there is no other order.
    """
    end = step_end if len(split_steps(text, step_end)) > 1 else _SENTENCE_END
    bodies, separators = [], []
    for step in split_steps(text, end):
        start = len(step) - len(step.lstrip())
        found = re.compile(end).search(step, start)
        cut = len(step[: found.start() if found else None].rstrip())
        bodies.append(_STEP_NUMBER.sub("", step[:cut]) if strip_numbers else step[:cut])
        separators.append(step[cut:])
    orders = [bodies] if len(set(bodies)) > 1 else []
    while 0 < len(orders) <= count:
        if (order := [bodies[i] for i in rng.permutation(len(bodies))]) != bodies:
            orders.append(order)
    return ["".join(map(str.__add__, order, separators)) for order in orders]


def jensen_shannon(p: Float[np.ndarray, "..."], q: Float[np.ndarray, "..."]) -> np.ndarray:
    """Between two coins, in nats."""

    def entropy(x: np.ndarray) -> np.ndarray:
        x = np.clip(x, 1e-12, 1 - 1e-12)
        return -x * np.log(x) - (1 - x) * np.log1p(-x)

    return entropy((p + q) / 2) - (entropy(p) + entropy(q)) / 2
