"""A stand-in for `rlx plan` where the TPU compiler cannot be had: the same programs, for CPUs.

    python benchmarks/plan_on_cpu.py pod:vl-7b 64

What is resident on a chip is exact. The working memory is that of XLA's CPU backend, which widens
bfloat16 and has no fused attention, so it can only be compared between configs.
"""

import sys

import jax

from rlx import recipes
from rlx.jobs.base import parse_settings
from rlx.run.planning import programs
from rlx.run.planning.estimate import blueprint_on


def main(name: str, devices: str) -> None:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", int(devices))
    config = recipes.load(name)
    config.model.dtype = "bfloat16"
    _, settings = parse_settings(config)
    blueprint = blueprint_on(settings, jax.devices())
    cache = programs.chip_bytes(programs.kv_cache(settings, blueprint))
    print(f"KV cache: {cache / 2**30:.2f} GiB")
    print("| Phase | Resident GiB | Working GiB |")
    for phase in programs.phases(settings, blueprint):
        resident = sum(phase.resident.values())
        print(
            f"| {phase.name} | {resident / 2**30:.2f} | {phase.working / 2**30:.2f} |", flush=True
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
