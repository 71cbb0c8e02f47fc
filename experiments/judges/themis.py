"""Themis: a reward model calls a tool, and its head then scores the reply with that trace.

It imitates a teacher's traces, and learns 0.5 Bradley-Terry beside their cross-entropy. In use, the
real calculator answers its calls. The baseline is a plain reward model from the same start.

The task is adding numbers of two digits, and a real base lends only its model. Ours: the traces
come from the weights before the head was trained, and only the better reply's trace has a
cross-entropy there. That covers the tool's result too, and its parts have no weights of their own.
"""

import dataclasses
import random
from collections.abc import Iterator, Sequence

from ml_collections import ConfigDict
from rlx.experiments._judges import TaskBench
from rlx.experiments._judging import pipe, updated, varied
from rlx.experiments.agents._desk import as_demonstration

from rlx import Sweep, chain, data, losses, use, weighted
from rlx.config import Component
from rlx.envs import probing, tools
from rlx.judges import Case, Judging, Judgments, panels
from rlx.rewards import judged
from rlx.testbed import copying, lookups

SIDES = ("chosen", "rejected")


def sums(part: str = "train", count: int = 1024) -> list[data.Row]:
    rng = random.Random(f"themis:{part}")
    each = ([10 + int(rng.random() * n) for n in (35, 35, 9)] for _ in range(count))
    return [
        {
            "prompt": f"{a}+{b}",
            "chosen": str(a + b),
            "rejected": str(a + b + (c - 9) * (-1) ** (rng.random() < 0.5)),
        }
        for a, b, c in each
    ]


def trace(row: data.Row, side: str) -> list[str]:
    result = tools.calculator(expression := f"{row['prompt']}-{row[side]}")
    return [f"?{expression}", result, ">" + "ny"[result == "0"]]


def demonstrated(row: data.Row, rng: random.Random) -> Iterator[data.Row]:
    return (as_demonstration([f"{row['prompt']}={row[x]}", *trace(row, x)]) for x in SIDES)


def with_traces(row: data.Row) -> data.Row:
    return {side: "\n".join([row[side], *trace(row, side)]) for side in SIDES}


def after_trace(
    judging: Judging, cases: Sequence[Case], tracer: Component, head: Component
) -> Judgments:
    traces = [own[0].text for own in tracer(judging, cases)]
    longer = [
        c._replace(texts={"reply": f"{c.texts['reply']}\n{x}"})
        for c, x in zip(cases, traces, strict=True)
    ]
    return [
        [dataclasses.replace(own[0], text=x)]
        for own, x in zip(head(judging, longer), traces, strict=True)
    ]


def get_config(base: str = "tiny", with_tool: bool = True) -> ConfigDict:
    bench = TaskBench(base)
    model = bench.sft(
        "tracer", pipe(use(sums), varied(demonstrated)), bench.start, 500, shared=True
    )
    rows = pipe(use(sums), updated(with_traces)) if with_tool else use(sums)
    judge = use(panels.scorer, model=bench.scorer("rm", rows, model))
    if with_tool:
        bench.stages["rm"].loss = weighted(
            use(losses.bradley_terry, weight=0.5), losses.language_model
        )
        parse = use(lookups.terse, tool="calculator", parameter="expression")
        plain = copying.judge("verifying", model, template="{prompt}={reply}")
        tracer = use(probing.with_tools, judge=plain, tools=chain(tools.calculator), parse=parse)
        judge = use(after_trace, tracer=tracer, head=judge)
    return bench.assess(use(sums, part="held_out", count=128), use(judged.pointwise, judge=judge))


def get_sweep(base: str = "tiny") -> Sweep:
    return Sweep({"plain": get_config(base, False), "themis": get_config(base)}, seeds=4)
