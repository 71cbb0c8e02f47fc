"""Rewards for episodes. A host reward gets the `turns`, and any answer as `completion`."""

import numpy as np

from rlx.config import Component
from rlx.config.names import Column, ModelName
from rlx.data.chat import Chat
from rlx.data.columns import as_text
from rlx.data.forced import Forced, force
from rlx.data.turns import Turn
from rlx.errors import InputError
from rlx.judges import Case
from rlx.rewards.batch import Groups, batch_reward
from rlx.rewards.protocol import stepwise

__all__ = ["calls", "each_reward", "information_gain", "judged_turns", "result", "sound_calls"]


def result(turns: list[Turn]) -> float:
    """The sum of the environment's rewards."""
    return sum(turn.reward for turn in turns)


@stepwise
def each_reward(turns: list[Turn]) -> list[float]:
    """The environment's reward for each turn."""
    return [turn.reward for turn in turns]


def calls(turns: list[Turn]) -> float:
    """The number of tool calls in an episode."""
    return sum(turn.calls for turn in turns)


@stepwise
def sound_calls(turns: list[Turn]) -> list[float]:
    """For each turn, the share of its calls that worked. 0 if it made none."""
    return [(turn.calls - turn.failed_calls) / max(turn.calls, 1) for turn in turns]


def after_lead(chat: Chat, lead: str, answer: str) -> Forced:
    """A space that ends the lead goes to the answer's first token, as a model would write it."""
    start = lead.rstrip(" ")
    return Forced(chat.encode_part(start), chat.encode_part(lead[len(start) :] + answer))


@batch_reward("step", verifies=False)
def information_gain(
    groups: Groups, lead: str = "", column: Column = "answer", model: ModelName = "policy"
) -> list[list[list[float]]]:
    """How far each observation raises the chance of the right answer, were it given at once.

    That chance is the exp of the mean log-prob of its tokens, after `lead`. The last turn gets 0.
    """
    chat, mask, steps = groups.chat, np.asarray(groups.rollouts.mask), groups.steps
    if groups.rollouts.contexts is None or np.any(groups.rollouts.contexts):
        raise InputError("it needs episodes that stay in one context.")
    forced = []
    for b, (row, group) in enumerate(zip(groups.rows, groups.turns, strict=True)):
        before, answer = after_lead(chat, lead, as_text(row[column]))
        starts = (
            (g, (mask[b, g] & (steps[b, g] == n)).argmax())
            for g, own in enumerate(group)
            for n in range(len(own))
        )
        forced.append(
            [Forced([*groups.tokens[b][g][:start], *before], answer) for g, start in starts]
        )
    asked = force(groups.prompts, forced)
    means = groups.model(model).read(asked).sum(-1) / np.maximum(asked.mask.sum(-1), 1)
    return [
        [
            [*np.diff(part).tolist(), 0.0]
            for part in np.split(own, np.cumsum([*map(len, group)]))[:-1]
        ]
        for own, group in zip(np.exp(means), groups.turns, strict=True)
    ]


@batch_reward("step", verifies=False)
def judged_turns(
    groups: Groups, judge: Component, failed: float | None = None
) -> list[list[list[float] | None]]:
    """A pointwise judge's value for each action, which is its `{reply}`. It sees nothing later.

    Its template may show the `{history}` before that, and what the action has `{seen}`. A turn
    that it cannot judge gets `failed`, or else the episode is unscored.
    """
    judging = groups.judging

    def case(b: int, g: int, n: int) -> Case:
        own = groups.turns[b][g]
        known = {"history": "".join(turn.text for turn in own[:n]), "seen": own[n].seen}
        return Case(judging.rows[b] | known, {"reply": own[n].action}, about=((b, g),))

    cases = [case(b, g, n) for b, g in judging.places for n in range(len(groups.turns[b][g]))]
    values = iter(
        np.nan_to_num(
            np.ravel(judging.values(judge, cases)), nan=np.nan if failed is None else failed
        )
    )
    lists = ([[float(next(values)) for _ in own] for own in group] for group in groups.turns)
    return [[None if np.isnan(own).any() else own for own in group] for group in lists]


vars(judged_turns)["provides"] = ("history", "seen")  # So no row needs such columns.
