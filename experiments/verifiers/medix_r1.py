"""MediX-R1: an open answer is checked by a judge and by an embedding together.

R = 0.1 form + 0.9 (0.575 judge + 0.375 embedding + 0.05 modality), each 0 or 1. Junk gets nothing
from the two models, and an exact match gets both without asking them. The baseline gives the
judge's weight to the embedding. The claim is more exact answers.

Coded findings stand in for images, their first digit for the modality, and MiniLM (a 90 MB
download) for a medical encoder. The tiny policy does not think. A row without a `modality` has
TEXT.
"""

import random
import re
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict
from rlx.configs.distill import TEACHER
from rlx.experiments._judges import TaskBench
from rlx.experiments._judging import pipe, updated, varied, vectors

from rlx import Sweep, data, use
from rlx.config import Component, EncoderName
from rlx.judges import Case
from rlx.rewards.batch import Groups, batch_reward
from rlx.rewards.similarity import MINILM
from rlx.testbed import findings

TAGGED = r"(?s)(?P<tag>[^<]*)<thinking>.*</thinking>\s*<answer>(?P<answer>.*)</answer>\s*"
SHORT = r"(?P<tag>\w) Answer:(?P<answer>.*)"
ASKED = "\n\nName the modality, reason in <thinking> tags, and answer in <answer> tags."


def tagged(row: data.Row, tiny: bool) -> data.Row:
    if not tiny:
        return {"prompt": row["prompt"] + ASKED, "modality": row.get("modality") or "TEXT"}
    modality = "XCMU"[int(row["prompt"][-3])]
    return {"modality": modality, "completion": f"{modality} {row['completion']}"}


def labelled(row: data.Row, rng: random.Random) -> Iterator[data.Row]:
    reply = row["completion"].removeprefix("Answer: ")
    yield row | {"reply": reply, "verdict": [float(reply == row["answer"])]}


def parts(completion: str, layout: str) -> tuple[str, str]:
    found = re.fullmatch(layout, completion)
    return (found["tag"].strip(), found["answer"].strip().strip(".")) if found else ("", "")


def form(completion: str, modality: str, *, layout: str) -> float:
    """0.1 for the layout, and 0.045 for the modality."""
    is_named = parts(completion, layout)[0].casefold() == modality.casefold()
    return 0.1 * bool(re.fullmatch(layout, completion)) + 0.045 * is_named


def exact(completion: str, answer: str, *, layout: str) -> float:
    return float(without_models(parts(completion, layout)[1], answer, shortest=1) == 1)


def without_models(given: str, answer: str, shortest: int = 2) -> float | None:
    if len(given) < shortest or re.search("__|[:?]", given):
        return 0.0
    return 1.0 if given.casefold() == answer.strip(".").casefold() else None


@batch_reward(verifies=False)
def accepted(
    groups: Groups,
    layout: str,
    judge: Component | None = None,
    encoder: EncoderName | None = None,
    shortest: int = 2,
) -> Float[np.ndarray, "B G"]:
    """By the judge, which gives 0 if it fails, or else by a cosine of 0.8."""
    each = zip(groups.rows, groups.replies, strict=True)
    cases = [Case(row, {"reply": parts(text, layout)[1]}) for row, own in each for text in own]
    texts = [(str(case.texts["reply"]), case.row["answer"]) for case in cases]
    found = np.array([without_models(*pair, shortest) for pair in texts], float)
    if len(left := np.flatnonzero(np.isnan(found))) and judge:
        found[left] = np.ravel(groups.judging.values(judge, [cases[n] for n in left])) > 0.5
    elif len(left):
        both = vectors([text for n in left for text in texts[n]], groups, encoder)
        found[left] = (both[::2] * both[1::2]).sum(1) >= 0.8
    return found.reshape(len(groups.rows), -1)


def get_config(base: str = "tiny_findings", judged: bool = True) -> ConfigDict:
    config = (bench := TaskBench(base)).task()
    for job in (config, config.evaluation, *bench.stages.values()):
        job.data = pipe(job.data, updated(tagged, tiny=bench.is_tiny))
    layout = bench.either(SHORT, TAGGED)
    config.rewards.correct = use(exact, layout=layout, weight=0.0)
    config.rewards.form = use(form, layout=layout, weight=1.0)
    share = 0.9 * (0.375 if judged else 0.95)
    config.rewards.embedding = use(accepted, layout=layout, encoder=MINILM, weight=share)
    if judged:
        judge = bench.judge("verifying", TEACHER, direct=True)
        if bench.is_tiny:
            judge.template = "{answer}|{reply}"
            rows = bench.questions(
                use(findings.scans, count=2048), judge, varied(labelled), critic=None
            )
            judge.model = bench.taught("judge", rows, 600)
        config.rewards.judge = use(accepted, layout=layout, judge=judge, weight=0.9 * 0.575)
    return bench.finish(config)


def get_sweep(base: str = "tiny_findings") -> Sweep:
    return Sweep({"embedding": get_config(base, False), "medix_r1": get_config(base)}, seeds=5)
