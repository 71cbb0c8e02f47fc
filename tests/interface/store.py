"""Stores the runs of a new format version: `python -m tests.interface.store format_2`.

That folder's `project.py` is run, and all that it reads and writes goes to `stored.zip` beside
it. Once released, neither is written again.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import rlx
from tests import toys

SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "num_hidden_layers": 1}
TOKENS = [2, 5, 9, 14, 30]
STEP_METRICS = ("reward", "loss", "grad_norm", "loss/kl")


def outputs(folder, kind="CausalLM"):
    """What transformers computes from an exported model."""
    import torch
    import transformers

    model = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(folder)
    with torch.no_grad():
        return model(torch.tensor([TOKENS])).logits.ravel()[-8:].tolist()


def exports(out):
    """Of the policy, the reward model, and a trial that has adapters."""
    runs = {
        "policy": ("run", "CausalLM"),
        "reward_model": (next(Path("run/stages").glob("taste-*")), "SequenceClassification"),
        "adapted": ("sweep/trials/ranked-seed0", "CausalLM"),
    }
    return {name: outputs(rlx.export(run, out / name), kind) for name, (run, kind) in runs.items()}


def write_inputs():
    toys.save_model("model", **SIZES)
    rows = [{"prompt": f"{n}+1", "completion": f"a{n}b", "letter": "abcd"[n]} for n in range(4)]
    pairs = [{"prompt": row["prompt"], "chosen": "ab", "rejected": "12"} for row in rows]
    for name, lines in (("rows", rows), ("pairs", pairs)):
        Path(f"{name}.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))


def store(target):
    if (target / "stored.zip").exists():
        sys.exit(f"{target} is already filled.")
    with tempfile.TemporaryDirectory() as name, contextlib.chdir(name):
        scratch = Path(name)
        with contextlib.chdir(shutil.copytree(target, scratch / "project")):
            write_inputs()
            config = rlx.recipes.load("project.py")
            rlx.train(config, "run")
            rlx.sweep(rlx.recipes.load_sweep("project.py"), "sweep")
            config.steps += 1
            rlx.train(config, scratch / "uninterrupted")
            last = toys.metrics(scratch / "uninterrupted")[-1]
            expected = {"next_step": {key: last[key] for key in STEP_METRICS}}
            expected["exports"] = exports(scratch)
            Path("expected.json").write_text(json.dumps(expected, indent=2) + "\n")
            Path("project.py").unlink()
        shutil.make_archive(str(target / "stored"), "zip", scratch / "project")


if __name__ == "__main__":
    store(Path(__file__).parent.resolve() / sys.argv[1])
