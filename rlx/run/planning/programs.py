"""Compiling the programs of an RL step for their largest inputs, with shapes in place of arrays."""

import dataclasses
import itertools
import logging
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from rlx import compiling, losses
from rlx.config.names import ModelName, named
from rlx.data.packing import Packed, bucket, row_length
from rlx.jobs.learner import Learner
from rlx.jobs.rl_settings import RLSettings
from rlx.jobs.updates import make_learners
from rlx.models import decoder, policy, sight, tower
from rlx.models.layers import Blueprint
from rlx.models.pooling import DecoderRows, pool
from rlx.models.scoring import Weights
from rlx.run.planning import hlo
from rlx.run.planning.others import OtherModels
from rlx.sampling import sampler
from rlx.sampling.cache import Cache, abstract_cache
from rlx.sampling.decode import TOKEN_LOOP, Sizes, Wave, program

logger = logging.getLogger("rlx")

_BASE = "frozen or reference weights"
_OVERFLOW = re.compile(r"Used ([\d.]+)G of [\d.]+G hbm|\(([\d.]+)G\) exceeds available HBM")


@dataclasses.dataclass(frozen=True)
class EachToken:
    """What the sampler moves for every token. The two counts should be 0."""

    collectives: hlo.Collectives
    cache_copies: int
    gathered_weights: int


@dataclasses.dataclass(frozen=True)
class Phase:
    name: str
    resident: dict[str, int]  # Bytes on each chip, by what holds them.
    working: int  # What the compiled program needs beyond those.
    collectives: hlo.Collectives
    each_token: EachToken | None = None

    @property
    def memory(self) -> int:
        return sum(self.resident.values()) + self.working


def chip_bytes(tree: Any) -> int:
    leaves = jax.tree.leaves(tree)
    return sum(math.prod(_chip_shape(x)) * x.dtype.itemsize for x in leaves)


def arrangement(settings: RLSettings, blueprint: Blueprint) -> tuple[tuple[int, int], Sizes]:
    """The shape of a wave's prompts, and the sampler's sizes."""
    sampling, width = settings.sampling, sampler.prompt_width(settings.prompts.max_tokens)
    shards = blueprint.layout.shards("batch")
    prompts, sizes = sampler.arrange(
        settings.batch_size, width, sampling, settings.compute, shards, sampling.group_size
    )
    return (prompts, width), sizes


def kv_cache(settings: RLSettings, blueprint: Blueprint) -> Cache:
    (_, width), sizes = arrangement(settings, blueprint)
    return abstract_cache(blueprint, sizes.rows, width, sizes.slots, sizes.max_tokens)


def _always_held(
    settings: RLSettings, learner: Learner, critic: Learner | None, others: OtherModels
) -> dict[str, Any]:
    params, moments = learner.abstract
    read = {name for f in settings.model_users.values() for name in named(f, ModelName)}
    has_base = "reference_logprobs" in settings.extras or "lora" in params or "reference" in read
    return {
        "weights": params,
        "optimiser": moments,
        _BASE: policy.abstract_base(learner.blueprint) if has_base else {},
        "critic and its optimiser": critic.abstract if critic else (),
        **others.resident,
    }


def _sizes(trees: Mapping[str, Any]) -> dict[str, int]:
    return {what: chip_bytes(tree) for what, tree in trees.items() if tree}


def counted_phases(settings: RLSettings, blueprint: Blueprint) -> list[Phase]:
    """What sampling and the update hold for certain. Only a compiler knows their working memory."""
    learner, critic = make_learners(settings, blueprint)
    always = _always_held(settings, learner, critic, OtherModels(settings, blueprint.layout.mesh))
    copy = decoder.abstract_variables(sampler.for_sampling(blueprint), blueprint.dtype)
    more = {
        "sample": {"sampling weights": copy, "KV cache": kv_cache(settings, blueprint)},
        "gradients": {"gradients": always["weights"]},
    }
    return [Phase(name, _sizes(always | own), 0, {}) for name, own in more.items()]


