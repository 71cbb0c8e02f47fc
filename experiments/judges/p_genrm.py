"""P-GenRM: a judge infers a persona from a user's history, and also asks as their neighbours would.

After its cold start, GRPO pays it 1 for the verdict, -0.1 for a broken answer, and 0.5 x how well
its reasoning covers the user's `taste`. A second stage pays only the verdict, on the pairs that it
most often gets wrong. Users are clustered by k-means. The score is half that of 8 own samples, and
half that with the histories of the 8 nearest users in the cluster. The baseline takes 16 own
samples.

Byte counts stand in for embeddings, and on the testbed a script rates the reasoning. Ours: the
prototypes are not refined, and the hard pairs come all at once. All seeds share the judge. Rows
need `history` and `taste`.
"""

import copy
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from ml_collections import ConfigDict
from rlx.experiments._judges import Bench
from rlx.experiments._judging import pipe, varied, vectors
from rlx.experiments.judges._users import as_user, cold_start, personal
from scipy.cluster import vq

from rlx import Sweep, data, use, weighted
from rlx.config import Component
from rlx.judges import Case, Judging, Judgments, panels
from rlx.rewards import judge_training, judged

COVERS = (
    "<taste>\n{taste}\n</taste>\n\n<reasoning>\n{reply}\n</reasoning>\n\n"
    "Rate from 1 to 5 how much of that taste the reasoning has found. {format}"
)


def covers(case: Case, rng: np.random.Generator) -> str:
    return ">4" if case.texts["reply"][0] == case.row["taste"] else ">0"


def with_neighbours(
    rows: Iterable[data.Row], users: Component, clusters: int = 2, count: int = 8
) -> Iterator[data.Row]:
    known = [row["history"] for row in users()]
    points = vectors(known)
    distinct = np.unique(points, axis=0)
    centres, members = vq.kmeans2(
        points, distinct[np.linspace(0, len(distinct) - 1, clusters).astype(int)], minit="matrix"
    )
    for row in rows:
        (own,) = vectors([row["history"]])
        peers = np.flatnonzero(members == np.linalg.norm(centres - own, axis=1).argmin())
        nearest = peers[np.argsort(-points[peers] @ own, kind="stable")[:count]]
        yield row | {"neighbours": [known[n] for n in nearest] or [row["history"]]}


def as_neighbours(judging: Judging, cases: Sequence[Case], judge: Component) -> Judgments:
    asked = [c._replace(row=c.row | {"history": x}) for c in cases for x in c.row["neighbours"]]
    found = iter(judge(judging, asked))
    return [[one for _ in case.row["neighbours"] for one in next(found)] for case in cases]


def get_config(base: str = "judge", neighbours: bool = True) -> ConfigDict:
    bench, user = Bench(base), varied(as_user)
    first = bench.on_pairs(cold_start(bench), judge := personal(bench), user)
    first.evaluation.data, second = None, copy.deepcopy(first)
    first.rewards.form = use(judge_training.well_formed, judge=judge, weight=0.1)
    process = bench.scripted("pointwise", use(covers), template=COVERS)
    first.rewards.process = use(judged.pointwise, judge=process, weight=0.5)
    second.model.name, second.evaluation.data = bench.add("first", first, shared=True), None
    tried = bench.samples("tried", judge, second.model.name, second.data, shared=True)
    second.data = pipe(tried, use(data.steps.keep_between, column="scores", high=0.75))
    model = bench.add("second", second, shared=True)
    panel = personal(bench, model, samples=8 if neighbours else 16, temperature=1.0)
    rows = bench.rated("held_out", 256, user)
    if neighbours:
        rows = pipe(rows, use(with_neighbours, users=bench.rated("train", 64, user)))
        others = use(as_neighbours, judge=personal(bench, model, temperature=1.0))
        panel = use(panels.ensemble, members=weighted(own=panel, others=others))
    return bench.assess(rows, use(judged.win_rate, judge=panel, swap="none"))


def get_sweep(base: str = "judge") -> Sweep:
    return Sweep({"own": get_config(base, False), "neighbours": get_config(base)}, seeds=6)
