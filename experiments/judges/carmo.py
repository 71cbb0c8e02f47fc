"""CARMO: a judge first writes the criteria for this very request, and then rates by them.

A small model imitates the teacher's criteria. All replies to a prompt share them, with equal
weights, and a generic rubric stands in if none can be read. The baseline always uses that one. The
claim is more pairs in order. As a reward in `iterated_dpo` it would align a policy, which no arm
does.

On the testbed a request waives one place and asks for an ending, which the generic rubric cannot
know. So the gain is built in, and the run shows only that the tiny model learns to write the
criteria.
"""

import random
from collections.abc import Iterator

from ml_collections import ConfigDict
from rlx.experiments._judges import Bench
from rlx.experiments._judging import filled, pipe, varied
from rlx.experiments.judges._checklists import writer

from rlx import Sweep, data, judges, use
from rlx.judges import parsers, rubrics
from rlx.rewards import judged
from rlx.testbed import copying

GENERIC = ("It is true.", "It does what was asked.", "It is clear.", "It is well laid out.")


def wished(row: data.Row, rng: random.Random) -> str:
    waived, ending = row["summary"]
    return copying.MARK + copying.PLACES.replace(waived, "") + ending


def with_wish(row: data.Row, rng: random.Random) -> Iterator[data.Row]:
    row["summary"] = copying.PLACES[int(rng.random() * 4)] + copying.ENDINGS[rng.random() < 0.5]
    asked = wished(row, rng)[1:]
    scores = [sum(copying.meets(c, x, row["answer"]) for c in asked) for x in row["completions"]]
    yield from [row | {"scores": scores}] * (scores[0] != scores[1])


def get_config(base: str = "judge", specific: bool = True) -> ConfigDict:
    bench, wish = Bench(base), varied(with_wish)
    generic = bench.either(copying.PLACES, GENERIC)
    criteria = use(rubrics.fixed, weights=dict.fromkeys(generic, 1.0))
    if specific:
        usual = judges.criteria_writer(None).template
        template = usual.replace("{format}", parsers.Criteria().instruction())
        rows = bench.written(
            "teacher", bench.rated("train", 1024, wish), "checklist", template, wished
        )
        small = writer(bench)
        small.template = bench.either(small.template, template)
        asked = pipe(rows, use(filled, template=small.template, column="checklist"))
        small.model = bench.sft("writer", asked, bench.start, 150)
        criteria = use(rubrics.generated, writer=small, fallback=criteria)
    reward = use(judged.rubric, judge=bench.frozen("rubric"), criteria=criteria, weights="equal")
    return bench.assess(bench.rated("held_out", 256, wish), reward)


def get_sweep(base: str = "judge") -> Sweep:
    return Sweep({"generic": get_config(base, False), "carmo": get_config(base)}, seeds=5)