def phases(settings: RLSettings, blueprint: Blueprint) -> Iterator[Phase]:
    learner, critic = make_learners(settings, blueprint)
    (params, moments), sampling, layout = learner.abstract, settings.sampling, blueprint.layout
    others = OtherModels(settings, layout.mesh)
    if others.left_out:
        logger.warning("The plan leaves out the passes of %s.", ", ".join(others.left_out))
    always = _always_held(settings, learner, critic, others)
    base = always[_BASE]
    frozen = base if "lora" in params else {}

    def array(shape: tuple[int, ...], dtype: Any = jnp.int32, *axes: str) -> Any:
        return jax.ShapeDtypeStruct(shape, dtype, sharding=layout.sharding(*axes))

    def phase(name: str, lowered: Any, used: Any, cache: Any = None, **more: Any) -> Phase:
        resident = _sizes(always | more)
        peak, code = measure(lowered, used)
        collectives = hlo.collectives(code.instructions() if code else ())
        moved = each_token(code, cache, used) if code and cache else None
        return Phase(name, resident, max(0, peak - chip_bytes(used)), collectives, moved)

    decoding = sampler.for_sampling(blueprint)
    copy = decoder.abstract_variables(decoding, blueprint.dtype)
    lowered = sampler.resharder(copy).lower(frozen | params, blueprint.dtype)
    yield phase("reshard", lowered, (frozen, params, copy), **{"sampling weights": copy})

    (size, width), shapes = arrangement(settings, blueprint)
    each = array((size,), jnp.int32, "batch")
    wave = Wave(array((size, width), jnp.int32, "batch"), lengths=each, ids=each, limits=each)
    if vision := blueprint.architecture.vision:
        # The worst case: every prompt is all image.
        shown = sight.abstract_sight(decoding, (size, width), size // layout.shards("batch"), width)
        lowered = sight.encoder(decoding).lower(decoding, {"params": copy["params"]}, shown)
        eyes = {name: copy["params"][name] for name in tower.PARTS}
        yield phase("encode images", lowered, eyes, **{"sampling weights": copy})
        features = array(lowered.out_info.shape, blueprint.dtype, "batch")
        wave = wave.replace(seen=decoder.Seen(features, shown.offsets))
    stops = array((1 + sum(len(s.encode()) for s in sampling.stop), blueprint.architecture.vocab))
    key = array((), jax.eval_shape(jax.random.key, 0).dtype)
    sizes = (sampling.group_size, sampling.max_tokens)
    lowered = program(decoding).lower(
        decoding, copy, wave, key, sampling.distribution, stops, shapes
    )
    # A program's size leaves out the arguments that it does not read.
    read_by_it = {name: x for name, x in copy["params"].items() if name not in tower.PARTS}
    cache, decoder_only = kv_cache(settings, blueprint), copy | {"params": read_by_it}
    yield phase("sample", lowered, decoder_only, cache, **{"sampling weights": copy})

    group = settings.prompts.max_tokens + math.prod(sizes)
    most = group * -(-settings.batch_size // layout.shards("batch"))
    row_tokens = settings.compute.row_tokens
    if settings.longest_sequence > row_tokens:
        row_tokens = bucket(settings.longest_sequence)
    length = row_length(min(most, row_tokens), row_tokens)
    rows = Packed(*[array((layout.shards("batch"), length), jnp.int32, "batch")] * 6)
    if vision:
        width = settings.prompts.max_tokens
        shown = sight.abstract_sight(blueprint, rows.tokens.shape, -(-length // group), width)
        rows = rows.replace(sight=shown)
    chunk = settings.compute.logit_chunk
    for name, extra, reader, variables in (
        ("reference log-probs", "reference_logprobs", learner, base),
        ("old log-probs", "old_logprobs", learner, frozen | params),
        ("values", "values", critic, frozen | (critic.abstract[0] if critic else {})),
    ):
        if reader and extra in settings.extras:
            static = (reader.blueprint, chunk, (settings.batch_size, *sizes))
            yield phase(name, reader.score.lower(*static, variables, rows, 1.0), variables)

    for name, (pooling, weights) in others.scorers.items():
        seen = rows if pooling.blueprint.architecture.vision == vision else rows.replace(sight=None)
        places = DecoderRows(seen, rows.slots, rows.slots, rows.slots)
        run = compiling.program(layout, pool, static_argnums=(0, 3))
        yield phase(
            name, run.lower(pooling, weights, places, (settings.batch_size, sizes[0])), weights
        )

    groups = settings.batch_size // settings.minibatches
    advantages = settings.blank_advantages(groups)
    batch = losses.Batch(settings.blank_rollouts(groups), advantages, array(()))
    batch = jax.tree.map(lambda x: array(x.shape, x.dtype), batch)
    # Gradients that are found apart are all held, beside their sum.
    apart = len(advantages) + 1 if settings.balance.solver else 2 * bool(settings.imitation.targets)
    for whose, own in (("", learner), ("critic ", critic)):
        if own:
            params, moments = own.abstract
            teachers = {
                n: others.models.get(n) or Weights(blueprint, base) for n in settings.teachers
            }
            fixed = frozen | ({"others": teachers} if teachers and own is learner else {})
            arguments = (params, params, fixed, rows, batch, own.terms, own.importance)
            lowered = own.accumulate.lower(own.blueprint, chunk, *arguments, own.temperature)
            held = [params] * (1 + (apart if own is learner else 0))
            yield phase(f"{whose}gradients", lowered, (params, params, fixed), gradients=held)

            used = (params, moments, params)
            for name, compiled in (("update check", own.inspect), ("optimiser step", own.apply)):
                lowered = compiled.lower(own.optimizer, *used)
                yield phase(f"{whose}{name}", lowered, used, gradients=params)


def measure(lowered: Any, used: Any = ()) -> tuple[int, hlo.Program | None]:
    """A program's peak bytes on a chip, its arguments included, and its code if it fits."""
    try:
        compiled = lowered.compile()
    except jax.errors.JaxRuntimeError as error:
        if not (overflow := _OVERFLOW.search(str(error))):
            raise
        # The second wording counts only the program's temporaries.
        arguments = chip_bytes(used) if overflow[2] else 0
        return int(float(overflow[1] or overflow[2]) * 2**30) + arguments, None
    use = compiled.memory_analysis()
    new_outputs = use.output_size_in_bytes - use.alias_size_in_bytes
    peak = use.argument_size_in_bytes + new_outputs + use.temp_size_in_bytes
    return peak + use.generated_code_size_in_bytes, hlo.Program(compiled.as_text())


def each_token(code: hlo.Program, cache: Any, weights: Any) -> EachToken | None:
    """None if the compiler has not kept the loop's name."""
    if (loop := code.loop(TOKEN_LOOP)) is None:
        return None

    def with_one_layer(shapes: Iterable[tuple[int, ...]]) -> set[tuple[int, ...]]:
        return {_axes(s[start:]) for s in shapes for start in (0, 1) if len(s) - start > 1}

    caches = with_one_layer(map(_chip_shape, jax.tree.leaves(cache)))
    # A gather may restore any of a weight's axes, and leave the others cut.
    choices = (zip(x.shape, _chip_shape(x), strict=True) for x in jax.tree.leaves(weights))
    gathered = with_one_layer(shape for axes in choices for shape in itertools.product(*axes))
    gathers = [each for each in code.inside(loop) if each.kind == "all-gather"]
    return EachToken(
        hlo.collectives(code.inside(loop)),
        cache_copies=sum(_axes(each.shape) in caches for each in code.new_arrays(loop)),
        gathered_weights=sum(_axes(each.shape) in gathered for each in gathers),
    )


def _chip_shape(x: Any) -> tuple[int, ...]:
    return x.sharding.shard_shape(x.shape)


def _axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """What tells an array from others, whatever its layout."""
    return tuple(sorted(length for length in shape if length > 1))
