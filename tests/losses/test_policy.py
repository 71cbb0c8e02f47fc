import jax
import numpy as np
import pytest

from rlx import credit, losses
from rlx.config import Component
from rlx.losses.terms import token_weights
from rlx.types import Channel, End
from tests import toys


def batch_of(advantages, **fields):
    """One token a sample."""
    values = np.float32(advantages)
    rollouts = toys.random_rollouts([1] * len(values), np.ones(values.shape)).replace(**fields)
    return losses.Batch(rollouts, {"total": Channel(values, np.isfinite(values))})


def tokens_of(logprobs):
    return losses.Tokens(logprobs, entropy=0 * logprobs)


def test_the_clipped_surrogate_of_the_worked_example():
    batch = batch_of([[1, -1, -1, 1]], old_logprobs=np.zeros((1, 4, 1)))
    term = losses.clipped_surrogate(tokens_of(np.log([[[1.5], [1.5], [0.5], [0.5]]])), batch)
    np.testing.assert_allclose(term.values.ravel(), [-1.2, 1.5, 0.8, -0.5], rtol=1e-6)
    assert term.logs["clipped"].ravel().tolist() == [True, False, True, False]


@pytest.mark.parametrize(("estimator", "value"), [("k1", 0.6931), ("k2", 0.2402), ("k3", 0.1931)])
def test_the_kl_estimators_of_the_worked_example(estimator, value):
    batch = batch_of([[0]], reference_logprobs=np.log([[[0.25]]]))
    term = losses.kl(tokens_of(np.log([[[0.5]]])), batch, estimator)
    assert term.values.item() == pytest.approx(value, abs=1e-4)


@pytest.mark.parametrize(
    ("average", "value"),
    [("tokens", 1.75), ("sequence_means", 2.5), ("sequence_sums", 3.5), ("constant", 0.875)],
)
def test_the_averages_of_the_worked_example_ignore_a_masked_sample(average, value):
    values = np.float32([[[1, 1, 1, 0], [4, 0, 0, 0], [0, 0, 0, 0]]])
    assert (values * token_weights(values > 0, average)).sum() == pytest.approx(value)


@pytest.mark.parametrize("term", [losses.kl, losses.clipped_surrogate])
def test_huge_log_ratios_keep_the_gradient_finite(term):
    far = np.float32([[[-200], [200]]])
    batch = batch_of([[-1, 1]], old_logprobs=far, reference_logprobs=far)
    value, grad = jax.value_and_grad(lambda x: term(tokens_of(x), batch).values.sum())(0 * far)
    assert np.isfinite(value)
    assert np.isfinite(grad).all()


def test_an_unscored_sample_is_in_neither_numerator_nor_denominator():
    term = losses.clipped_surrogate(tokens_of(np.zeros((1, 3, 1))), batch_of([[1, np.nan, 3]]))
    assert (term.values * token_weights(term.mask, term.average)).sum() == -2


def test_nor_is_a_truncated_sample_once_it_is_dropped():
    batch = batch_of([[1, 5, 3]], ends=np.int32([[End.EOS, End.LIMIT, End.EOS]]))
    batch = batch.replace(advantages=credit.drop_truncated(batch.advantages, batch.rollouts))
    term = losses.clipped_surrogate(tokens_of(np.zeros((1, 3, 1))), batch, average="tokens")
    assert (term.values * token_weights(term.mask, term.average)).sum() == -2


def test_dead_groups_keep_their_kl_unless_asked():
    batch = batch_of([[0, 0], [0, 1]], reference_logprobs=np.zeros((2, 2, 1)))
    tokens = tokens_of(np.zeros((2, 2, 1)))
    assert losses.kl(tokens, batch).mask.all()
    assert losses.kl(tokens, batch, skip_dead_groups=True).mask.ravel().tolist() == [0, 0, 1, 1]


def gradient(term, logprobs, batch, **options):
    return jax.grad(lambda x: term(tokens_of(x), batch, **options).values.sum())(logprobs).ravel()


def one_sample(advantage=1.0, **fields):
    """Three tokens, and one of padding."""
    rollouts = toys.random_rollouts([1], [[3]], max_tokens=4).replace(**fields)
    return losses.Batch(rollouts, {"total": Channel(np.float32([[advantage]]), np.array([[True]]))})


