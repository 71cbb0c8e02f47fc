"""A plan as plain values."""

from typing import Any

from ml_collections import ConfigDict

from rlx.run import runtime
from rlx.run.planning.estimate import make_plan
from rlx.run.planning.text import render


def plan(config: ConfigDict, topology: str, *, slices: int = 1) -> dict[str, Any]:
    """Compiles an RL config for a TPU pod that you do not hold, as `rlx plan` does.

    It reads neither weights nor data. If JAX has yet to choose its devices, this process keeps to
    the CPU from then on, so start the run itself in another.

    Args:
        config: As for `rlx.train`.
        topology: Such as `v5e:16x16` or `v5e-256`.
        slices: How many of that topology.

    Returns:
        `fits`; the model's `parameters`; the `mesh`; `chip_memory`, and in `memory` what each phase
        of a step needs of it, in bytes; and `text`, the whole plan as the command prints it.
        Without the TPU compiler, `memory` has lower bounds, and `fits` is None unless they already
        rule it out.
    """
    runtime.show_progress()
    found = make_plan(config, topology, slices)
    return {
        "fits": found.fits,
        "parameters": found.parameters,
        "mesh": found.mesh,
        "chip_memory": int(found.chip.memory),
        "memory": {phase.name: phase.memory for phase in found.phases},
        "text": render(found),
    }
