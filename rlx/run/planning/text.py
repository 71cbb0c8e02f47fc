"""A plan as text, with advice if it does not fit."""

from collections.abc import Iterator

from rlx.run.planning.estimate import HEADROOM, Plan
from rlx.run.planning.hlo import Collectives
from rlx.run.planning.pods import INSTALL
from rlx.run.planning.programs import Phase


def render(plan: Plan) -> str:
    return "\n".join(_lines(plan))


def _gib(size: float) -> str:
    return f"{size / 2**30:.2f}"


def _listed(collectives: Collectives) -> str:
    kinds = (f"{n} {kind} ({size / 2**20:.1f})" for kind, (n, size) in collectives.items())
    return ", ".join(kinds) or "-"


def _lines(plan: Plan) -> Iterator[str]:
    settings, sampling = plan.settings, plan.settings.sampling
    mesh = ", ".join(f"{axis}={size}" for axis, size in plan.mesh.items())
    yield f"{settings.model.name} ({plan.parameters / 1e9:.2f}B) on {plan.topology}: {mesh}"
    yield (
        f"{settings.batch_size} prompts x {sampling.group_size} samples of "
        f"{settings.prompts.max_tokens} + {sampling.max_tokens} tokens"
    )
    yield from _memory(plan)
    if plan.compiled:
        yield from _communication(plan)
    yield f"Large weights that are replicated in training: {', '.join(plan.replicated) or 'none'}"
    yield "\nRoofline estimate for one step: not a measurement, and it leaves out communication."
    for name, cost in plan.costs.items():
        yield f"  {name:<22}{cost.flops / 1e15:.3g} PFLOP, at least {cost.seconds:.3g} s"
    yield {
        True: f"\nFits, with {HEADROOM:.0%} headroom.",
        False: f"\nDoes not fit with {HEADROOM:.0%} headroom.",
        None: "\nWhether it fits is not known.",
    }[plan.fits]
    for phase in plan.too_large:
        yield f"  {phase.name}: {'; or '.join(_advice(plan, phase))}."
    if not plan.compiled:
        yield f"Working memory and collectives need the TPU compiler: {INSTALL}"


def _memory(plan: Plan) -> Iterator[str]:
    source = "from the TPU compiler" if plan.compiled else "NOT COMPILED, so a lower bound"
    yield f"\nMemory on each chip in GiB, of {_gib(plan.chip.memory)}, {source}:"
    for phase in plan.phases:
        parts = [f"{what} {_gib(size)}" for what, size in phase.resident.items()]
        cache = f" (KV cache {_gib(plan.kv_cache)})" if phase.name == "sample" else ""
        working = f"{_gib(phase.working)}{cache}" if plan.compiled else "unknown"
        yield (
            f"  {phase.name:<22}{_gib(phase.memory):>7}{phase.memory / plan.chip.memory:>6.0%}  "
            f"{', '.join(parts)}, working {working}"
        )


def _communication(plan: Plan) -> Iterator[str]:
    yield "\nCollectives in each program (one inside a loop counts once), and the largest in MiB:"
    for phase in plan.phases:
        yield f"  {phase.name:<22}{_listed(phase.collectives)}"
    if moved := next((phase.each_token for phase in plan.phases if phase.each_token), None):
        yield f"  {'for each token':<22}{_listed(moved.collectives)}"
        yield (
            f"For each token, the sampler copies the KV cache {moved.cache_copies} times and "
            f"gathers {moved.gathered_weights} weights. Both should be 0."
        )
    else:
        yield "What the sampler moves for each token could not be read from the compiler."


def _advice(plan: Plan, phase: Phase) -> Iterator[str]:
    """What would help, the cheapest change first."""
    settings, compute = plan.settings, plan.settings.compute
    weights = sum(size for what, size in phase.resident.items() if what != "KV cache")
    if weights < (1 - HEADROOM) * plan.chip.memory:
        if phase.name == "sample":
            if compute.slots > 1:
                yield f"lower --config.compute.slots from {compute.slots}"
            yield "lower --config.sampling.max_tokens"
        elif not phase.name.endswith(("reshard", "update check", "optimiser step")):
            if not compute.remat:
                yield "set --config.compute.remat=true"
            if compute.attention == "plain":
                yield "set --config.compute.attention=fused"
            if compute.row_tokens > settings.longest_sequence:
                yield f"lower --config.compute.row_tokens, to {settings.longest_sequence} at least"
            yield f"lower --config.compute.logit_chunk from {compute.logit_chunk}"
    if "sampling weights" in phase.resident:
        yield f"raise --config.mesh.tensor from {plan.mesh['tensor']}, to cut the sampling weights"
    if plan.mesh["data"] > 1:
        yield "move devices from --config.mesh.data to fsdp"
    if not settings.model.lora.rank:
        yield "train adapters, with --config.model.lora.rank=32"
    yield "take more chips"
