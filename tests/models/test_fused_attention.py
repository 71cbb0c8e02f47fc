"""The kernels against plain attention (interpreted), and through the TPU and Triton compilers."""

import functools
import json
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

from rlx.models.fused_attention import fused_attention
from rlx.models.fused_attention.schedule import list_pairs, live_blocks
from tests import tpu_compiler

NO_WINDOW = np.iinfo(np.int32).max
PLATFORMS = ["tpu", "gpu"]
# Rows, length, heads, KV heads, width.
SEVERAL_BLOCKS = {"tpu": (2, 1056, 2, 1, 8), "gpu": (2, 224, 6, 2, 24)}
QUICK_COMPILE = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}


def lay_out(forest, length):
    """`ends` and `positions` of a padded row. A tree is (its own tokens, *its subtrees)."""
    ends, positions = [], []

    def place(tree, depth):
        size, *children = tree
        start = len(ends)
        ends.extend([None] * size)
        positions.extend(range(depth, depth + size))
        for child in children:
            place(child, depth + size)
        ends[start : start + size] = [len(ends)] * size

    for tree in forest:
        place(tree, 0)
    while len(ends) < length:
        place((1,), 0)
    return np.array(ends, np.int32), np.array(positions, np.int32)


def random_rows(rng, rows, length):
    """Each row holds a tree of three levels, then a prompt with two samples, then padding."""

    def forest():
        n = rng.multinomial(length - 19, rng.dirichlet(np.full(9, 2.0))) + 1
        return [(n[0], (n[1], (n[2],), (n[3],)), (n[4],), (n[5],)), (n[6], (n[7],), (n[8],))]

    ends, positions = zip(*(lay_out(forest(), length) for _ in range(rows)), strict=True)
    return np.stack(ends), np.stack(positions)


def visible(ends, positions, window):
    j = np.arange(ends.shape[1])
    i = j[:, None]
    near = positions[:, :, None] - positions[:, None, :] < window
    return (j <= i) & (i < ends[:, None, :]) & near


