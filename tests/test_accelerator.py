"""The compiled kernels, the sampler and bfloat16 on a real accelerator, against the CPU's answers.

RLX_TEST_PLATFORM=cuda pytest tests/test_accelerator.py
"""

import functools
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

from rlx import losses, recipes
from rlx.config import Component
from rlx.data.chat import Chat
from rlx.jobs.learner import Learner
from rlx.models.export import named_tensors
from rlx.models.fused_attention import fused_attention
from rlx.models.policy import ComputeSettings
from rlx.optimizers import adamw
from rlx.sampling import Sampler, SamplingSettings
from rlx.types import Channel
from tests import toys
from tests.models import test_fused_attention as kernels
from tests.models.test_families import FAMILIES

pytestmark = pytest.mark.skipif(
    os.environ["JAX_PLATFORMS"] == "cpu", reason="RLX_TEST_PLATFORM names no accelerator"
)


@pytest.mark.parametrize(
    ("shape", "dtype", "softcap"),
    [
        ((2, 1056, 6, 2, 64), "float32", 2.0),
        ((2, 1056, 9, 3, 64), "bfloat16", None),
        ((1, 4096, 4, 1, 128), "bfloat16", None),
        ((1, 544, 2, 1, 256), "bfloat16", 2.0),
    ],
    ids=str,
)
def test_the_compiled_kernel_matches_plain_attention(shape, dtype, softcap):
    arrays, mask = kernels.random_inputs(*shape, jnp.dtype(dtype))
    options = {"softcap": softcap, "platform": jax.default_backend()}
    fused = kernels.with_gradients(functools.partial(fused_attention, **options), {})
    plain = kernels.with_gradients(functools.partial(kernels.plain_attention, softcap=softcap), {})
    for window in (kernels.NO_WINDOW, shape[1] // 10):
        found = fused(*arrays, *mask, window)
        with jax.default_matmul_precision("highest"):
            expected = plain(*(x.astype(np.float32) for x in arrays), *mask, window)
        kernels.assert_close(found, expected, 1e-5 if dtype == "float32" else 2e-2)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-4), ("bfloat16", 5e-2)])
@pytest.mark.parametrize("name", ["llama", "qwen3", "gemma2"])
def test_samples_and_gradients_match_transformers(name, dtype, tolerance, tmp_path):
    family, settings = FAMILIES[name]
    model = toys.save_model(tmp_path, family, **settings)
    blueprint, params = toys.load(tmp_path, dtype=dtype)
    assert blueprint.fused_attention
    rng = np.random.default_rng(0)
    prompts = [rng.integers(48, size=length).tolist() for length in (3, 150, 40, 70, 9)]
    compute = ComputeSettings(slots=6, row_tokens=512)
    sampler = Sampler(blueprint, Chat(None, (toys.EOS,), False), SamplingSettings(4, 100), compute)
    rollouts = sampler(params, prompts, jax.random.key(0))
    logprobs = toys.torch_logprobs(model, rollouts)
    assert abs(rollouts.logprobs - logprobs.detach().numpy())[rollouts.mask].mean() < tolerance

    advantages = rng.normal(size=rollouts.lengths.shape).astype(np.float32)
    (-logprobs.sum(-1) * torch.tensor(advantages / np.float32(rollouts.lengths))).mean().backward()
    loss = {"policy": Component(losses.clipped_surrogate, weight=1.0)}
    learner = Learner(blueprint, compute, loss, Component(adamw))
    batch = losses.Batch(rollouts, {"total": Channel(advantages, np.isfinite(advantages))})
    grads = dict(named_tensors(learner.gradients(params, {}, batch)[0]["params"]))
    ours, theirs = zip(*((grads[n], p.grad) for n, p in model.named_parameters()), strict=True)
    ours, theirs = (np.concatenate([np.ravel(x) for x in side]) for side in (ours, theirs))
    assert np.linalg.norm(ours - theirs) < tolerance * np.linalg.norm(theirs)


def test_decoding_a_real_shape_copies_no_cache():
    config = recipes.load("gsm8k")
    config.batch_size, config.sampling.max_tokens = 64, 1024
    moved = toys.moved_for_each_token(config)
    assert (moved.cache_copies, moved.gathered_weights) == (0, 0)
