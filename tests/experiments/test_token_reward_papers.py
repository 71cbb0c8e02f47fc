"""The papers that give each token a reward of its own, against worked examples and PyTorch."""

import collections
import types

import numpy as np
import pytest
import torch
from rlx.experiments.advantages.thr import token_influence
from rlx.experiments.intrinsic.teacher_forcing_reward import implied_reward, q_and_v
from rlx.experiments.verifiers import flower
from rlx.experiments.verifiers.flower import catalogue_flow

from rlx.config import Component
from rlx.data.chat import open_chat
from rlx.data.forced import Forced, force
from rlx.data.prefix_tree import prefix_tree
from rlx.evals.measures import Evaluated
from rlx.models.reading import Prediction
from rlx.rewards import Sample
from tests import toys
from tests.credit import cases
from tests.rewards.bench import REPLIES, close, make_bench


@pytest.fixture
def bench(toy_config, toy_model):
    return make_bench(toy_config, toy_model)


@pytest.mark.parametrize(
    ("options", "expected", "returns"),
    [({}, [0.6867, 1], [1.6867, 1]), ({"value": "max", "centered": True}, [0.5, 0.5], [1, 0.5])],
)
def test_the_implied_rewards_worked_examples(options, expected, returns):
    class Model:
        def read(self, rollouts, readout, **options):
            logits = np.float32([[[2, 0], [0, 1]]])
            return readout(Prediction(logits, logits, np.int32([[0, 1]])), **options)[None]

    groups = type("Groups", (), {"model": lambda name: Model(), "rollouts": None})
    close((found := implied_reward(groups, **options)).ravel(), expected)
    chain = cases.chain_of("teacher_forcing_reward")
    close(cases.total(chain, {"total": cases.tokens(found)}, cases.group([1], 2))[0], returns)


def test_the_implied_reward_telescopes_to_the_likelihood(bench):
    def expected(b, text):
        tokens = bench.ids(text)
        return bench.logprobs(b, tokens).sum() + bench.run(b, tokens)[0][0].logsumexp(-1)

    close(bench.grade(implied_reward).values, bench.each(expected))
    logits = np.log(np.float32([[[1, 3]]]))
    found = q_and_v(Prediction(logits, logits, np.int32([[0]])), "expected", False)
    close(found.ravel(), [0, 0.75 * np.log(3)])


def test_token_influence_weighs_by_the_heads_gradient(bench, toy_model):
    found, model = bench.grade(token_influence, tilt=0.25), toys.torch_model(toy_model)

    def head_gradients(text):
        tokens, start = bench.ids(text), len(bench.prompts[0]) - 1
        logits = model(torch.tensor([bench.prompts[0] + tokens])).logits[0, start:-1]
        chosen = logits.log_softmax(-1)[range(len(tokens)), tokens]
        grads = (torch.autograd.grad(x, model.lm_head.weight, retain_graph=True) for x in chosen)
        return torch.stack([grad.flatten() for (grad,) in grads])

    wanted = head_gradients(REPLIES[0][0]).mean(0)
    for g, text in enumerate(REPLIES[0]):
        signs = (head_gradients(text) @ wanted).sign().numpy() * (1 if g == 0 else -1)
        close(found.parts[0, g, : len(signs)], 1 + 0.25 * signs)


def test_flows_in_the_worked_example(toy_model):
    chat = open_chat(toy_model, [])
    counts = collections.Counter({"xy": 3, "xz": 1, "d": 4})
    assert prefix_tree(counts, chat).shares(chat.encode_part("xy", ended=True)) == [0.5, 0.75, 1]

    class Groups:
        row = (("liked", {"xy": 3.0, "d": 1.0}),)
        tokens = ([chat.encode_part(text, ended=True) for text in ("xy", "xq")],)
        rollouts = force([[2, 5, 9]], [[Forced((), each) for each in tokens[0]]], 3)

        def once(self, name, make):
            return make()

    groups = Groups()
    groups.chat = chat
    groups.samples = [[Sample(dict(groups.row), text, True, 3) for text in ("xy", "xq")]]
    catalogue = Component(lambda: [{"answer": title} for title in counts.elements()])
    plain = catalogue_flow(groups, catalogue)
    np.testing.assert_allclose(plain[0], [np.log([0.5, 0.75, 1]), [np.log(0.5), -15, -15]])
    personal = catalogue_flow(groups, catalogue, preferences="liked")
    np.testing.assert_allclose(personal[0], plain[0] / [[1.5], [1]])


def test_frequency_distance_counts_replies_outside_the_catalogue():
    titles = Component(lambda: [{"answer": title} for title in "aaab"])
    graded = types.SimpleNamespace(samples={0: [Sample({}, text, True, 1) for text in "abbx"]})
    found = flower.frequency_distance(Evaluated(graded, (), lambda: graded), titles)
    assert found == {"frequency_distance": 0.5}
