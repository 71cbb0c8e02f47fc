import dataclasses
import math
import re

import jax
import numpy as np
import optax
import pytest
import torch

from rlx import losses
from rlx.config import Component
from rlx.jobs.learner import Learner
from rlx.models import policy, reading
from rlx.models.export import named_tensors
from rlx.models.huggingface import open_pretrained
from rlx.models.layers import LoRA
from rlx.models.policy import ComputeSettings
from rlx.optimizers import adamw
from rlx.types import Channel
from tests import toys

ROLLOUTS = toys.random_rollouts([5, 17, 1], [[3, 12, 1, 7], [12, 2, 9, 4], [6, 6, 1, 11]])
ADVANTAGES = np.float32([[1, -0.5, 2, -1], [0, 0, 0, 0], [-2, 0.5, 0, 1]])
SURROGATE = Component(losses.clipped_surrogate, {"clip_high": 0.28}, 1.0)
LOSS = {"policy": SURROGATE, "kl": Component(losses.kl, {"average": "tokens"}, 0.1)}
TEMPERATURE = 0.8


def make(folder, loss=LOSS, mesh=(1, 1, 1), model=None, optimizer=None, **compute):
    compute = ComputeSettings(**compute)
    blueprint, variables = toys.load(folder, mesh, compute, **model or {})
    return Learner(blueprint, compute, loss, optimizer or Component(adamw), TEMPERATURE), variables


def batch_of(advantages=ADVANTAGES, rollouts=ROLLOUTS, **fields):
    channel = Channel(advantages, np.ones((3, 4), bool))
    return losses.Batch(rollouts.replace(**fields), {"total": channel})


@pytest.fixture(scope="module")
def reference(toy_model):
    """An off-policy batch, and its loss and gradients from PyTorch with the prompt repeated."""
    model = toys.torch_model(toy_model)
    logprobs = toys.torch_logprobs(model, ROLLOUTS, TEMPERATURE)
    noise = np.random.default_rng(0).normal(0, 0.3, (2, *logprobs.shape))
    old, ref = logprobs.detach() + torch.tensor(noise, dtype=torch.float32)
    mask, advantage = torch.tensor(ROLLOUTS.mask), torch.tensor(ADVANTAGES)[..., None]
    ratio = (logprobs - old).exp()
    surrogate = -torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.28) * advantage)
    k3 = (ref - logprobs).exp() - (ref - logprobs) - 1
    loss = ((surrogate * mask).sum(-1) / mask.sum(-1)).mean() + 0.1 * k3[mask].mean()
    loss.backward()
    grads = {name: p.grad.numpy() for name, p in model.named_parameters()}
    return batch_of(old_logprobs=old.numpy(), reference_logprobs=ref.numpy()), loss.item(), grads


@pytest.mark.parametrize(
    "how",
    [
        {},
        {"row_tokens": 32, "logit_chunk": 5, "remat": False},
        {"mesh": (8, 1, 1)},
        {"mesh": (2, 2, 2), "row_tokens": 32},
        {"mesh": (1, 2, 4), "logit_chunk": 16},
        {"mesh": (1, 2, 2), "attention": "fused"},
    ],
    ids=str,
)
def test_loss_and_gradients_equal_those_of_a_plain_reference(how, toy_model, reference):
    batch, loss, expected = reference
    learner, params = make(toy_model, **how)
    grads, metrics = learner.gradients(params, {}, batch)
    assert metrics["loss"] == pytest.approx(loss, abs=1e-5)
    assert 0.1 < metrics["policy/clipped"] < 0.9
    grads = dict(named_tensors(grads["params"]))
    assert grads.keys() == expected.keys()
    for name, grad in grads.items():
        np.testing.assert_allclose(grad, expected[name], atol=2e-5, rtol=1e-4, err_msg=name)


