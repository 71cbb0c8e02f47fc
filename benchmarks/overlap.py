"""How much of a slow reward `config.sample_ahead` hides.

    python benchmarks/overlap.py

The model is the testbed's, made wider and deeper, with random weights. The slow reward sleeps, as
one that waits for a server does, for as long in each step as the update takes.
"""

import json
import logging
import shutil
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import rlx
from rlx import data, use, weighted

SIZES = {"hidden_size": 512, "intermediate_size": 1536, "num_hidden_layers": 4}
SIZES |= {"num_attention_heads": 8, "num_key_value_heads": 2}
PROMPTS, SAMPLES, STEPS = 4, 8, 10


def slow(completion: str, seconds: float) -> float:
    time.sleep(seconds)
    return sum(completion.encode()) % 7


def run(folder: Path, wait: float = 0.0, **changes: Any) -> dict[str, float]:
    """Median seconds, without the steps that compile or the last, which has nothing to overlap."""
    config = rlx.recipes.rl()
    config.model.name = f"untrained:{folder}/model"
    config.data = use(data.load, path=f"{folder}/rows.jsonl")
    config.rewards = weighted(use(slow, seconds=wait / (PROMPTS * SAMPLES)))
    config.steps, config.batch_size, config.grading.workers = STEPS, PROMPTS, 1
    config.sampling.group_size, config.sampling.max_tokens = SAMPLES, 64
    config.update(changes)
    with tempfile.TemporaryDirectory() as workdir:
        rlx.train(config, workdir)
        lines = Path(workdir, "metrics.jsonl").read_text().splitlines()
    rows = [json.loads(line) for line in lines[2:-1]]
    phases = ("step", "data", "update", "reward")
    return {key: statistics.median(row[f"time/{key}"] for row in rows) for key in phases}


def main() -> None:
    logging.getLogger("rlx").setLevel(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        shutil.copytree(Path(rlx.__file__).parent / "models" / "tiny", folder / "model")
        file = folder / "model" / "config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | SIZES))
        rows = [json.dumps({"prompt": f"Question {n:03}?"}) for n in range(100)]
        (folder / "rows.jsonl").write_text("\n".join(rows))

        runs = {"An instant reward": (instant := run(folder))}
        runs["A slow reward"] = waiting = run(folder, instant["update"])
        runs["The same, sampling ahead"] = ahead = run(folder, instant["update"], sample_ahead=True)
    print("| Seconds | Step | Update | Waiting for data | for rewards |")
    print("|---|--:|--:|--:|--:|")
    for name, found in runs.items():
        cells = (f"{found[key]:.3f}" for key in ("step", "update", "data", "reward"))
        print(f"| {name} | {' | '.join(cells)} |")
    hidden = (waiting["step"] - ahead["step"]) / (waiting["step"] - instant["step"])
    print(f"\nHidden: {1 - ahead['reward'] / waiting['reward']:.0%} of the time spent waiting,")
    print(f"and {hidden:.0%} of what the slow reward adds to a whole step.")


if __name__ == "__main__":
    main()
