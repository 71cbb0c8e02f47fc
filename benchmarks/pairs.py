"""Times reward-model and DPO steps beside TRL's, on the same human comparisons (CPU, Linux).

    pip install '.[benchmarks]'
    python benchmarks/pairs.py --pandalm testset-v1.json --qa-feedback dev_feedback.json

Each pair is drawn at random, from a prompt of its own. rlx first goes through the batches once, to
compile for their lengths, and TRL takes one step to warm up. Then they take steps in turn, as in
throughput.py. The timed rows are copies, so rlx finds no reference log-prob in its cache.
"""

import argparse
import json
import random
import sys
import tempfile
from pathlib import Path

import transformers
from rlx.configs import pandalm
from throughput import HUGE_PAGES, MODEL, Program, set_environment, take_turns

from rlx.config import Component, parse
from rlx.data import datasets, labels
from rlx.data.rows import Rows

MAX_TOKENS = 1024  # The default of both. Longer pairs are not drawn, so that neither cuts any.


def draw_pairs(rows: Rows, count: int) -> list[str]:
    tokenizer, rng = transformers.AutoTokenizer.from_pretrained(MODEL), random.Random(0)
    found = []
    for index in rng.sample(range(len(rows)), len(rows)):
        row = rows[index]
        if decided := [pair for pair in labels.labels_of(row).pairs if pair.preference > 0.5]:
            prompt = [{"role": "user", "content": row["prompt"]}]
            chosen, rejected = (
                [{"role": "assistant", "content": row["completions"][n]}]
                for n in rng.choice(decided)[:2]
            )
            whole = [prompt + chosen, prompt + rejected]
            lengths = map(len, tokenizer.apply_chat_template(whole, return_dict=False))
            if max(lengths) <= MAX_TOKENS and chosen != rejected:
                found.append({"prompt": prompt, "chosen": chosen, "rejected": rejected})
    return [json.dumps(pair) + "\n" for pair in found[:count]]


def compare(job: str, lines: list[str], pairs: int, folder: Path) -> str:
    """A row of the table, without its first cell."""
    count, ours, theirs = len(lines) // pairs, folder / "rlx", folder / "trl"
    folder.mkdir()
    (twice := folder / "twice.jsonl").write_text("".join(lines * 2))
    (once := folder / "once.jsonl").write_text("".join(lines[:pairs] + lines))
    keys: dict[str, object] = {"steps": 2 * count, "batch_size": pairs, "shuffle": False}
    keys |= {"evaluation.data": None, "model.name": MODEL, "model.dtype": "float32"}
    keys |= {"data.held_out": 0.0, "compute.remat": False}
    flags = [f"--workdir={ours}", *(f"--config.{key}={value}" for key, value in keys.items())]
    train = [sys.executable, "-m", "rlx", "train", f"{job}:{twice}", *flags]
    script = (Path(__file__).with_name("pairs_trl.py"), job, once, theirs, count + 1, pairs)
    rlx = Program("rlx", train, ours, 2 * count)
    trl = Program("TRL", [*HUGE_PAGES, sys.executable, *map(str, script)], theirs, count + 1)
    take_turns([*[rlx] * count, trl, *[rlx, trl] * count])

    mine, other = rlx.seconds[count:], trl.seconds[1:]
    shares = [a / b for a, b in zip(mine, other, strict=True)]
    return (
        f"{job} | {sum(mine) / count:.1f} | {sum(other) / count:.1f} "
        f"| {sum(mine) / sum(other):.2f} | {min(shares):.2f} to {max(shares):.2f} "
        f"| {sum(rlx.seconds[:count]) - sum(mine):.0f} "
        f"| {rlx.peak_kib / 2**20:.1f} | {trl.peak_kib / 2**20:.1f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pandalm", metavar="FILE", help="short prompts: 4 pairs a step")
    parser.add_argument("--qa-feedback", metavar="FILE", help="long prompts: 2 pairs a step")
    parser.add_argument("--batches", type=int, default=3, choices=range(1, 25), metavar="N")
    arguments, sets = parser.parse_args(), dict[str, tuple[Rows, int]]()
    if arguments.pandalm:
        sets["pandalm"] = parse(Component, pandalm.pairs(arguments.pandalm, "train").to_dict())(), 4
    if arguments.qa_feedback:
        sets["qa_feedback"] = (
            datasets.qa_feedback(arguments.qa_feedback, "{passages}\n{question}"),
            2,
        )
    if not sets:
        parser.error("Name at least one file.")

    with tempfile.TemporaryDirectory() as scratch:
        set_environment(scratch)
        print("| Pairs | Job | rlx (s) | TRL (s) | Share | By step | Warm-up (s) | GiB | TRL's |")
        print("|---|---|--:|--:|--:|--:|--:|--:|--:|")
        for name, (rows, pairs) in sets.items():
            lines = draw_pairs(rows, arguments.batches * pairs)
            for job in ("reward_model", "dpo"):
                row = compare(job, lines, pairs, Path(scratch, f"{name}-{job}"))
                print(f"| {name} | {row} |", flush=True)


if __name__ == "__main__":
    main()
