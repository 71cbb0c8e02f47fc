"""Pairwise judges that list their reasons, and listeners that hear only their reasoning."""

import random
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict
from rlx.configs.distill import TEACHER
from rlx.experiments._judges import ONE_ORDER, Bench
from rlx.experiments._judging import updated, varied
from scipy.optimize import linear_sum_assignment

from rlx import data, judges, use
from rlx.config import Component
from rlx.judges import lessons
from rlx.rewards import judge_training, judged
from rlx.rewards.batch import Groups
from rlx.rewards.similarity import MINILM
from rlx.testbed import copying

LISTING = 'First list your reasons, the weightiest first, each on a line that starts with "- ".\n\n'
HEARING = (
    "<question>\n{prompt}\n</question>\n\n<reasoning>\n{reply}\n</reasoning>\n\n"
    "Which reply does this reasoning show to be better? {format}"
)
MOST = 8  # Reasons. Further ones are not read.


def differences(replies: Sequence[str], answer: str) -> list[str]:
    """The places that only one of two replies has right."""
    first, second = (copying.marks(reply, answer) for reply in replies)
    return [place for place, a, b in zip(copying.PLACES, first, second, strict=True) if a != b]


def true_reasons(row: data.Row) -> data.Row:
    return {"reasons": differences(row["completions"], row["answer"])}


def critic(row: data.Row, rng: random.Random) -> str:
    reasons = differences([row["first"], row["second"]], row["answer"])
    return copying.critic(row, rng) + "".join(reasons)


def reasoner(bench: Bench, **how: float) -> ConfigDict:
    """GRPO on the verdicts of a judge that lists reasons. Its rows have the true `reasons`."""
    judge = bench.judge("pairwise")
    judge.template = bench.either(judge.template, LISTING + judges.pairwise(None).template)
    questions = bench.questions(bench.rated("train", 2048), judge, ONE_ORDER, critic=critic)
    return bench.on_pairs(
        bench.taught("reasoner", questions, 500), judge, updated(true_reasons), **how
    )


def reading(bench: Bench) -> dict[str, str | None]:
    """How reasons are found in an answer, and compared: as they are, or by their embeddings."""
    return {"pattern": bench.either("[a-d]", r"(?m)^- (.+)"), "encoder": bench.either(None, MINILM)}


def listed(answer: str, pattern: str) -> list[str]:
    return re.findall(pattern, answer)[:MOST]


def matched(
    groups: Groups, given: Sequence[str], true: Sequence[str], encoder: str | None
) -> Float[np.ndarray, " N"]:
    """For each given reason, how like its partner it is. A true one has one partner at most."""
    alike = np.array([[a == b for b in true] for a in given], float).reshape(len(given), len(true))
    if encoder and alike.size:
        vectors = np.stack([x.sentence for x in groups.encoder(encoder).embed([*given, *true])])
        alike = np.clip(vectors[: len(given)] @ vectors[len(given) :].T, 0, 1)
    found = np.zeros(len(given))
    rows, columns = linear_sum_assignment(alike - 1e-9 * np.arange(len(given))[:, None], True)
    found[rows] = alike[rows, columns]
    return found


def overheard(row: data.Row, rng: random.Random) -> Iterator[data.Row]:
    """Reasoning with slips, and the verdict that follows from it."""
    said = copying.critic(row, rng, slips=0.2)
    if said[4] != said[9]:
        yield row | {"reply": said, "verdict": [float(said[4] > said[9])]}


def listener(bench: Bench) -> ConfigDict:
    """A frozen judge of what another's reasoning shows."""
    judge = bench.judge("pairwise", TEACHER, direct=True, soft=True)
    judge.template = bench.either("{prompt}|{reply}", HEARING)
    if bench.is_tiny:
        asked = use(lessons.questions, judge=bench.judge("pairwise"))
        rows = bench.rated("train", 2048, ONE_ORDER, asked, varied(overheard))
        judge.model = bench.taught("listener", bench.questions(rows, judge), 300)
    return judge


def before_verdict(reply: str, row: Any, mark: str = "Verdict:") -> str | None:
    """For `judged.pointwise`'s `show`: a judge's answer up to its first `mark`, if it has one."""
    before, *after = re.split(re.escape(mark), reply, maxsplit=1, flags=re.IGNORECASE)
    return before if after else None


def heard(groups: Groups, judge: Component, listener: Component) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's verdict, and the listener's chance of the first reply, if it has one."""
    show = Component(before_verdict, {"mark": judge.options["parser"].options["mark"]})
    verdicts = judge_training.own_values(groups, judge)
    chances = judged.pointwise(groups.judging, listener, show)
    has_reasoning = [
        [bool((show(text, {}) or "").strip()) for text in own] for own in groups.replies
    ]
    return verdicts, np.where(has_reasoning & ~np.isnan(verdicts), chances, np.nan)
