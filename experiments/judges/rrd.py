"""RRD: coarse criteria are split, and those that go together are counted once (arXiv:2602.05125).

A criterion that over 2 replies meet is split, down to two levels. A part is dropped if it overlaps
another, or if the row's `weak` reply meets it and its `strong` one does not. `rrd` then whitens the
weights by the verdicts' covariance. The baseline is the first rubric, with equal weights.

On the testbed every judge is a script, and 10% of the verdicts are wrong. The first rubric asks
five times for the first place, and once for any of the others. A group has 16 replies. A file needs
as many `completions` a row: on pairs nothing is ever split.
"""

from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict
from rlx.configs.distill import TEACHER
from rlx.experiments._judges import Bench
from rlx.experiments._judging import updated

from rlx import Sweep, data, judges, use
from rlx.config import Component
from rlx.judges import Case, Judging, Judgment, Judgments, parsers, rubrics
from rlx.rewards import judged
from rlx.testbed import copying

SPLIT = (
    "<request>\n{prompt}\n</request>\n\n<replies>\n{replies}</replies>\n\nThese replies all meet "
    "<criterion>{note}</criterion>. Split it into finer criteria that tell them apart. {format}"
)
NOVEL = (
    "<criteria>\n{criteria}</criteria>\n\nDoes <criterion>{note}</criterion> share under 70% "
    "of its meaning with each of those? {format}"
)


def checks(case: Case, rng: np.random.Generator) -> str:
    reply, answer = str(case.texts["reply"]), case.row["answer"]
    met = (
        any(copying.meets(x, reply, answer) for x in c if x.isalpha())
        for c in case.texts["criteria"]
    )
    return copying.MARK + "".join("ny"[own != (rng.random() < 0.1)] for own in met)


def halves(case: Case, rng: np.random.Generator) -> str:
    text = str(case.texts["note"])
    return "Criteria:\n" + (f"- {text[0]}\n- {text[1:]}" if text[1:].isalpha() else f"- {text}")


def is_new(case: Case, rng: np.random.Generator) -> str:
    return "Verdict: " + ("No" if case.texts["note"] in case.texts["criteria"] else "Yes")


def extremes(row: data.Row) -> data.Row:
    return {"strong": row["answer"] + ".", "weak": "____."}


def useful(
    judging: Judging, cases: Sequence[Case], judge: Component, novel: Component
) -> Judgments:
    strong, weak = (
        judging.values(
            judge,
            [
                Case(c.row, {"reply": c.row[side], "criteria": [str(c.texts["note"])]})
                for c in cases
            ],
        )
        for side in ("strong", "weak")
    )
    each = zip(strong, weak, judging.values(novel, cases), strict=True)
    return [[Judgment((float(new[0] > 0.5 and not b[0] > a[0]),))] for a, b, new in each]


def get_config(base: str = "judge", split: bool = True, weights: str = "whitened") -> ConfigDict:
    bench = Bench(base)
    judge = bench.scripted("rubric", use(checks))

    def asked(template: str, parser: type, script: object) -> ConfigDict:
        by = bench.either({"script": script}, {"model": TEACHER})
        return use(judges.ask, template=template, parser=parser, **by)

    criteria = bench.either(
        use(rubrics.fixed, weights=dict.fromkeys(["a1", "a2", "a3", "a4", "a5", "bcd"], 1.0)),
        use(rubrics.generated, writer=judges.criteria_writer(TEACHER)),
    )
    if split:
        keep = use(useful, judge=judge, novel=asked(NOVEL, parsers.Labels, is_new))
        splitter = asked(SPLIT, parsers.Criteria, halves)
        criteria = use(
            rubrics.refined, criteria=criteria, judge=judge, splitter=splitter, keep=keep
        )
    reward = use(judged.rubric, judge=judge, criteria=criteria, weights=weights)
    return bench.assess(bench.rated("held_out", 64, updated(extremes), size=16), reward)


def get_sweep(base: str = "judge") -> Sweep:
    arms = {"coarse": get_config(base, False, "equal"), "split": get_config(base, True, "equal")}
    return Sweep(arms | {"rrd": get_config(base)})
