"""The kernels against NumPy (interpreted), and through the TPU and Triton compilers."""

import functools
import json
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P

from rlx.models.fused_attention import cached_attention, write_on_tpu
from tests import tpu_compiler

QUICK_COMPILE = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}


def plain_attention(q, keys, values, starts, stops, softcap):
    q, keys, values = (x.astype(np.float64) for x in (q, keys, values))
    out, log_total = np.zeros(q.shape), np.full(q.shape[:3], -np.inf)
    for row, head, query in np.ndindex(q.shape[:3]):
        seen = np.s_[row, head, max(starts[row, query], 0) : stops[row]]
        scores = keys[seen] @ q[row, head, query]
        weights = np.exp(scores if softcap is None else softcap * np.tanh(scores / softcap))
        if len(weights):
            out[row, head, query] = weights @ values[seen] / weights.sum()
            log_total[row, head, query] = np.log(weights.sum())
    return out, log_total


def ragged_rows(rng, count, length):
    """Unused, full, windowed, all past the stop, one key, anything, and unused again."""
    stops = np.array([0, length, length - 3, length // 2, 1, length // 2, 0])
    lowest = np.array([-5, -9, length - 40, length // 2, 0, -9, 0])
    highest = np.array([5, 0, length - 4, length + 9, 0, length, 0])
    return rng.integers(lowest, highest + 1, (count, len(stops))).T, stops


@pytest.mark.parametrize(
    ("platform", "block", "heads", "count", "length", "width", "dtype", "softcap"),
    [
        ("tpu", 512, 2, 3, 1088, 24, "float32", 2.0),
        ("tpu", 512, 1, 130, 576, 128, "bfloat16", None),
        ("gpu", 32, 2, 35, 192, 24, "float32", 2.0),
        ("gpu", 64, 1, 1, 128, 64, "bfloat16", None),
    ],
)
def test_matches_numpy_and_reads_only_blocks_in_use(
    platform, block, heads, count, length, width, dtype, softcap
):
    rng = np.random.default_rng(0)
    starts, stops = ragged_rows(rng, count, length)
    q = (2 * rng.normal(size=(7, heads, count, width)) / width**0.5).astype(jnp.dtype(dtype))
    keys, values = rng.normal(size=(2, 2, 7, heads, length, width)).astype(q.dtype)
    # A block that is read and then masked would still spread its NaNs, since 0 * NaN is NaN.
    keys[0] = values[0] = np.nan
    for row, stop in enumerate(stops):
        first = max(starts[row].min(), 0) // block * block
        values[1, row, :, :first] = values[1, row, :, stop + -stop % block :] = np.nan

    options = {"softcap": softcap, "platform": platform, "interpret": True}
    attend = jax.jit(functools.partial(cached_attention, **options), compiler_options=QUICK_COMPILE)
    for ends in (stops, 0 * stops):
        out, log_total = attend(q, keys, values, 1, starts, ends)
        expected = plain_attention(q, keys[1], values[1], starts, ends, softcap)
        assert out.dtype == log_total.dtype == jnp.float32
        np.testing.assert_allclose(out, expected[0], atol=1e-5 if dtype == "float32" else 1e-2)
        np.testing.assert_allclose(log_total, expected[1], atol=1e-5)


def test_each_row_is_written_at_its_own_index():
    cache = np.random.default_rng(0).normal(size=(2, 4, 3, 64, 8)).astype(np.float32)
    new = -cache[:, :, :, 1]
    write = jax.jit(write_on_tpu)
    found = np.asarray(write(cache, new, np.array([7, 0, 63, 7])))
    for row, index in enumerate([7, 0, 63, 7]):
        cache[:, row, :, index] = new[:, row]
    np.testing.assert_array_equal(found, cache)


def test_mismatched_inputs_are_refused():
    q, cache = np.zeros((1, 1, 1, 8), np.float32), np.zeros((1, 1, 1, 64, 8), np.float32)
    ranges = 0, np.zeros((1, 1), int), np.ones(1, int)
    attend = functools.partial(cached_attention, softcap=None, platform="gpu")
    with pytest.raises(ValueError, match="multiple of 64, not 40"):
        attend(q, cache[:, :, :, :40], cache[:, :, :, :40], *ranges)
    with pytest.raises(ValueError, match="one dtype"):
        attend(q.astype(jnp.bfloat16), cache, cache, *ranges)


def trace_decoding(devices, platform, shape, dtype):
    """A loop over tokens around a scan over layers. Each of four devices has a cache of `shape`."""
    layers, rows, heads, length, width = shape

    def decode(q, keys, values, stops):
        def token(state):
            q, keys, values, stops = state

            def layer(q, n):
                starts = jnp.broadcast_to(stops[:, None] - 100 * n, (rows, q.shape[2]))
                out, log_total = cached_attention(
                    q, keys, values, n, starts, stops, softcap=30.0, platform=platform
                )
                q = (out + log_total[..., None]).astype(dtype)
                return q, q[:, :, 0]

            q, new = jax.lax.scan(layer, q, jnp.arange(layers))
            write = functools.partial(write_on_tpu, index=stops)
            return q, write(keys, new), write(values, -new), stops + 1

        return jax.lax.while_loop(lambda s: s[3].max() < length, token, (q, keys, values, stops))

    mesh = jax.sharding.Mesh(np.array(devices[:4]), ("data",))

    def abstract(shape, dtype, *axes):
        return jax.ShapeDtypeStruct(shape, dtype, sharding=NamedSharding(mesh, P(*axes)))

    q = abstract((4 * rows, heads, 3, width), dtype, "data")
    cache = abstract((layers, 4 * rows, heads, length, width), dtype, None, "data")
    inputs = q, cache, cache, abstract((4 * rows,), "int32", "data")
    specs = tuple(x.sharding.spec for x in inputs)
    run = jax.shard_map(decode, mesh=mesh, in_specs=specs, out_specs=specs, check_vma=False)
    return jax.jit(run, donate_argnums=(1, 2)).trace(*inputs)


@pytest.mark.parametrize(("width", "dtype"), [(128, "bfloat16"), (96, "float32")])
@pytest.mark.skipif(
    jax.__version_info__ >= (0, 12), reason="This JAX lowers for CUDA only with a GPU at hand"
)
def test_lowers_to_triton_for_cuda(width, dtype):
    traced = trace_decoding(jax.devices(), "gpu", (28, 64, 8, 4096, width), dtype)
    lines = traced.lower(lowering_platforms=("cuda",)).as_text().splitlines()
    assert sum("custom_call" in line and "triton" in line for line in lines) == 1


def compile_for_tpus(cases):
    from jax.experimental import topologies

    for topology, shape in cases:
        devices = topologies.get_topology_desc(topology, "tpu").devices
        lowered = trace_decoding(devices, "tpu", shape, "bfloat16").lower()
        # Buffers that the compiler moves into on-chip memory would drop out of the count.
        compiled = lowered.compile({"xla_msa_enable": "false"})
        memory = compiled.memory_analysis()
        kernels = compiled.as_text().count('custom_call_target="tpu_custom_call"')
        print(json.dumps([kernels, memory.temp_size_in_bytes / memory.argument_size_in_bytes]))


@tpu_compiler.needed
def test_compiles_for_tpus_without_a_copy_of_the_cache():
    cases = [("v5e:2x2", (12, 8, 1, 4096, 64)), ("v6e:2x2", (12, 8, 1, 4096, 128))]
    kernels, shares = tpu_compiler.run(__file__, cases)
    assert kernels == (1, 1)
    assert max(shares) < 1 / 24  # less than one layer's keys


if __name__ == "__main__":
    compile_for_tpus(json.loads(sys.argv[1]))
