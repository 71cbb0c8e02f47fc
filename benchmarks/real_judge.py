"""SmolLM2-135M-Instruct as a pairwise judge on LLMBar and PandaLM, before and after training.

    python benchmarks/real_judge.py DATA runs/real_judge

DATA holds `llmbar/` and `pandalm/`. Each gives 100 pairs, and PandaLM's are of held-out prompts.
"""

import json
import sys
from pathlib import Path

from rlx.configs.pandalm import pairs

import rlx
from rlx import data, evaluate_reward, recipes
from rlx.config import Component, parse
from rlx.judges import lessons

FIGURES = ("score", "longer_wins", "consistency", "unscored", "judge/off_label", "judge/judgments")


def held_out_pairs(file: str) -> list[data.Row]:
    cases = parse(Component, recipes.piped(pairs(file, "held_out"), lessons.pairs))()
    return [
        {"prompt": case["prompt"], "chosen": case["first"], "rejected": case["second"]}
        for case in cases
        if case["verdict"] == [1]
    ]


def main(folder: Path, workdir: Path) -> None:
    file, held_out = str(folder / "pandalm/testset-v1.json"), workdir / "pandalm.jsonl"
    rlx.train(config := recipes.load(f"pandalm_judge:{file}"), workdir / "judge")
    held_out.write_text("".join(json.dumps(row) + "\n" for row in held_out_pairs(file)))
    at_once = {"judge.direct": "true", "judge.soft": "true"}
    judges = {"before": f"pairwise:{config.model.name}", "after": str(workdir / "judge")}
    for rows in (held_out, folder / "llmbar"):
        for name, judge in judges.items():
            out = str(workdir / f"{name}-{rows.stem}")
            found = evaluate_reward(judge, str(rows), out=out, limit=100, options=at_once)
            shown = {figure: found[figure] for figure in FIGURES if figure in found}
            print(rows.stem, name, shown, found["intervals"]["score"], flush=True)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
