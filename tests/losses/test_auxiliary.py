import itertools

import jax
import numpy as np
import pytest
import torch
from scipy import stats

from rlx import losses
from rlx.config import Component
from rlx.evals import comparison
from rlx.jobs.learner import Learner
from rlx.models.export import named_tensors
from rlx.models.policy import ComputeSettings
from rlx.optimizers import adamw
from tests import toys
from tests.credit import cases


def value(fn, tokens, batch, **options):
    terms = {"it": Component(fn, options, 1.0)}
    return float(losses.evaluate(terms, tokens, batch, batch.rollouts.mask)[0])


def on_states(states):
    """A reply whose counted tokens have these states."""
    hidden = np.float32([[[[9, 9], *states, [-9, 9]]]])
    zeros = np.zeros(hidden.shape[:3])
    return losses.Tokens(zeros, zeros, hidden=hidden), losses.Batch(
        cases.group([1], len(states) + 2), {}
    )


@pytest.mark.slow
def test_straightening_in_the_worked_example():
    given = on_states([[0, 0], [1, 0], [2, 1]])
    assert value(losses.straightening, *given) == pytest.approx(0.2929, abs=1e-4)
    assert value(losses.straightening, *on_states([[0, 0], [1, 0]])) == 0


def test_a_p_of_three_in_a_thousand_does_not_survive_22_comparisons():
    noise = np.array([-2, -1, 0, 1, 2]) / np.sqrt(2.5)
    method, baseline = (
        dict(enumerate(noise + stats.t.isf(0.0015, 4) / 5**0.5)),
        dict.fromkeys(range(5), 0.0),
    )
    verdicts = [comparison.judge([method], [baseline], claims=n)[1] for n in (16, 22)]
    assert verdicts == ["supported", "inconclusive"]  # 0.048 and 0.066.


@pytest.mark.parametrize(("step", "factor"), [(5, 0.2), (25, 1), (75, 1), (90, 0.46), (500, 0.1)])
def test_the_schedule(step, factor):
    tokens, batch = on_states([[0, 0], [1, 0], [1, 1]])
    options = {"term": Component(losses.straightening), "steps": 100, "peak": 2.0}
    found = value(losses.scheduled, tokens, batch.replace(step=step), **options)
    assert found == pytest.approx(2 * factor, abs=1e-5)


@pytest.mark.slow
def test_flow_matching_is_the_mean_over_all_spans():
    def loss(logprobs, targets, lengths):
        rollouts = cases.group([1] * len(lengths), lengths, np.shape(targets)[-1])
        batch = losses.Batch(rollouts, {"flow": cases.tokens([targets])})
        return value(
            losses.subtrajectory_balance, losses.Tokens(np.float32([logprobs]), None), batch
        )

    assert loss(np.log([[0.5, 0.5]]), np.log([[0.5, 0.75]]), [2]) == pytest.approx(0.1096, abs=1e-4)
    (logprobs, targets), lengths = np.random.default_rng(0).normal(size=(2, 3, 6)), [6, 1, 4]
    expected = [
        np.mean([d[i:j].sum() ** 2 for i, j in itertools.combinations(range(n + 1), 2)])
        for d, n in zip(logprobs - targets, lengths, strict=True)
    ]
    assert loss(logprobs, targets, lengths) == pytest.approx(np.mean(expected), rel=1e-5)


@pytest.mark.slow
def test_terms_on_hidden_states_match_pytorch_over_micro_batches(toy_model):
    rollouts = toys.random_rollouts([5, 17, 1], [[3, 12], [12, 2], [7, 11]])
    model, cosine = toys.torch_model(toy_model), torch.nn.functional.cosine_similarity
    found = {"straightening": [], "decoded_extrapolation": [], "variance_covariance": []}
    for b, g in np.argwhere(rollouts.lengths > 3):
        prompt = rollouts.prompts[b, : rollouts.prompt_lengths[b]].tolist()
        reply = rollouts.tokens[b, g, : rollouts.lengths[b, g]].tolist()
        h = model.model(torch.tensor([prompt + reply])).last_hidden_state[0, len(prompt) : -2]
        first, middle, last = h[:-2], h[1:-1], h[2:]
        found["straightening"].append(1 - cosine(last - middle, middle - first))
        guess, true = (model.lm_head(x).log_softmax(-1) for x in (2 * middle - first, last))
        following, true = torch.tensor(reply[3:-1])[:, None], true.detach()
        lead = guess.gather(1, following)[:, 0] - guess.scatter(1, following, -1e9).amax(-1)
        found["decoded_extrapolation"].append(
            (true.exp() * (true - guess)).sum(-1) + (1 - lead).relu()
        )
        cov = h.T.cov()
        spread = (1 - (cov.diag() + 1e-4).sqrt()).relu().mean()
        across = (cov - cov.diag().diag()).square().sum() / len(cov)
        found["variance_covariance"].append((spread + 0.04 * across).expand(len(h)))
    expected = {name: torch.cat(parts).mean() for name, parts in found.items()}
    sum(expected.values()).backward()

    compute = ComputeSettings(row_tokens=32)
    blueprint, variables = toys.load(toy_model, compute=compute)
    terms = {name: Component(getattr(losses, name), weight=1.0) for name in expected}
    learner = Learner(blueprint, compute, terms, Component(adamw))
    grads, metrics = learner.gradients(variables, {}, losses.Batch(rollouts, {}))
    for name, mean in expected.items():
        assert metrics[f"loss/{name}"] == pytest.approx(mean.item(), rel=1e-4)
    ours = dict(named_tensors(jax.device_get(grads["params"])))
    for name, parameter in model.named_parameters():
        np.testing.assert_allclose(ours[name], parameter.grad, atol=1e-4, rtol=1e-3)
