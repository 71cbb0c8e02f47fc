"""CIR and SR: does the reasoning matter to the answer, and does it suffice for it?

CIR is how much the chance of a sample's own answer changes when its reasoning is cut short, at 0,
20, ... 80%. SR is 1 if a verifier reaches that answer from the reasoning, both with the question
and without it. Each arm adds half of one to the outcome. The claim is a higher CIR than the outcome
alone gives; each trial also gives SR and the accuracy.

Ours: the reasoning is cut by steps, and only the marked answer and copies of the question are taken
out of it. The tiny verifier reads off the last step, and abstains if there is none.
"""

import random
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict
from rlx.configs.distill import TEACHER
from rlx.experiments._judges import TaskBench
from rlx.experiments._judging import filled, pipe, said, varied

from rlx import Sweep, data, testbed, use
from rlx.config import Component
from rlx.data.forced import Forced
from rlx.data.replies import split_steps
from rlx.judges import Case
from rlx.rewards.batch import Groups, batch_reward
from rlx.rewards.intrinsic.probes import jensen_shannon
from rlx.testbed.running_sums import FILLER

SHARES = (1.0, 0.0, 0.2, 0.4, 0.6, 0.8)
VERIFY = (
    "<question>\n{note}\n</question>\n\n<reasoning>\n{reply}\n</reasoning>\n\n"
    "The question may be missing. Give the final answer that the reasoning leads to, or ? if none."
)


def importance(chances: Float[np.ndarray, "... N"]) -> Float[np.ndarray, "..."]:
    """The first is after the whole reasoning."""
    return jensen_shannon(chances[..., :1], chances[..., 1:]).mean(-1)


@batch_reward(verifies=False)
def cir(groups: Groups) -> Float[np.ndarray, "B G"]:
    chat, reply = groups.chat, groups.reply

    def cuts(text: str, finished: bool) -> list[Forced]:
        reasoning, mark, answer = text.partition(reply.answer_mark)
        if not answer.strip():
            return [Forced()] * len(SHARES)
        steps, target = split_steps(reasoning, reply.step_end), chat.encode_part(answer, finished)
        kept = ("".join(steps[: int(share * len(steps))]) for share in SHARES)
        return [Forced(chat.encode_part(start + mark), target) for start in kept]

    forced = [
        [x for s in group for x in cuts(s.completion, s.finished)] for group in groups.samples
    ]
    logprobs = groups.model("policy").read(groups.force(forced)).sum(-1, dtype=float)
    return importance(np.exp(logprobs).reshape(*groups.rollouts.lengths.shape, -1))


@batch_reward(verifies=False)
def sr(groups: Groups, verifier: Component) -> Float[np.ndarray, "B G"]:
    each = zip(groups.rows, groups.replies, strict=True)
    parts = [(row, *text.partition(groups.reply.answer_mark)) for row, own in each for text in own]
    cases = [
        Case(row, {"note": note, "reply": reasoning.replace(str(row["prompt"]), "")})
        for row, reasoning, *_ in parts
        for note in (str(row["prompt"]), "")
    ]
    found = np.reshape(said(groups.judging, verifier, cases), (-1, 2))
    own = np.array([[answer.strip()] for *_, answer in parts])
    agree = ((found == own) & ~np.isin(own, ["", "?"])).all(1)
    return 1.0 * agree.reshape(len(groups.rows), -1)


def reading_off(row: data.Row, rng: random.Random) -> Iterator[data.Row]:
    last = [step for step in ["?", *testbed.steps_of(row["completion"])] if step != FILLER][-1]
    note = row["prompt"] * (rng.random() < 0.5)
    yield {"note": note, "reply": row["completion"].partition("=")[0], "result": f">{last}"}


def get_config(base: str = "tiny", paid: str | None = "cir") -> ConfigDict:
    config = (bench := TaskBench(base)).task()
    verifier = bench.writer(bench.either("{note}|{reply}|", VERIFY), TEACHER)
    if bench.is_tiny:
        asked = use(filled, template=verifier.template, column="result")
        rows = pipe(use(testbed.sums, count=2048, slips=0.5), varied(reading_off), asked)
        verifier.model = bench.sft("verifier", rows, bench.start, 400, shared=True)
    config.rewards.cir = use(cir, weight=0.5 * (paid == "cir"))
    config.rewards.sr = use(sr, verifier=verifier, weight=0.5 * (paid == "sr"))
    return bench.finish(config)


def get_sweep(base: str = "tiny") -> Sweep:
    arms = {
        "outcome": get_config(base, None),
        "cir": get_config(base),
        "sr": get_config(base, "sr"),
    }
    return Sweep(arms, "reward/cir", seeds=6)