def test_padding_changes_nothing(toy_model):
    learner, params = make(toy_model)
    wider = ROLLOUTS.replace(
        prompts=np.pad(ROLLOUTS.prompts, ((0, 0), (0, 9)), constant_values=5),
        tokens=np.pad(np.where(ROLLOUTS.mask, ROLLOUTS.tokens, 9), ((0, 0), (0, 0), (0, 30))),
        mask=np.pad(ROLLOUTS.mask, ((0, 0), (0, 0), (0, 30))),
    )
    padded = learner.predict(params, wider)
    np.testing.assert_array_equal(padded[..., :12], learner.predict(params, ROLLOUTS))
    assert not padded[~wider.mask].any()


def test_small_gaps_to_the_sampler_are_logged_and_so_is_the_share_that_they_mask(toy_model):
    masking = Component(losses.truncated_importance, {"level": "sequence_product", "above": "mask"})
    loss = {"policy": Component(losses.clipped_surrogate, {"importance": masking}, 1.0)}
    learner, params = make(toy_model, loss)
    sampled = learner.predict(params, ROLLOUTS) - np.float32(0.1)
    _, metrics = learner.gradients(params, {}, batch_of(1 + 0 * ADVANTAGES, logprobs=sampled))
    assert metrics["sampler_gap"] == pytest.approx(0.1, abs=1e-5)
    # The cap is 2, and exp(0.6) < 2 < exp(0.7). So samples of seven tokens or more are masked.
    masked = ROLLOUTS.lengths[ROLLOUTS.lengths >= 7].sum() / ROLLOUTS.lengths.sum()
    assert metrics["policy/importance_capped"] == pytest.approx(masked)


def test_only_one_chunks_logits_exist_at_a_time(tmp_path):
    toys.save_model(tmp_path, vocab_size=1009)  # No other axis has this size.
    learner, params = make(tmp_path, {"policy": SURROGATE}, logit_chunk=8)
    batch, (rows,) = batch_of(), learner._pack(ROLLOUTS, passes=1)
    arguments = (params, params, {}, rows, batch, learner.terms, None, TEMPERATURE)
    code = learner.accumulate.lower(learner.blueprint, 8, *arguments).as_text()
    shapes = [[int(n) for n in text.split("x")] for text in re.findall(r"<([\dx]+)xf32>", code)]
    beside_the_vocabulary = {math.prod(shape) // 1009 for shape in shapes if 1009 in shape}
    assert beside_the_vocabulary - {1} == {8, toys.SIZES["hidden_size"]}


def undeclared_surrogate(tokens, batch):
    return SURROGATE(tokens, batch)


@pytest.mark.slow
def test_samples_without_advantage_skip_the_model_and_change_no_gradient(toy_model, monkeypatch):
    sizes, pack = [], reading.pack

    def spy(*arguments):
        sizes.append(len(micro_batches := pack(*arguments)))
        return micro_batches

    monkeypatch.setattr(reading, "pack", spy)
    results = []
    for term in (SURROGATE, Component(undeclared_surrogate, weight=1.0)):
        learner, params = make(toy_model, {"policy": term}, row_tokens=32)
        results.append(learner.gradients(params, {}, batch_of())[0])
    assert sizes[0] < sizes[1]
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-6), *results)


def test_an_update_is_adamw_as_pytorch_does_it_and_donates_its_inputs(toy_model, reference):
    batch, _, grads = reference
    options = {"learning_rate": 1e-2, "weight_decay": 0.1, "max_norm": 0.5, "eps": 1e-4}
    learner, params = make(toy_model, optimizer=Component(adamw, options))
    new, _, metrics = learner.update(params, learner.init_moments(params), {}, batch)
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(params))

    model = toys.torch_model(toy_model)
    for name, parameter in model.named_parameters():
        parameter.grad = torch.tensor(grads[name])
    norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 0.5).item()
    torch.optim.AdamW(model.parameters(), lr=1e-2, weight_decay=0.1, eps=1e-4).step()
    assert metrics["grad_norm"] == pytest.approx(norm, rel=1e-4)
    for name, tensor in named_tensors(new["params"]):
        np.testing.assert_allclose(tensor, model.state_dict()[name], atol=5e-5)


