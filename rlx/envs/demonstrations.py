"""Data steps that turn episodes into conversations for SFT."""

import dataclasses
import random
from collections.abc import Iterable, Iterator, Sequence

from pydantic import NonNegativeInt, PositiveInt

from rlx.config import Component
from rlx.data.image_rows import attach
from rlx.data.images import MARKER
from rlx.data.labels import unlabelled
from rlx.data.prompts import as_messages
from rlx.data.rows import Row
from rlx.data.turns import Turn, conversations
from rlx.envs.episodes import answered
from rlx.envs.protocol import Step, begin
from rlx.envs.tool_use import described

__all__ = ["episodes_of", "scripted", "to_imitate"]


def scripted(
    rows: Iterable[Row],
    environment: Component,
    script: Component,
    max_turns: PositiveInt = 8,
    seed: NonNegativeInt = 0,
) -> Iterator[Row]:
    """An episode for each row, in which `script(row, earlier turns, upcoming turn, rng)` acts.

    The row gets the prompt that a policy would, with any tools in a system message.
    """
    for index, row in enumerate(map(attach, rows)):
        world, rng, turns = environment(), random.Random(f"script:{seed}:{index}"), list[Turn]()
        step, role = begin(world, row, int(rng.random() * 2**31)), world.roles[0]
        while len(turns) < max_turns and not (step.terminated or step.truncated):
            upcoming = Turn(
                "", role=(role := step.role or role), seen=_text(step), fresh=step.fresh
            )
            step = world.step(action := script(row, turns, upcoming, rng))
            step = dataclasses.replace(step, fresh=step.fresh or step.role not in (None, role))
            turns.append(answered(dataclasses.replace(upcoming, action=action), step, _text(step)))
        prompt, schemas = world.prompt(row), world.schemas(row)
        own = {"prompt": described(prompt, schemas) if schemas else prompt}
        yield unlabelled(row) | own | {"episodes": [[vars(turn) for turn in turns]]}


def episodes_of(row: Row) -> list[list[Turn]]:
    """The turns of each of a row's `episodes`, which labelling and `scripted` write."""
    return [[Turn(**turn) for turn in own] for own in row["episodes"]]


def to_imitate(rows: Iterable[Row]) -> Iterator[Row]:
    """A row of `messages` for each context of each of the `episodes`.

    Observations become a user's messages, as they are: uncut, and with any control tokens. So this
    suits neither text that you do not trust, nor a template's own format for tools.
    """
    for row in rows:
        for turns in episodes_of(row):
            sources = [*row.get("images", ()), *(each for turn in turns for each in turn.images)]
            for messages in conversations(as_messages(row["prompt"]), turns):
                own = {"messages": messages, "prompt": messages[:-1], "completion": messages[-1:]}
                yield own | ({"images": sources} if MARKER.search(str(messages)) else {})


def _text(step: Step) -> str:
    own: Sequence[str] = (
        [step.observation] if isinstance(step.observation, str) else step.observation
    )
    return "\n".join(own)
