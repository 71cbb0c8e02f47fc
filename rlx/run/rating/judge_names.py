"""Judges on the command line: `KIND:MODEL`, or the folder of a run that trained one."""

from collections.abc import Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict

from rlx import judges
from rlx.config import as_config, reference, use, weighted
from rlx.data.templates import Template
from rlx.errors import InputError

# Each preset's reward. They are named, since importing them would cost the other commands a second.
KINDS = {
    "pointwise": "pointwise",
    "by_reference": "pointwise",
    "by_principle": "pointwise",
    "pairwise": "win_rate",
    "listwise": "listwise",
    "by_rubric": "rubric",
    "by_step": "steps",
}
# A trained judge's reward, by the first of these fields that its template has.
_BY_FIELD = {
    "first": "win_rate",
    "replies": "listwise",
    "criteria": "rubric",
    "steps": "steps",
    "reply": "pointwise",
}


def named_judge(name: str) -> ConfigDict | None:
    """A config whose one reward is called `judge`. None if `name` is not of that form."""
    kind, _, model = name.partition(":")
    if kind not in KINDS:
        if "@http" in name:  # It is not repeated, since it may hold a secret.
            raise InputError(f"Name a judge as KIND:MODEL@URL, with one of {', '.join(KINDS)}.")
        return None
    if not model:
        raise InputError(
            f"Name the judge's model, as in {kind}:Qwen/Qwen3-0.6B or {kind}:NAME@URL."
        )
    config = _rewarding(KINDS[kind], getattr(judges, kind)(model))
    config.correctness = ("judge",) if kind == "by_reference" else ()
    return config


def trained_judge(run: str, config: Mapping[str, Any]) -> ConfigDict | None:
    """The same for a run that learned from `lessons.questions`, which is asked as it was taught."""
    for part in _parts(config.get("data")):
        if part.get("fn") == reference(judges.lessons.questions):
            judge = as_config(part["judge"])
            judge.model, judge.script, fields = run, None, Template(judge.template).fields
            kind = next((reward for name, reward in _BY_FIELD.items() if name in fields), None)
            return _rewarding(kind, judge) if kind else None
    return None


def _rewarding(reward: str, judge: ConfigDict) -> ConfigDict:
    more = {"criteria": use(judges.rubrics.given)} if reward == "rubric" else {}
    member = use(f"rlx.rewards.judged:{reward}", judge=judge, **more)
    return as_config({"rewards": weighted(judge=member).to_dict()})


def _parts(node: Any) -> Iterator[Mapping[str, Any]]:
    """The outermost first, and of a chain its last."""
    if isinstance(node, Mapping):
        yield node
        for inner in reversed(list(node.values())):
            yield from _parts(inner)