def plain_attention(q, k, v, ends, positions, window, softcap):
    k, v = (jnp.repeat(x, q.shape[2] // x.shape[2], axis=2) for x in (k, v))
    scores = jnp.einsum("rihd,rjhd->rhij", q, k)
    if softcap is not None:
        scores = softcap * jnp.tanh(scores / softcap)
    scores = jnp.where(visible(ends, positions, window)[:, None], scores, -jnp.inf)
    return jnp.einsum("rhij,rjhd->rihd", jax.nn.softmax(scores), v)


def with_gradients(attention, compiler_options=QUICK_COMPILE):
    @functools.partial(jax.jit, compiler_options=compiler_options)
    def run(d_out, q, k, v, *mask):
        out, pull_back = jax.vjp(lambda *qkv: attention(*qkv, *mask), q, k, v)
        return out, *pull_back(d_out)

    return run


def random_inputs(rows, length, heads, kv_heads, width, dtype=np.float32):
    rng = np.random.default_rng(0)
    d_out, q, k, v = (
        rng.normal(size=(rows, length, n, width)) for n in (heads, heads, kv_heads, kv_heads)
    )
    arrays = [x.astype(dtype) for x in (d_out, 2 * q / width**0.5, k, v)]
    return arrays, random_rows(rng, rows, length)


def assert_close(found, expected, tolerance):
    for name, a, b in zip(["out", "d_q", "d_k", "d_v"], found, expected, strict=True):
        a, b = np.asarray(a, np.float32), np.asarray(b)
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * abs(b).max(), err_msg=name)


@functools.cache
def interpreted(platform, softcap):
    options = {"softcap": softcap, "platform": platform, "interpret": True}
    return with_gradients(functools.partial(fused_attention, **options))


@pytest.mark.parametrize(
    ("platform", "shape", "dtype", "softcap"),
    [
        ("tpu", SEVERAL_BLOCKS["tpu"], "float32", 2.0),
        ("gpu", SEVERAL_BLOCKS["gpu"], "float32", 2.0),
        ("tpu", (1, 32, 6, 2, 64), "bfloat16", None),
        ("gpu", (1, 160, 2, 1, 64), "bfloat16", None),
    ],
)
def test_values_and_gradients_match_plain_attention(platform, shape, dtype, softcap):
    arrays, mask = random_inputs(*shape, jnp.dtype(dtype))
    plain = with_gradients(functools.partial(plain_attention, softcap=softcap))
    for window in (NO_WINDOW, shape[1] // 10):
        found = interpreted(platform, softcap)(*arrays, *mask, window)
        expected = plain(*(x.astype(np.float32) for x in arrays), *mask, window)
        assert {x.dtype for x in found} == {jnp.dtype(dtype)}
        assert_close(found, expected, 1e-5 if dtype == "float32" else 2e-2)


@pytest.mark.parametrize(("platform", "block"), [("tpu", 384), ("gpu", 64)])
def test_masked_blocks_are_never_read(platform, block):
    # A block that is read and then masked would still spread its NaNs, since 0 * NaN is NaN.
    (d_out, q, k, v), _ = random_inputs(*SEVERAL_BLOCKS[platform])
    rows, length = q.shape[:2]
    row = lay_out([(block, (block,), (length - 2 * block,))], length)
    ends, positions = (np.tile(x, (rows, 1)) for x in row)
    first_sample, second_sample = np.s_[:, block : 2 * block], np.s_[:, 2 * block :]
    v[first_sample] = d_out[first_sample] = np.nan
    for x in interpreted(platform, 2.0)(d_out, q, k, v, ends, positions, NO_WINDOW):
        assert np.isnan(x[first_sample]).all()
        assert np.isfinite(x[second_sample]).all()


def test_schedule_keeps_every_visible_pair_and_without_a_window_no_other():
    ends, positions = random_rows(np.random.default_rng(1), 50, 128)
    find = jax.jit(live_blocks, static_argnames="block")
    for window in (1, 7, 30, NO_WINDOW):
        needed = visible(ends, positions, window).reshape(50, 16, 8, 16, 8).any(axis=(2, 4))
        live = np.asarray(find(ends, positions, positions - window, block=8))
        assert (live >= needed).all()
    np.testing.assert_array_equal(live, needed)


@pytest.mark.parametrize(("window", "pairs"), [(NO_WINDOW, 3 + 8 * 18), (512, 3 + 8 * 8)])
def test_pairs_visited_for_a_prompt_with_eight_samples(window, pairs):
    ends, positions = (x[None] for x in lay_out([(1024, *[(2048,)] * 8)], 17408))
    schedule = jax.jit(lambda: list_pairs(live_blocks(ends, positions, positions - window, 512)))()
    assert schedule.starts[-1] == pairs


def layers(attention):
    """Attention as a model calls it: scanned, rematerialised, and with a window for each layer."""

    def run(q, k, v, ends, positions, windows):
        def layer(x, window):
            return attention(x, k, v, ends, positions, window), None

        return jax.lax.scan(jax.checkpoint(layer), q, windows)[0]

    return run


def sharded(mesh, check_vma=False, **options):
    qkv, tokens = P("data", None, "tensor"), P("data")
    return jax.shard_map(
        functools.partial(fused_attention, **options),
        mesh=mesh,
        in_specs=(qkv, qkv, qkv, tokens, tokens, P()),
        out_specs=qkv,
        check_vma=check_vma,
    )


@pytest.mark.slow
@pytest.mark.parametrize("platform", PLATFORMS)
def test_inside_shard_map_checkpoint_and_scan(platform):
    mesh = jax.make_mesh((2, 2), ("data", "tensor"), (AxisType.Auto,) * 2)
    arrays, mask = random_inputs(2, 96, 4, 2, 8)
    inputs = (*arrays, *mask, np.array([9, NO_WINDOW]))
    fused = sharded(mesh, softcap=None, platform=platform, interpret=True)
    plain = functools.partial(plain_attention, softcap=None)
    assert_close(
        with_gradients(layers(fused))(*inputs), with_gradients(layers(plain))(*inputs), 1e-5
    )


def test_mismatched_inputs_are_refused():
    (_, q, k, v), mask = random_inputs(1, 32, 3, 2, 8)
    with pytest.raises(ValueError, match="3 query heads cannot share 2"):
        fused_attention(q, k, v, *mask, 8, softcap=None, platform="gpu")
    with pytest.raises(ValueError, match="one dtype"):
        fused_attention(k, k, v.astype(jnp.bfloat16), *mask, 8, softcap=None, platform="gpu")


def trace_on(devices, platform, length, width, dtype, softcap):
    """Forward and backward on a 2 x 2 mesh. Each device has a row, 4 heads and a KV head."""
    mesh = jax.sharding.Mesh(np.reshape(devices[:4], (2, 2)), ("data", "tensor"))

    def abstract(shape, dtype, *axes):
        return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(mesh, P(*axes)))

    q, k = (abstract((2, length, n, width), dtype, "data", None, "tensor") for n in (8, 2))
    tokens = abstract((2, length), "int32", "data")
    run = with_gradients(sharded(mesh, check_vma=True, softcap=softcap, platform=platform), None)
    return run.trace(q, q, k, k, tokens, tokens, abstract((), "int32"))


@pytest.mark.parametrize("case", [(128, "bfloat16", None), (256, "float32", 50.0)])
@pytest.mark.skipif(
    jax.__version_info__ >= (0, 12), reason="This JAX lowers for CUDA only with a GPU at hand"
)
def test_lowers_to_triton_for_cuda(case):
    lowered = trace_on(jax.devices(), "gpu", 17408, *case).lower(lowering_platforms=("cuda",))
    calls = [line for line in lowered.as_text().splitlines() if "custom_call" in line]
    assert sum("triton" in call for call in calls) == 3


def compile_for_tpus(cases):
    from jax.experimental import topologies

    for topology, *case in cases:
        devices = topologies.get_topology_desc(topology, "tpu").devices
        # Buffers that the compiler moves into on-chip memory would drop out of the count.
        compiled = trace_on(devices, "tpu", *case).lower().compile({"xla_msa_enable": "false"})
        memory = compiled.memory_analysis()
        total = memory.temp_size_in_bytes + memory.argument_size_in_bytes
        kernels = compiled.as_text().count('custom_call_target="tpu_custom_call"')
        print(json.dumps([kernels, total + memory.output_size_in_bytes]))


@tpu_compiler.needed
def test_compiles_for_tpus_with_memory_linear_in_length():
    cases = [
        ("v5e:2x2", 17408, 128, "bfloat16", None),
        ("v6e:2x2", 4 * 17408, 128, "bfloat16", 50.0),
    ]
    kernels, memory = tpu_compiler.run(__file__, cases)
    assert kernels == (3, 3)
    assert memory[0] < 17408**2  # less than one mask of bytes
    assert memory[1] < 4.1 * memory[0]


if __name__ == "__main__":
    compile_for_tpus(json.loads(sys.argv[1]))