def test_the_dual_clip_caps_only_a_negative_advantage():
    batch = batch_of([[-2, -2, 2]], old_logprobs=np.zeros((1, 3, 1)))
    logprobs = np.log(np.float32([[[5], [2], [5]]]))
    term = losses.clipped_surrogate(tokens_of(logprobs), batch, dual_clip=3.0)
    np.testing.assert_allclose(term.values.ravel(), [6, 4, -2.4], rtol=1e-6)
    slopes = gradient(losses.clipped_surrogate, logprobs, batch, dual_clip=3.0)
    np.testing.assert_allclose(slopes, [0, 4, 0], rtol=1e-6)


@pytest.mark.parametrize(
    ("level", "value"), [("sequence_mean", 1.0260), ("sequence_product", 1.08)]
)
def test_the_sequence_ratios_of_the_worked_example(level, value):
    batch = one_sample(old_logprobs=np.zeros((1, 1, 4)))
    ratio = losses.policy_ratio(tokens_of(np.log([[[1.2, 0.9, 1.0, 7.0]]])), batch, level)
    np.testing.assert_allclose(ratio.ravel()[:3], value, atol=1e-4)


def test_a_token_whose_weight_is_clipped_still_learns():
    batch = batch_of([[1, 1]], old_logprobs=np.log([[[0.05], [0.25]]]))
    logprobs = np.log(np.float32([[[0.5], [0.5]]]))
    np.testing.assert_allclose(
        gradient(losses.clipped_weight, logprobs, batch), [-5, -2], rtol=1e-6
    )


@pytest.mark.parametrize(
    ("options", "weights"),
    [
        ({}, [0.5, 1, 2]),
        ({"above": "mask"}, [0.5, 1, 0]),
        ({"level": "sequence_product", "cap": 3.0}, [2, 2, 2]),
        ({"level": "sequence_product", "cap": 1.5, "above": "mask"}, [0, 0, 0]),
    ],
)
@pytest.mark.parametrize("term", [losses.clipped_surrogate, losses.clipped_weight])
def test_the_importance_weights_of_the_worked_example(term, options, weights):
    trainer = np.log(np.float32([[[0.1, 0.2, 0.8, 0.9]]]))
    batch = one_sample(logprobs=np.log(np.full((1, 1, 4), 0.2, np.float32)))
    importance = Component(losses.truncated_importance, options)
    slopes = gradient(term, trainer, batch, importance=importance)
    np.testing.assert_allclose(-slopes[:3], weights, rtol=1e-5)


@pytest.mark.parametrize(
    ("estimator", "times_ratio", "follows"),
    [
        ("k1", False, None),
        ("k2", False, "forward"),
        ("k3", False, "reverse"),
        ("k3", True, "forward"),
    ],
)
def test_which_divergence_each_kl_gradient_follows(estimator, times_ratio, follows):
    logits, reference = np.float32([0.3, -1, 1.2]), np.log(np.float32([0.5, 0.3, 0.2]))
    batch = batch_of([[0, 0, 0]], reference_logprobs=reference[None, :, None])

    def expected_loss(logits):  # Over the three tokens, as they would be sampled.
        logprobs = jax.nn.log_softmax(logits)
        term = losses.kl(tokens_of(logprobs[None, :, None]), batch, estimator, times_ratio)
        return jax.lax.stop_gradient(jax.nn.softmax(logits)) @ term.values.ravel()

    def divergence(logits):
        own = jax.nn.log_softmax(logits)
        p, q = (own, reference) if follows == "forward" else (reference, own)
        return jax.numpy.exp(p) @ (p - q) * bool(follows)

    slopes = (jax.grad(f)(logits) for f in (expected_loss, divergence))
    np.testing.assert_allclose(*slopes, atol=1e-6)


def test_the_value_loss_takes_the_worse_of_the_plain_and_the_clipped_error():
    batch = one_sample(values=np.zeros((1, 1, 4), np.float32))
    target = batch.advantages["total"].replace(returns=np.ones((1, 1, 4), np.float32))
    tokens = losses.Tokens(None, None, values=np.float32([[[0.1, 0.9, -1, 0]]]))
    term = losses.clipped_value(tokens, batch.replace(advantages={"total": target}))
    np.testing.assert_allclose(term.values[term.mask], [0.405, 0.32, 2], rtol=1e-6)
