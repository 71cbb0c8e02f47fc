"""One model that answers, judges and revises. Its own samples become its next prompts."""

import random
from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict
from rlx.experiments._judges import TaskBench
from rlx.experiments._judging import pipe

from rlx import data, judges, use
from rlx.config import Component
from rlx.data.labels import unlabelled
from rlx.judges import Case, Form, form_of, lessons
from rlx.judges.parsers import Labels, UnreadableError
from rlx.rewards.batch import Groups, batch_reward
from rlx.testbed import copying

CHECK = (
    "<request>\n{prompt}\n</request>\n\n<reply>\n{reply}\n</reply>\n\nIs the reply right? {format}"
)
REVISE = "{prompt}\n\nThis attempt is wrong:\n<reply>\n{reply}\n</reply>\n\nAnswer anew."


def roles(bench: TaskBench) -> dict[str, Any]:
    """Options for a function that derives rows."""
    return {
        "check": bench.either(
            copying.judge("verifying"), judges.by_reference("policy", template=CHECK)
        ),
        "compare": bench.judge("pairwise"),
        "revise": bench.either("{prompt}~{reply}", REVISE),
    }


def question(row: data.Row, judge: Component, is_yes: bool, **texts: str) -> data.Row:
    """`stated` is the right verdict's text."""
    (asked,) = lessons.questions([unlabelled(row) | texts | {"verdict": [float(is_yes)]}], judge)
    return asked | {"stated": asked["completion"]}


def revision(row: data.Row, template: str, reply: str) -> data.Row:
    return row | {"prompt": Form(template, Labels(), "").question(Case(row, {"reply": reply}))}


def says_so(row: data.Row, text: str, check: Component, compare: Component) -> float:
    parser = form_of(compare if "first" in row else check).parser
    try:
        return float(parser.read(text).values == tuple(row["verdict"]))
    except UnreadableError:
        return 0.0


def approved(groups: Groups, check: Component) -> Float[np.ndarray, "B G"]:
    """The policy's own verdict on each sample. NaN if it gives none."""
    judging = groups.judging
    cases = [Case(judging.rows[b], {"reply": judging.replies[b][g]}) for b, g in judging.places]
    return np.reshape(judging.values(check, cases), (len(judging.rows), -1))


@batch_reward(verifies=False)
def judges_itself(groups: Groups, check: Component) -> Float[np.ndarray, "B G"]:
    """Whether the policy's verdict on its sample is right."""
    if any("derived" in row for row in groups.rows):
        return np.full(groups.rollouts.lengths.shape, np.nan)
    return 1.0 * (approved(groups, check) == np.asarray(groups.rollouts.correct))


def each_role(
    row: data.Row, rng: random.Random, check: Component, compare: Component, revise: str
) -> Iterator[data.Row]:
    """The testbed's cold start: a demonstration of each."""
    first, second = (copying.attempt(row["answer"], rng, 0.2) for _ in "ab")
    good, other = (copying.exact(text, row["answer"]) for text in (first, second))
    yield row
    yield revision(row, revise, first)
    asked = [question(row, check, bool(good), reply=first)]
    asked += [question(row, compare, bool(good), first=first, second=second)] * (good != other)
    yield from (x | {"completion": copying.critic(x, rng) + x["stated"]} for x in asked)


def with_roles(bench: TaskBench, *plant: Any) -> ConfigDict:
    """The base, in which `correct` is only watched."""
    config, own = bench.task(), roles(bench)
    if bench.is_tiny:
        mixed = use(data.steps.augment, by=use(each_role, **own), originals=False)
        rows = pipe(bench.stages.pop("sft").data, *plant, mixed)
        config.model.name = bench.sft("roles", rows, bench.start, 700, shared=True)
    config.prompts.max_tokens += 2 * config.sampling.max_tokens + bench.either(8, 160)
    config.compute.row_tokens = max(
        config.compute.row_tokens, config.prompts.max_tokens + config.sampling.max_tokens
    )
    for reward in config.rewards.values():
        reward.weight = 0.0
    config.rewards.judges_itself = use(judges_itself, check=own["check"], weight=0.0)
    return config
