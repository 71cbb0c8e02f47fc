"""FLR: a reply is good if a chat model expects the user to be pleased with it.

That reward picks the best and worst of the policy's samples for DPO. No label is used there, so the
claim is a gain over the start. The arm `likelihood` picks by a reply's own mean log-probability.

The remarks are our own, and each is teacher-forced in full. On a real base the starting model reads
them. The testbed's has never met a user, so it needs the paper's optional tuning on feedback, which
here is generated from the gold score. For yours, call `get_config` with `feedback`: rows whose
`prompt` is messages that end with a reply, and whose `completion` is what the user said next.
"""

import copy
import dataclasses
import random
from typing import Annotated

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict
from pydantic import Field, PositiveInt
from rlx.configs.iterated_dpo import add_round

from rlx import InputError, Sweep, data, recipes, testbed, use, weighted
from rlx.config import ModelName
from rlx.data.forced import Forced, force
from rlx.rewards import intrinsic
from rlx.rewards.batch import Groups, batch_reward
from rlx.testbed.problems import below

PLEASED = {
    "understanding": ("Yes, that is what I was asking.", "You got my point."),
    "engagement": ("Interesting, tell me more.", "I enjoyed reading that."),
    "instructions": ("Thanks, that is just how I wanted it.", "Good, you did all of it."),
}
DISPLEASED = {
    "understanding": ("No, that is not what I was asking.", "You missed my point."),
    "engagement": ("Boring, let us drop this.", "I disliked reading that."),
    "instructions": ("Sorry, that is not how I wanted it.", "Wrong, you did none of it."),
}


Remarks = Annotated[tuple[Annotated[str, Field(min_length=1)], ...], Field(min_length=1)]


TINY_PLEASED = {"result": ("right", "good"), "mood": ("thanks", "yay")}
TINY_DISPLEASED = {"result": ("wrong", "bad"), "mood": ("ugh", "no")}


@batch_reward(verifies=False, one_turn=True)
def follow_up(
    groups: Groups,
    pleased: dict[str, Remarks],
    displeased: dict[str, Remarks],
    model: ModelName = "reference",
) -> Float[np.ndarray, "B G"]:
    """How much likelier the user's next words are to be `pleased` than `displeased`.

    For each topic it is the difference of the remarks' mean log-likelihoods. Topics count equally.
    """
    if not pleased or pleased.keys() != displeased.keys():
        raise InputError("`pleased` and `displeased` should name the same topics, one at least.")
    chat, remarks, weights = groups.chat, [], []
    for sign, topics in ((1, pleased), (-1, displeased)):
        for own in topics.values():
            remarks += [Forced(target=chat.encode_part(text)) for text in own]
            weights += [sign / len(own) / len(topics)] * len(own)

    def so_far(prompt: data.Prompt, reply: str) -> str:
        turns = data.as_messages(prompt)
        begun = turns.pop()["content"] if turns[-1]["role"] == "assistant" else ""
        return chat.before_follow_up([*turns, {"role": "assistant", "content": begun + reply}])

    pairs = zip(groups.rows, groups.replies, strict=True)
    texts = [so_far(row["prompt"], reply) for row, replies in pairs for reply in replies]
    distinct = list(dict.fromkeys(texts))  # Each is computed once, for all the remarks.
    forced = force(list(map(chat.encode_part, distinct)), [remarks] * len(distinct))
    reader = dataclasses.replace(groups.model(model), temperature=1.0)  # Whatever the sampler's is.
    found = dict(zip(distinct, reader.read(forced).sum(-1) @ weights, strict=True))
    return np.reshape([found[text] for text in texts], groups.rollouts.lengths.shape)


def follow_ups(part: data.Part = "train", count: PositiveInt = 1024) -> list[data.Row]:
    """A question and its answer, and as `completion` a remark that is pleased if that is right."""
    rows, rng = [], random.Random(f"follow_ups:{part}")
    for row in testbed.sorting(part, count, slips=0.2, spurious=0.5):  # About half are right.
        is_right = testbed.quality(row["completion"], row["answer"]) == 1
        remarks = sum((TINY_PLEASED if is_right else TINY_DISPLEASED).values(), ())
        turns = [
            *data.as_messages(row["prompt"]),
            {"role": "assistant", "content": row["completion"]},
        ]
        rows.append({"prompt": turns, "completion": remarks[below(rng, len(remarks))]})
    return rows


def mining_by(reward: ConfigDict, config: ConfigDict) -> ConfigDict:
    mine, _ = add_round(config, 1)
    mine.rewards, mine.correctness, mine.reward_sources = weighted(own=reward), (), {}
    config.steps = 0
    return config


def get_config(base: str = "tiny:sorting", feedback: ConfigDict | None = None) -> ConfigDict:
    config = recipes.load(base)
    reward = use(follow_up, pleased=PLEASED, displeased=DISPLEASED)
    listener = recipes.like(config, recipes.sft())
    if config.data.fn == use(testbed.sorting).fn:
        reward.pleased, reward.displeased = TINY_PLEASED, TINY_DISPLEASED
        listener = copy.deepcopy(config.stages.sft)
        feedback = feedback or use(follow_ups, count=16384)
        listener.steps = listener.optimizer.decay_updates = 1000
    if feedback:
        listener.model.name = config.model.name
        listener.data, listener.turns = feedback, "follow_up"
        config.stages.listener, reward.model = listener, "stage:listener"
    return mining_by(reward, config)


def get_sweep(base: str = "tiny:sorting") -> Sweep:
    start = recipes.load(base)
    start.steps = 0
    own = mining_by(use(intrinsic.log_likelihood, average=True), recipes.load(base))
    return Sweep({"start": start, "flr": get_config(base), "likelihood": own}, "reward", seeds=6)
