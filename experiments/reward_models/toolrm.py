"""ToolRM: a reward model for tool calls, which prefers the right call to a sampled wrong one.

The names of tools and parameters are replaced by random ones, consistently within a row. The loss
is Bradley-Terry + 0.01 x the square of both rewards' sum. The baseline is a reward model of other
pairs, which on the testbed are about sorting, and stands in for one that was trained on chats.

The wrong calls are one model's samples. On the testbed the held-out calls are new but their tools
are not, and no name is replaced, since the prompts hold no catalogue. Ours: no keys are shuffled.
"""

import json
import random
import re
from collections.abc import Iterator

from ml_collections import ConfigDict
from rlx.experiments._judges import TaskBench
from rlx.experiments._judging import pipe, varied

from rlx import Sweep, data, losses, testbed, use, weighted
from rlx.rewards import calls_in
from rlx.rewards.tools import one_right_reply


def against_gold(row: data.Row, rng: random.Random, terse: bool) -> Iterator[data.Row]:
    gold = one_right_reply(row["calls"])
    if terse:
        each = (
            f"{name}({','.join(f'{k}={json.dumps(v)}' for k, v in own.items())})"
            for name, own in calls_in(gold)
        )
        gold = f"[{','.join(each)}]"
    wrong = [
        text for text, score in zip(row["completions"], row["scores"], strict=True) if score == 0
    ]
    pair = {"prompt": row["prompt"], "chosen": gold, "function": row.get("function", [])}
    yield from (pair | {"rejected": text} for text in wrong[:1] if gold)


def obfuscated(row: data.Row, rng: random.Random) -> Iterator[data.Row]:
    """The whole catalogue's names, in quotes or in calls, so that the request keeps its words."""
    tools = data.structured(row["function"])
    names = sorted({x for own in tools for x in (own["name"], *own["parameters"]["properties"])})
    new = {name: "".join(chr(97 + int(rng.random() * 26)) for _ in range(8)) for name in names}
    any_name = "|".join(map(re.escape, names))
    used = re.compile(rf"""(?<=["'])(?:{any_name})(?=["'])|(?<![\w.])(?:{any_name})(?=[(=])""")
    keys = ("prompt", "chosen", "rejected")
    yield {key: used.sub(lambda found: new[found[0]], row[key]) for key in keys}


def get_config(base: str = "tiny_tools", on_calls: bool = True) -> ConfigDict:
    config = (bench := TaskBench(base)).task()
    pairs = varied(against_gold, terse=bench.is_tiny)
    held_out = pipe(bench.attempts("held_out", config, config.evaluation.data), pairs)
    rows = use(testbed.sorting_pairs, count=2048)
    if on_calls:
        rows = pipe(
            bench.attempts("tried", config), pairs, *[varied(obfuscated)] * (not bench.is_tiny)
        )
    bench.scorer("rm", rows, config.model.name, steps=300)
    job = bench.stages.pop("rm")
    job.loss, job.evaluation.data = (
        weighted(losses.bradley_terry, use(losses.centering, weight=0.01)),
        held_out,
    )
    return bench.finish(job)


def get_sweep(base: str = "tiny_tools") -> Sweep:
    return Sweep({"other_pairs": get_config(base, False), "toolrm": get_config(base)}, seeds=5)