def test_the_learning_rate_warms_up_and_decays():
    optimizer = adamw(1.0, b1=0.0, b2=0.0, warmup_updates=2, decay_updates=4)
    state, rates = optimizer.init(np.float32(0)), []
    for _ in range(8):
        update, state = optimizer.update(np.float32(-0.5), state, np.float32(0))
        rates.append(float(update))
    assert rates == pytest.approx([0.5, 1, 1, 0.8536, 0.5, 0.1464, 0, 0], abs=1e-4)


def test_an_update_that_is_not_finite_changes_nothing(toy_model):
    learner, params = make(toy_model, {"policy": SURROGATE}, row_tokens=32)
    moments = learner.init_moments(params)
    before = jax.tree.map(np.array, (params, moments))
    *after, metrics = learner.update(params, moments, {}, batch_of(ADVANTAGES + np.inf))
    assert metrics["skipped"]
    jax.tree.map(np.testing.assert_array_equal, tuple(after), before)


def test_bfloat16_computes_nearly_the_same_and_keeps_float32_state(toy_model, reference):
    batch, loss, _ = reference
    learner, params = make(toy_model, model={"dtype": "bfloat16"})
    *state, metrics = learner.update(params, learner.init_moments(params), {}, batch)
    assert 1e-5 < abs(metrics["loss"] - loss) < 2e-2
    assert {str(leaf.dtype) for leaf in jax.tree.leaves(state)} == {"float32", "int32"}


def test_weights_that_were_saved_in_bfloat16_are_trained_in_float32(toy_model, tmp_path):
    toys.torch_model(toy_model).bfloat16().save_pretrained(tmp_path)
    learner, params = make(tmp_path, model={"dtype": "bfloat16"})
    state = (params, learner.init_moments(params))
    assert {str(leaf.dtype) for leaf in jax.tree.leaves(state)} == {"float32", "int32"}


