"""Table-R1: after SFT, GRPO teaches a policy to read tables, and then to finish solutions.

Reading earns `table_similarity`, whose node count has the root. In the last stage a reference
solution is cut at a random step, and its start is given. The baseline has as many steps of GRPO on
whole questions. Neither gets a hint when it is tested.

The question is the sum of 2 x 2 digits, row by row.
"""

import random

from ml_collections import ConfigDict
from rlx.experiments._judging import varied
from rlx.experiments._vision import BASE, add_stage, compared, on_task, part_of

from rlx import Sweep, data, rewards, use, weighted
from rlx.testbed import shapes
from rlx.testbed.problems import below
from rlx.testbed.shapes import slip


def summed(row: data.Row, rng: random.Random, hinted: bool = False) -> list[data.Row]:
    true = [sum(own) for own in row["table"]]
    said = [slip(rng, x, range(7), 0.35) for x in true]
    own = {"prompt": "sum", "answer": str(sum(true))}
    if steps := below(rng, 3) * hinted:
        start = "".join(f"{x};" for x in true[:steps])
        own["prompt"] = [
            {"role": "user", "content": "sum"},
            {"role": "assistant", "content": start},
        ]  # type: ignore[assignment]
    return [row | own | {"completion": f"{said[0]};{said[1]};<answer>{sum(said)}</answer>"}]


def both_tasks(row: data.Row, rng: random.Random) -> list[data.Row]:
    return [row] if rng.random() < 0.4 else summed(row, rng)


def answered(completion: str) -> float:
    return float(completion.endswith("</answer>") and completion.count("<answer>") == 1)


def get_config(base: str = BASE, staged: bool = True) -> ConfigDict:
    config = on_task(base, shapes.tables, varied(summed), lessons=900)
    config.stages.sft.data = part_of(shapes.tables, "train", 4096, varied(both_tasks))
    config.rewards.format, config.steps = use(answered), 8 if staged else 16
    if staged:
        reading = add_stage(config, "reading")
        reading.data, reading.rewards = (
            use(shapes.tables, count=256),
            weighted(rewards.table_similarity),
        )
        config.model.name = "stage:reading"
        config.data = part_of(shapes.tables, "train", 256, varied(summed, hinted=True))
    return config


def get_sweep(base: str = BASE) -> Sweep:
    return compared(grpo=get_config(base, False), table_r1=get_config(base))
