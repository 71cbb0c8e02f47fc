"""Each divergence and its gradient against PyTorch, and the term against whole models."""

import functools

import jax
import numpy as np
import pytest
import torch

from rlx import InputError, losses
from rlx.config import Component
from rlx.jobs.learner import Learner
from rlx.losses.distillation import divergence
from rlx.models.policy import ComputeSettings
from rlx.models.reading import Reader
from rlx.models.scoring import Weights
from rlx.optimizers import adamw
from tests import toys

RNG = np.random.default_rng(0)
STUDENT, *TEACHERS = 2 * RNG.normal(size=(4, 5, 7)).astype(np.float32)
WRITTEN = RNG.integers(7, size=5)
close = functools.partial(np.testing.assert_allclose, atol=1e-5, rtol=1e-4)


def ours(student, teachers, written=WRITTEN, **options):
    """The values, and the gradient of their sum by the student's logits."""

    def total(logits):
        logs = jax.nn.log_softmax(logits), jax.nn.log_softmax(np.array(teachers))
        return (values := divergence(*logs, written, **options)).sum(), values

    return jax.jit(jax.grad(total, has_aux=True))(student)[::-1]


def plain(kind, s, t, beta=0.5):
    """Of probabilities."""

    def kl(a, b):
        return (torch.xlogy(a, a) - torch.xlogy(a, b)).sum(-1)

    if kind == "jensen_shannon":
        middle = beta * t + (1 - beta) * s
        return beta * kl(t, middle) + (1 - beta) * kl(s, middle)
    return kl(s, t) if kind == "reverse" else kl(t, s)


def theirs(kind, mixture, beta=0.5):
    logits = torch.tensor(STUDENT, requires_grad=True)
    (values := plain(kind, logits.softmax(-1), mixture, beta)).sum().backward()
    return values.detach(), logits.grad


def chances(count):
    return torch.tensor(np.array(TEACHERS[:count])).softmax(-1)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize(
    ("kind", "beta"),
    [("reverse", 0.5), ("forward", 0.5), ("jensen_shannon", 0.5), ("jensen_shannon", 0.1)],
)
def test_values_and_gradients(kind, beta, count):
    found = ours(STUDENT, TEACHERS[:count], kind=kind, beta=beta)
    close(found[0], (expected := theirs(kind, chances(count).mean(0), beta))[0])
    close(found[1], expected[1])


def test_sampled_is_the_reverse_kl_on_average_and_so_is_its_gradient():
    every = np.repeat(np.arange(7)[:, None], 5, 1)  # Each token in turn is the one written.
    students, teachers = np.repeat(STUDENT[None], 7, 0), np.array(TEACHERS)[:, None]
    values, gradients = ours(students, teachers, every, kind="sampled")
    s, t = torch.tensor(STUDENT).softmax(-1).numpy().T, chances(3).mean(0)
    close(values, np.log(s / t.numpy().T))
    close((s * values).sum(0), (expected := theirs("reverse", t))[0])
    close((s[..., None] * gradients).sum(0), expected[1])


@pytest.mark.parametrize(("count", "k"), [(1, 1), (3, 2), (3, 100)])
def test_top_k_pools_the_teachers_likeliest(count, k):
    def top(p):
        return torch.zeros_like(p).scatter(-1, *p.topk(min(k, 7))[::-1])

    pool = top(top(chances(count)).sum(0))
    found = ours(STUDENT, TEACHERS[:count], kind="forward", top_k=k)
    close(found[0], (expected := theirs("forward", pool / pool.sum(-1, keepdim=True)))[0])
    close(found[1], expected[1])


@pytest.mark.parametrize("kind", ["reverse", "jensen_shannon", "sampled"])
def test_top_k_needs_the_forward_kl(kind):
    with pytest.raises(InputError, match="kind='forward'"):
        ours(STUDENT, TEACHERS, kind=kind, top_k=2)


@pytest.mark.parametrize(
    ("kind", "apart"),
    [("reverse", 200), ("forward", 200), ("jensen_shannon", np.log(2)), ("sampled", 200)],
)
def test_certain_models_that_agree_or_do_not(kind, apart):
    student, teacher = np.float32([[200, 0], [200, 0]]), np.float32([[200, 0], [0, 200]])
    values, gradients = ours(student, [teacher], np.zeros(2, int), kind=kind)
    close(values, [0, apart])
    close(gradients[0], 0)
    assert np.isfinite(gradients).all()


@pytest.mark.slow
def test_the_term_on_whole_models(toy_model, tmp_path):
    """Over micro-batches and chunks, at a temperature, with one wider and padded teacher."""
    sizes = {"a": {}, "b": {"vocab_size": 56, "hidden_size": 48}}
    models = [toys.torch_model(toy_model)]
    models += [toys.save_model(tmp_path / name, seed=1, **own) for name, own in sizes.items()]
    rollouts = toys.random_rollouts([5, 9], [[6, 12, 3], [1, 12, 8]])
    rollouts.mask[0, 1, :2] = False
    expected = torch.zeros(rollouts.mask.shape)
    for b, g in np.ndindex(2, 3):
        start = rollouts.prompt_lengths[b]
        tokens = torch.tensor([[*rollouts.prompts[b, :start], *rollouts.tokens[b, g]]])
        s, *t = ((m(tokens).logits[0, start - 1 : -1, :48] / 0.7).softmax(-1) for m in models)
        expected[b, g] = plain("reverse", s, sum(t) / 2) * torch.tensor(rollouts.mask[b, g])
    (loss := expected.sum() / rollouts.mask.sum()).backward()

    compute = ComputeSettings(row_tokens=32, logit_chunk=8)
    blueprint, params = toys.load(toy_model)
    others = {name: Weights(*toys.load(tmp_path / name)) for name in sizes}
    terms = {"d": Component(losses.distillation, {"teachers": ("a", "b")}, 1.0)}
    learner = Learner(blueprint, compute, terms, Component(adamw), 0.7)
    grads, metrics = learner.gradients(params, {"others": others}, losses.Batch(rollouts, {}))
    close(metrics["loss"], loss.item())
    close(grads["params"]["embed_tokens"], models[0].model.embed_tokens.weight.grad, atol=1e-4)
    readers = [Reader(w.blueprint, compute, w.variables) for w in others.values()]
    found = Reader(blueprint, compute, params, 0.7).against(
        rollouts, readers, Component(divergence)
    )
    close(found, expected.detach(), atol=1e-4)