def test_optimiser_state_is_sharded_like_the_weights(toy_model):
    learner, params = make(toy_model, mesh=(1, 4, 2))
    mu = optax.tree.get(learner.init_moments(params), "mu")
    for weight, moment in zip(jax.tree.leaves(params), jax.tree.leaves(mu), strict=True):
        assert moment.sharding == weight.sharding
    assert mu["params"]["embed_tokens"].addressable_shards[0].data.shape == (48 // 2, 32 // 4)


@pytest.mark.slow
def test_lora_starts_as_the_base_model_and_trains_only_its_targets(toy_model, reference):
    batch, loss, _ = reference
    lora = LoRA(rank=4, targets=("q_proj", "down_proj"))
    learner, variables = make(toy_model, mesh=(1, 2, 2), model={"lora": lora})
    grads, metrics = learner.gradients({"lora": variables.pop("lora")}, variables, batch)
    assert metrics["loss"] == pytest.approx(loss, abs=1e-5)
    moved = {name.split(".", 4)[4] for name, grad in named_tensors(grads["lora"]) if grad.any()}
    assert moved == {"q_proj.B", "down_proj.B"}


@pytest.mark.slow
def test_the_update_compiles_once_for_each_row_length(toy_model):
    learner, params = make(toy_model, {"policy": SURROGATE}, logit_chunk=63)
    with toys.compilations() as names:
        for prompt in (3, 40, 70, 90, 20):  # Rows of 64, 64, 128, 128 and 64 tokens.
            rollouts = toys.random_rollouts([prompt], [[3, 4]])
            advantages = {"total": Channel(np.float32([[1, -1]]), np.ones((1, 2), bool))}
            learner.gradients(params, {}, losses.Batch(rollouts, advantages))
    assert names.count("jit(_accumulate)") == 2


def test_uneven_samples_fill_their_rows_and_few_lengths_compile(toy_model):
    learner, _ = make(toy_model)
    lengths = set()
    for seed in range(20):
        rng = np.random.default_rng(seed)
        sizes = rng.integers(8, 24, (32, 8)) * np.where(rng.random((32, 8)) < 0.07, 10, 1)
        learner.meter.start()
        packed = learner._pack(toys.random_rollouts(rng.integers(40, 140, 32), sizes), passes=1)
        lengths |= {rows.tokens.shape for rows in packed}
        assert learner.meter.read(0)["time/padding_share"] < 0.2
    assert len(lengths) <= 2


def test_a_shared_start_and_rows_of_two_lengths_change_no_log_prob(toy_model):
    rollouts = toys.random_rollouts([110, 25, 22], [[6, 9], [3, 5], [4, 2]])
    rollouts.prompts[:, :20] = rollouts.prompts[0, :20]
    learner, variables = make(toy_model, row_tokens=128)
    assert [rows.tokens.shape for rows in learner._pack(rollouts, 1)] == [(1, 128), (1, 64)]
    wanted = toys.torch_logprobs(toys.torch_model(toy_model), rollouts, TEMPERATURE).detach()
    np.testing.assert_allclose(learner.predict(variables, rollouts), wanted, atol=2e-5)


def test_the_gradient_of_the_entropy_equals_that_of_a_plain_reference(tmp_path):
    caps = {"attn_logit_softcapping": 1.0, "final_logit_softcapping": 3.0}
    model = toys.save_model(tmp_path, "gemma2", head_dim=8, sliding_window=7, **caps)
    for b, g in np.ndindex(ROLLOUTS.lengths.shape):
        start, length = ROLLOUTS.prompt_lengths[b], ROLLOUTS.lengths[b, g]
        text = [*ROLLOUTS.prompts[b, :start], *ROLLOUTS.tokens[b, g, : length - 1]]
        logits = model(torch.tensor([text])).logits[0, start - 1 :] / TEMPERATURE
        entropy = torch.distributions.Categorical(logits=logits).entropy()
        (-entropy.sum() / ROLLOUTS.mask.sum()).backward()
    loss = {"entropy": Component(losses.entropy_bonus, weight=1.0)}
    learner, params = make(tmp_path, loss, logit_chunk=16)
    grads = dict(named_tensors(learner.gradients(params, {}, batch_of())[0]["params"]))
    for name, parameter in model.named_parameters():
        np.testing.assert_allclose(grads[name], parameter.grad, atol=2e-5, rtol=1e-4, err_msg=name)


def test_a_critics_values_and_gradients_equal_those_of_a_plain_reference(toy_model):
    rng, model = np.random.default_rng(0), toys.torch_model(toy_model)
    head = torch.tensor(rng.normal(0, 0.2, 32), dtype=torch.float32, requires_grad=True)
    values, mask = torch.zeros(ROLLOUTS.tokens.shape), torch.tensor(ROLLOUTS.mask)
    for b, g in np.ndindex(ROLLOUTS.lengths.shape):
        start, length = ROLLOUTS.prompt_lengths[b], ROLLOUTS.lengths[b, g]
        text = [*ROLLOUTS.prompts[b, :start], *ROLLOUTS.tokens[b, g, : length - 1]]
        hidden = model.model(torch.tensor([text])).last_hidden_state[0, start - 1 :]
        values[b, g, :length] = hidden @ head + 0.5
    returns = rng.normal(size=values.shape).astype(np.float32)
    ((values - torch.tensor(returns))[mask] ** 2 / 2).mean().backward()

    compute = ComputeSettings(row_tokens=32)
    blueprint = dataclasses.replace(toys.load(toy_model, (1, 2, 2), compute)[0], value_head=True)
    loss = {"value": Component(losses.clipped_value, {"clip": None}, 1.0)}
    critic = Learner(blueprint, compute, loss, Component(adamw))
    params = policy.initial_trainable(blueprint, open_pretrained(str(toy_model)), jax.random.key(0))
    params["head"] = blueprint.layout.put({"weight": head.detach(), "bias": np.float32(0.5)})
    old = critic.predict(params, ROLLOUTS)
    np.testing.assert_allclose(old, values.detach(), atol=1e-4)

    target = Channel(0 * returns, np.ones((3, 4), bool), returns=returns)
    grads, _ = critic.gradients(
        params, {}, losses.Batch(ROLLOUTS.replace(values=old), {"t": target})
    )
    np.testing.assert_allclose(grads["head"]["weight"], head.grad, atol=1e-4)
    expected = dict(model.named_parameters())
    for name, grad in named_tensors(grads["params"]):
        np.testing.assert_allclose(grad, expected[name].grad, atol=1e-4, err_msg=name)
