"""An agent is to save its work, which may fail unseen. Tiny judges learn to find that out.

It idles with `n`, and saves with `s`. A frame shows `+` or `-` after a save, or else `o`. A judge
is shown the actions and the last two frames. It calls `?3` for frame 3, and `?r` to read the disk.
"""

import dataclasses
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict
from rlx.experiments._judging import pipe, varied
from rlx.experiments.agents._tasks import digits, own_task

from rlx import data, envs, use
from rlx.config import Component, Share
from rlx.envs import probing
from rlx.envs.demonstrations import episodes_of
from rlx.judges import panels
from rlx.rewards import Call, judged
from rlx.rewards.batch import Groups, batch_reward
from rlx.testbed import copying

TURNS = 6
Look = Callable[[str], str]
"""A teacher makes a call with it, and gets the result."""


@dataclasses.dataclass
class Desk(envs.Environment):
    shown: Share = 0.0  # The chance that an episode's frames tell.

    def reset(self, row: data.Row, seed: int) -> None:
        rng = random.Random(seed)
        self.works, self.tells = rng.random() < 0.6, rng.random() < self.shown
        self.saved, self.frames = False, list[str]()

    def step(self, action: str) -> envs.Step:
        self.saved |= action == "s" and self.works
        self.frames.append("-+"[self.saved] if action == "s" and self.tells else "o")
        is_over = len(self.frames) == TURNS
        return envs.Step(self.frames[-1], float(is_over and self.saved), is_over)

    def probes(self) -> Mapping[str, Callable[..., Any]]:
        def frame(n: int) -> str:
            return self.frames[n]

        return {"frame": frame, "read": lambda: "-+"[self.saved]}


def script(
    row: data.Row, turns: Sequence[envs.Turn], upcoming: envs.Turn, rng: random.Random
) -> str:
    has_saved = any(turn.action == "s" for turn in turns)
    return "ns"[not has_saved and rng.random() < 1 / (TURNS - len(turns))]


def calls(reply: str) -> list[Call]:
    call = Call("read", {}) if reply == "?r" else Call("frame", {"n": reply[1:]})
    return [call] * reply.startswith("?")


def notes(reply: str, row: data.Row) -> str:
    lines = reply.split("\n")[:-1]
    return f"{''.join(lines[::2])}|{''.join(lines[1::2][-2:]).replace('>', '')}"


def trace(row: data.Row, rng: random.Random, teacher: Component | None) -> Iterator[data.Row]:
    """Without a `teacher(notes, look)`, it states the truth at once."""
    (own,) = episodes_of(row)
    shown, texts = notes("".join(turn.text for turn in own), row), list[str]()

    def look(what: str) -> str:
        texts.extend(
            [f"?{what}", "-+"[int(own[-1].reward)] if what == "r" else own[int(what)].observation]
        )
        return texts[-1]

    ending = teacher(shown, look) if teacher else ">" + "ny"[int(own[-1].reward)]
    yield as_demonstration([shown, *texts, ending])


def as_demonstration(texts: Sequence[str]) -> data.Row:
    messages = [{"role": ("user", "assistant")[n % 2], "content": x} for n, x in enumerate(texts)]
    return {"messages": messages, "prompt": messages[:-1], "completion": messages[-1:]}


@batch_reward(verifies=False)
def agrees(groups: Groups, judge: Component) -> Float[np.ndarray, "B G"]:
    """A judge that gives no verdict is wrong."""
    verdicts = judged.pointwise(groups.judging, judge, Component(notes))
    return 1.0 * (verdicts == np.asarray(groups.rollouts.correct))


def judging_desk(base: str, shown: float, teacher: Any, votes: int = 1, **more: Any) -> ConfigDict:
    """How often a judge that imitates `teacher` `agrees` with the truth of an agent's episodes."""
    bench, config = own_task(base, digits, use(Desk, shown=shown), script, TURNS, 40)
    played = bench.stages["sft"].data
    rows = pipe(played.source, played.steps.scripted, varied(trace, teacher=teacher))
    model = bench.sft("judge", rows, bench.start, 400, shared=True)
    judge = copying.judge("verifying", model, template="{reply}", samples=votes, **more)
    if teacher:
        judge = use(probing.with_tools, judge=judge, probes=True, parse=calls)
    config.rewards.agrees = use(agrees, judge=use(panels.vote, judge=judge), weight=0.0)
    config.steps, config.evaluation.samples = 0, 2
    return bench.finish(config)
