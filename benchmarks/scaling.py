"""How the time and memory of a step follow its size, and samples of uneven length.

    python benchmarks/scaling.py growth
    python benchmarks/scaling.py uneven

The model has SmolLM2-135M's layers and random weights, and the lengths are forced. On a CPU it has
only a few layers; on an accelerator it is whole, and the work is larger. Each case has its own
process. It takes a step to compile, and then three that are timed.
"""

import argparse
import dataclasses
import functools
import json
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rlx import heap, losses, sharding
from rlx.config import Component
from rlx.data.chat import Chat
from rlx.jobs.learner import Learner
from rlx.meter import Meter
from rlx.models import flops, policy
from rlx.models.sources import open_model
from rlx.optimizers import adamw
from rlx.run import runtime
from rlx.sampling import Sampler, SamplingSettings
from rlx.sampling.stops import AT_EOS
from rlx.types import Channel

SMOLLM = {"model_type": "llama", "hidden_size": 576, "intermediate_size": 1536}
SMOLLM |= {"num_attention_heads": 9, "num_key_value_heads": 3, "tie_word_embeddings": True}
ONE_IN = 16  # Of an uneven batch's samples, one in so many is long.


@dataclasses.dataclass(frozen=True)
class Work:
    prompts: int = 2
    samples: int = 8
    prompt_tokens: int = 64
    tokens: int = 64
    short: int | None = None  # If given, most samples stop here.
    layers: int = 6
    vocab: int = 15_000
    compute: policy.ComputeSettings = dataclasses.field(default_factory=policy.ComputeSettings)


def cases(kind: str, platform: str) -> dict[str, Work]:
    """The first is what the others are compared with."""
    base, slots, short = Work(layers=2 if kind == "growth" else 6), 16, 16
    if platform != "cpu":
        compute = policy.ComputeSettings(slots=256, row_tokens=16384)
        base, slots, short = Work(32, tokens=256, layers=30, compute=compute), 256, 64
    like = dataclasses.replace
    if kind == "growth":
        return {
            "Base": base,
            "10x the prompts": like(base, prompts=10 * base.prompts),
            "10x the samples of a prompt": like(base, samples=10 * base.samples),
            "10x the length": like(base, tokens=10 * base.tokens),
            "10x the vocabulary": like(base, vocab=10 * base.vocab),
        }
    base = like(base, prompts=16 * slots // base.samples, prompt_tokens=32)
    base = like(base, compute=like(base.compute, slots=slots))
    return {
        "Even": like(base, tokens=short + 9 * short // ONE_IN),
        "Uneven": like(base, tokens=10 * short, short=short),
    }


def uneven_stops(short: int, vocab: int) -> np.ndarray:
    """An automaton that counts to `short`, unless the first token sends it to an endless state."""
    table = np.repeat(np.arange(1, short + 2, dtype=np.int32)[:, None], vocab, axis=1)
    table[0, ::ONE_IN], table[short - 1], table[short] = short, AT_EOS, short
    return table


def open_smollm(work: Work, folder: str) -> Any:
    sizes = {"num_hidden_layers": work.layers, "vocab_size": work.vocab}
    config = SMOLLM | sizes | {"max_position_embeddings": 8192}
    Path(folder, "config.json").write_text(json.dumps(config))
    return open_model(f"untrained:{folder}")


def measure(work: Work) -> dict[str, float]:
    runtime.prepare()
    with tempfile.TemporaryDirectory() as folder:
        model = open_smollm(work, folder)
    mesh, meter = sharding.make_mesh(sharding.MeshSettings()), Meter()
    blueprint = policy.make_blueprint(
        model.architecture, policy.ModelSettings(), work.compute, mesh
    )
    settings = SamplingSettings(work.samples, work.tokens)
    sampler = Sampler(blueprint, Chat(None, (), False), settings, work.compute, meter)
    if work.short:
        table = blueprint.layout.put(uneven_stops(work.short, work.vocab))
        sampler.stop_table = functools.cache(lambda stop: table)
    loss = {"policy": Component(losses.clipped_surrogate, weight=1.0)}
    learner = Learner(blueprint, work.compute, loss, Component(adamw), meter=meter)
    params, moments = learner.start(model, jax.random.key(0))

    rng, steps = np.random.default_rng(0), []
    for step in range(4):
        prompts = rng.integers(work.vocab, size=(work.prompts, work.prompt_tokens)).tolist()
        rewards: Any = rng.normal(size=(work.prompts, work.samples)).astype(np.float32)
        if step == 1:
            peak = watch_memory()
        meter.start()
        began = time.perf_counter()
        rollouts = sampler(params, prompts, jax.random.key(step))
        sampled = time.perf_counter()
        batch = losses.Batch(rollouts, {"total": Channel(rewards, np.isfinite(rewards))})
        params, moments, _ = learner.update(params, moments, {}, batch)
        seconds = {"sample": sampled - began, "update": time.perf_counter() - sampled}
        needed = flops.forward(model.architecture, rollouts.prompt_lengths, rollouts.lengths)
        tokens = int(rollouts.lengths.sum())
        steps.append(seconds | meter.read(tokens) | {"flops": needed, "tokens": tokens})
    medians = {key: statistics.median(s[key] for s in steps[1:]) for key in steps[0]}
    return medians | {"peak": peak()}


def watch_memory() -> Callable[[], int]:
    """For the peak bytes of arrays and working memory, without Python's and the compiler's."""
    if (device := jax.devices()[0]).platform != "cpu":
        return lambda: device.memory_stats()["peak_bytes_in_use"]

    def highest() -> int:
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

    heap.release_gaps()
    Path("/proc/self/clear_refs").write_text("5")  # Forgets the peak so far.
    others = highest() - sum(x.nbytes for x in jax.live_arrays())
    return lambda: highest() - others


def describe_device() -> tuple[str, str]:
    return jax.default_backend(), runtime.describe_devices()


def in_new_process(fn: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(fn, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=("growth", "uneven"))
    kind, (platform, devices) = parser.parse_args().kind, in_new_process(describe_device)
    print(f"On {devices}.\n")
    print("| | Tokens | Arithmetic | Sampling | Update | Peak memory | Idle slots | Padding |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    first: dict[str, float] = {}
    for name, work in cases(kind, platform).items():
        found = in_new_process(measure, work)
        first = first or found
        times = {key: f"{found[key] / first[key]:.2f}x" for key in ("flops", "sample", "update")}
        print(
            f"| {name} | {found['tokens']:,} | {times['flops']} "
            f"| {found['sample']:.2f} s, {times['sample']} "
            f"| {found['update']:.2f} s, {times['update']} | {found['peak'] / 2**30:.2f} GiB "
            f"| {found['time/idle_slot_share']:.0%} | {found['time/padding_share']:.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
