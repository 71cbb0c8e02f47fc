"""PIGReward: a reasoner explains a user's few choices, and a judge reads that (arXiv:2511.19458).

By DPO, the reasoner prefers what it wrote when told the true winner to what it wrote when told the
other. It explains each of the user's `references`, which are pairs with the winner `first`. The
judge has imitated a teacher, and takes no training for a user. The baseline has no context, and
`other_user` has that of the case before. The claim, which that arm should fail, is more pairs in
order.

Text stands in for images. On the testbed an explanation is the ending that won. Rows to teach the
judge also need a `history`.
"""

import random
from collections.abc import Iterable, Iterator, Sequence

from ml_collections import ConfigDict
from rlx.experiments._judges import Bench
from rlx.experiments._judging import filled, pipe, said, varied
from rlx.experiments.judges._users import UNKNOWN, as_user, cold_start, personal

from rlx import Sweep, data, use
from rlx.config import Component
from rlx.judges import Case, Judging, Judgments
from rlx.rewards import judged

WHY = (
    "<reply_a>\n{first}\n</reply_a>\n\n<reply_b>\n{second}\n</reply_b>\n\n"
    "The user chose {note}. Say in a sentence what that shows of their taste."
)


def both_hints(row: data.Row, rng: random.Random) -> Iterator[data.Row]:
    """The true hint comes first. `result` is the testbed's explanation."""
    pair = row["references"][0]
    return (
        pair | {"note": x, "result": ">" + pair[side][-1]}
        for x, side in (("A", "first"), ("B", "second"))
    )


def true_over_false(rows: Iterable[data.Row]) -> Iterator[data.Row]:
    true = None
    for row in rows:
        if row["origin"]["note"] == "A":
            true = row
        elif true and true["origin"]["first"] == row["origin"]["first"]:
            yield {
                "prompt": true["prompt"],
                "chosen": true["completions"][0],
                "rejected": row["completions"][0],
            }


def in_context(
    judging: Judging,
    cases: Sequence[Case],
    judge: Component,
    reasoner: Component | None,
    shift: int,
    between: str,
) -> Judgments:
    contexts = [UNKNOWN] * len(cases)
    if reasoner:
        asked = [Case({}, pair | {"note": "A"}) for c in cases for pair in c.row["references"]]
        reasons = iter(said(judging, reasoner, asked))
        contexts = [
            between.join(next(reasons) for _ in c.row["references"]) or UNKNOWN for c in cases
        ]
    return judge(
        judging,
        [c._replace(row=c.row | {"history": contexts[n - shift]}) for n, c in enumerate(cases)],
    )


def get_config(base: str = "judge", context: bool = True, shift: int = 0) -> ConfigDict:
    bench, user, reasoner = Bench(base), varied(as_user), None
    if context:
        reasoner = bench.writer(bench.either("{note}|{first}|{second}", WHY), bench.start)
        asked = use(filled, template=reasoner.template, column="result")
        rows = pipe(bench.rated("train", 256, user), varied(both_hints), asked)
        if bench.is_tiny:
            reasoner.model = bench.sft("reasoner", rows, bench.start, 120, shared=True)
        pairs = pipe(
            bench.samples("hinted", None, reasoner.model, rows, shared=True), true_over_false
        )
        reasoner.model = bench.scorer("dpo", pairs, reasoner.model, "dpo", steps=24)
    own = {"judge": personal(bench, cold_start(bench)), "between": bench.either("", "\n")}
    judge = use(in_context, **own, reasoner=reasoner, shift=shift)
    return bench.assess(
        bench.rated("held_out", 256, user), use(judged.win_rate, judge=judge, swap="none")
    )


def get_sweep(base: str = "judge") -> Sweep:
    arms = {"no_context": get_config(base, False), "other_user": get_config(base, shift=1)}
    return Sweep(arms | {"pigreward": get_config(base)}, seeds=5)
