"""Draft co-training and MAH-DPO: the two papers that change how a policy is sampled."""

import contextlib
import copy
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
import torch
from rlx.experiments.preference import _multi_head, mah_dpo
from rlx.experiments.preference._objectives import brevity, objective_pairs
from rlx.experiments.search import _draft, _speculation, draft_co_training

import rlx
from rlx import InputError, data, recipes, testbed, use, weighted
from rlx.config import as_config
from rlx.config.references import reference
from rlx.data.chat import open_chat
from rlx.jobs.base import parse_settings
from rlx.jobs.scorers.settings import inherit
from rlx.models.policy import ComputeSettings
from rlx.optimizers import adamw
from rlx.sampling import Sampler, SamplingSettings
from tests import pairs, toys

KEY = jax.random.key(0)
P, Q = np.float32([0.6, 0.3, 0.1]), np.float32([0.3, 0.5, 0.2])


def p_value(counts, chances):
    """Chi-squared, with the rare cells as one."""
    wanted = counts.sum() * np.float64(chances) / np.sum(chances, dtype=np.float64)
    common = wanted >= 5
    cells = (np.append(x[common], x[~common].sum()) for x in (counts, wanted))
    observed, expected = (x if (~common).any() else x[:-1] for x in cells)
    return scipy.stats.chisquare(observed, expected).pvalue


def speculated(p, q, count=40_000):
    proposed = np.random.default_rng(0).choice(
        3, (count, 3), p=np.float64(q) / np.sum(q, dtype=float)
    )
    accept = jax.jit(jax.vmap(_speculation.accept, (0, None, None, 0)))
    keys = jax.random.split(KEY, count)
    return jax.device_get(accept(keys, np.tile(p, (4, 1)), np.tile(q, (3, 1)), proposed))


def test_the_worked_example_of_a_drafts_loss_and_acceptance():
    assert _draft.cross_entropy(np.log(Q), np.log(P)) == pytest.approx(1.0913, abs=1e-4)
    tokens, counts = speculated(P, Q)
    assert (counts > 1).mean() == pytest.approx(0.7, abs=0.01)
    assert counts.mean() == pytest.approx(2.533, abs=0.02)
    for place in range(4):
        assert p_value(np.bincount(tokens[counts > place, place]), P) > 1e-3


def test_a_perfect_draft_is_never_refused_and_an_impossible_one_always():
    assert (speculated(P, P)[1] == 4).all()
    tokens, counts = speculated(np.float32([0, 0, 1]), np.float32([0.5, 0.5, 0]))
    assert (counts == 1).all() and (tokens[:, 0] == 2).all()


def samplers(folder, mesh=(1, 1, 1), slots=64, sharpness=1.0, **settings):
    """The weights, the plain sampler, a speculative one with a random draft, and its waves."""
    compute, written = ComputeSettings(slots=slots), []
    blueprint, weights = toys.load(folder, mesh, compute)
    chat = open_chat(folder, (toys.EOS, toys.END_OF_TURN))
    plain = Sampler(blueprint, chat, SamplingSettings(**settings), compute)
    draft = blueprint.layout.put(_draft.initialize(blueprint.architecture.width, KEY))
    draft["scale"] *= sharpness
    speculator = _speculation.with_draft(plain, draft, 2, lambda _, wave: written.append(wave))
    return weights, plain, speculator, written


@pytest.fixture(scope="module")
def six_tokens(tmp_path_factory):
    """A model with so few that all its replies can be listed."""
    folder = tmp_path_factory.mktemp("six_tokens")
    return folder, toys.save_model(folder, vocab_size=6, hidden_size=16, num_attention_heads=2)


@torch.no_grad()
def fit_to_the_policy(six_tokens, flat_draft=False):
    """The p-value of 4,000 replies of 4 tokens against their exact chances, and tokens a pass."""
    (folder, model), prompt, size = six_tokens, [2, 5, 3], 4000
    weights, _, speculator, written = samplers(
        folder, sharpness=0.0 if flat_draft else 4.0, group_size=size, max_tokens=4, temperature=2.0
    )
    rollouts = speculator(weights, [prompt], KEY)

    replies = np.array(list(np.ndindex(6, 6, 6, 6)))
    logits = model(torch.tensor([prompt + reply for reply in replies.tolist()])).logits[:, 2:-1]
    each = np.take_along_axis((logits / 2).double().softmax(-1).numpy(), replies[..., None], 2)
    is_end = replies <= toys.END_OF_TURN
    is_padding = is_end.cumsum(1) > is_end
    chances = np.where(is_padding, replies == 0, each[..., 0]).prod(1)
    assert chances.sum() == pytest.approx(1)
    counts = np.bincount(np.ravel_multi_index(rollouts.tokens[0].T, (6,) * 4), minlength=6**4)
    return p_value(counts, chances), (rollouts.lengths - 1).sum() / written[0].passes.sum()


@pytest.mark.slow
def test_replies_have_the_policys_exact_distribution_whatever_the_draft(six_tokens):
    (flat, more), (bad, fewer) = (fit_to_the_policy(six_tokens, flat) for flat in (True, False))
    assert flat > 1e-3 and bad > 1e-3
    assert 1 < fewer < more < 3


@pytest.mark.slow
def test_that_check_fails_if_a_refused_token_is_replaced_from_the_policy_itself(
    six_tokens, monkeypatch
):
    accept, speculate = _speculation.accept, _speculation.speculate

    def wrong(key, p, q, proposed):
        tokens, count = accept(key, p, q, proposed)
        last = jax.random.categorical(jax.random.fold_in(key, 7), jnp.log(p[count - 1]))
        return tokens.at[count - 1].set(last), count

    monkeypatch.setattr(_speculation, "accept", wrong)
    monkeypatch.setattr(_speculation, "speculate", lambda *a: speculate(*a))  # To be traced anew.
    assert fit_to_the_policy(six_tokens)[0] < 1e-9


@pytest.mark.slow
@torch.no_grad()
def test_speculation_keeps_greedy_replies_stops_limits_and_log_probs(tmp_path):
    options = {"sliding_window": 5, "head_dim": 8, "attn_logit_softcapping": 1.0}
    model = toys.save_model(tmp_path, "gemma2", **options)
    settings = {"group_size": 4, "max_tokens": 12, "stop": ("a", "b", "1")}
    weights, plain, speculator, written = samplers(tmp_path, (2, 1, 1), slots=4, **settings)
    prompts, limits = [[2, 5, 6], [7], list(range(3, 20)), [2, 9], [4, 4]], [12, 12, 12, 1, 5]
    ours, theirs = (
        s(weights, prompts, KEY, limits=limits, temperature=0) for s in (speculator, plain)
    )
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), ours, theirs)

    written.clear()
    sampled = speculator(weights, prompts, KEY, temperature=3.0)
    assert set(sampled.ends.ravel()) == {0, 1, 2}
    assert sum(wave.passes.sum() for wave in written) < (sampled.lengths - 1).sum()
    expected = toys.torch_logprobs(model, sampled, temperature=3.0)
    np.testing.assert_allclose(sampled.logprobs, expected, atol=1e-4)

    # The draft's input at a sample's last token, on the wave that has the first prompt.
    sample = int(sampled.lengths[0].argmax())
    reply = sampled.tokens[0, sample, : sampled.lengths[0, sample]].tolist()
    hidden = model(torch.tensor([prompts[0] + reply[:-1]]), output_hidden_states=True).hidden_states
    states = np.asarray(written[0].states)[sample, len(reply) - 1]
    np.testing.assert_allclose(states[::2], [h[0, -1] for h in hidden[1:]], atol=1e-4)


def test_the_drafts_loss_is_that_of_its_proposals_and_leaves_the_policy_alone(toy_model):
    (blueprint, policy), draft = toys.load(toy_model), _draft.initialize(32, KEY)
    rng, lengths = np.random.default_rng(0), np.array([4, 1, 2])
    states, tokens = np.float32(rng.normal(size=(3, 5, 3, 32))), rng.integers(48, size=(3, 5))

    @jax.jit
    def loss(policy, states):
        mask = np.arange(5) < lengths[:, None]
        return _draft.loss(draft, blueprint, policy, states, tokens, mask, 0.5, 2, 256)

    advance, each = jax.jit(_draft.advance, static_argnums=0), []
    for s, start in np.ndindex(3, 5):
        x = _draft.begin(draft, states[s, start])
        for t in range(start + 1, min(start + 3, lengths[s])):
            x, logits = advance(blueprint, policy, draft, x, tokens[s, t - 1])
            p = scipy.special.softmax(
                np.asarray(policy["params"]["lm_head"]) @ states[s, t, 2] / 0.5
            )
            each.append(-p @ scipy.special.log_softmax(np.asarray(logits) / 0.5))
    (value, count), grads = jax.value_and_grad(loss, (0, 1), has_aux=True)(policy, states)
    assert count == len(each) == 6 and value == pytest.approx(np.mean(each), rel=1e-5)
    assert not any(np.any(x) for x in jax.tree.leaves(grads))


@pytest.fixture
def co_training(toy_config):
    toy_config.job = reference(draft_co_training.CoTraining)
    toy_config.draft = as_config(draft_co_training.DraftSettings())
    toy_config.draft.optimizer = use(adamw, learning_rate=1e-2)
    toy_config.evaluation.data = None
    return toy_config


@pytest.mark.slow
def test_rl_samples_by_speculation_and_resumes_with_its_draft(co_training, tmp_path, monkeypatch):
    monkeypatch.setattr("rlx.sampling.sampler.program", lambda _: None)  # No plain sampler.

    def run(name, steps=3, **draft):
        config = copy.deepcopy(co_training)
        config.steps = steps
        config.draft.update(draft)
        rlx.train(config, tmp_path / name)
        return toys.metrics(tmp_path / name)

    whole, _ = run("whole"), run("resumed", steps=1)
    assert run("resumed") == whole
    assert whole[-1]["sampler_gap"] < 1e-4 and all(row["draft/grad_norm"] for row in whole)

    _, settings = parse_settings(co_training)
    co_training.draft.start, co_training.draft.frozen = str(tmp_path / "whole"), True
    with contextlib.ExitStack() as cleanup:
        fresh = draft_co_training.CoTraining(settings, cleanup).init().draft[0]
        job = draft_co_training.CoTraining(parse_settings(co_training)[1], cleanup)
        start = jax.device_get((state := job.init()).draft)
        assert not np.allclose(start[0]["fuse"], fresh["fuse"])
        jax.tree.map(np.testing.assert_array_equal, job.step(state, 1)[0].draft, start)


def test_co_training_refuses_what_it_cannot_do(co_training, tmp_path):
    co_training.draft.start = str(tmp_path / "nothing")
    with pytest.raises(InputError, match="nothing is not a run folder"):
        rlx.train(co_training, tmp_path / "run")
    co_training.sampling.top_k = 5
    with pytest.raises(InputError, match="top_k"):
        rlx.train(co_training, tmp_path / "run")


def test_the_worked_example_mixes_logits_and_not_probabilities():
    heads = np.float32([[[2], [0]], [[0], [2]]])
    for weights in ([0.75, 0.25], [3, 1]):
        logits = _multi_head.mix(heads, np.float32(weights))[:, 0]
        np.testing.assert_allclose(jax.nn.softmax(logits), [0.7311, 0.2689], atol=1e-4)


@pytest.fixture
def multi_head(tmp_path, one_device):
    """A model with a tied head, and a config in which the second of three heads has no pair."""
    model = toys.save_model(tmp_path / "model", tie_word_embeddings=True)
    sides = [("a", "bb", 0), ("cd", "e", 2), ("f", "g1", 0), ("hh", "i", 0)]
    rows = [{"prompt": a + b, "chosen": a, "rejected": b, "objective": k} for a, b, k in sides]
    config = recipes.defaults(reference(_multi_head.MultiHead))
    config.job, config.model.name = reference(_multi_head.MultiHead), str(tmp_path / "model")
    config.data = use(data.load, path=str(pairs.write(tmp_path / "pairs.jsonl", rows)))
    config.loss = weighted(use(mah_dpo.dpo_by_objective, objectives=3))
    config.steps, config.batch_size, config.backbone.noise = 0, 4, 0.3
    config.prompts.max_tokens = config.compute.row_tokens = 64
    return model, config


@pytest.mark.slow
def test_a_pair_trains_its_own_head_and_each_head_counts_the_same(multi_head):
    model, config = multi_head
    with contextlib.ExitStack() as cleanup:
        job = _multi_head.MultiHead(parse_settings(config)[1], cleanup)
        params, examples = job.init().params, job.batches.at(0).examples
        fixed = job.scorer.read_fixed(examples, 2)
        grads, metrics = job.learner.gradients(params, examples, fixed, KEY, 1)

    heads = torch.tensor(np.asarray(params["heads"]), requires_grad=True)
    start = model.lm_head.weight.detach()
    assert (heads.detach() - start).std(0).mean() == pytest.approx(0.3, rel=0.2)

    def log_ratio(prompt, reply, head):
        hidden = model.model(torch.tensor([[*prompt, *reply]]))[0][0, len(prompt) - 1 : -1]
        gaps = (hidden @ head.T).log_softmax(-1) - (hidden @ start.T).log_softmax(-1).detach()
        return gaps[range(len(reply)), reply].sum()

    each = {0: [], 2: []}
    for example in examples:
        k = int(example.columns["objective"])
        better, worse = (log_ratio(example.prompt, r, heads[k]) for r in example.completions)
        each[k].append(-torch.nn.functional.logsigmoid(0.1 * (better - worse)))
    loss = (sum(each[0]) / 3 + each[2][0]) / 2
    loss.backward()
    assert metrics["loss"] == pytest.approx(loss.item(), rel=1e-4)
    np.testing.assert_allclose(grads["heads"], heads.grad, atol=1e-5)
    np.testing.assert_allclose(
        grads["params"]["embed_tokens"], model.lm_head.weight.grad, atol=1e-5
    )
    assert [bool(np.any(head)) for head in np.asarray(grads["heads"])] == [True, False, True]


@pytest.mark.slow
@torch.no_grad()
def test_samples_come_from_the_mixed_logits_and_utility_weighs_rewards_alike(multi_head, tmp_path):
    model, training = multi_head
    rlx.train(training, tmp_path / "heads")
    config = recipes.like(training, recipes.defaults(reference(_multi_head.Mixing)))
    config.data = config.evaluation.data = training.data
    config.heads, config.grading.workers = str(tmp_path / "heads"), 0
    config.prompts.max_tokens, config.sampling.max_tokens = 24, 4
    config.rewards = weighted(a=toys.checksum, b=brevity, c=testbed.flourishes)
    config.objectives, config.mixes = ("a", "b", "c"), ((1, 0, 0), (1, 3, 0))
    config.job = reference(_multi_head.Mixing)
    with contextlib.ExitStack() as cleanup:
        job = _multi_head.Mixing(parse_settings(config)[1], cleanup)
        job.survey()
        found = job.evaluate(job.init()).metrics
        mixed = job.mixed(np.float32([0.25, 0.75, 0]))
        rollouts = job.actor.sample(mixed, job.held_out.tokens, KEY, group_size=1)
        heads = _multi_head.MultiHead(parse_settings(training)[1], cleanup).init().params["heads"]

    def by_head(tokens):
        hidden = model.model(tokens)[0]
        first, second, _ = (hidden @ torch.tensor(head).T for head in np.asarray(heads))
        return types.SimpleNamespace(logits=0.25 * first + 0.75 * second)

    np.testing.assert_allclose(rollouts.logprobs, toys.torch_logprobs(by_head, rollouts), atol=1e-4)
    second = 0.25 * found["reward/a@0.25_0.75_0"] + 0.75 * found["reward/b@0.25_0.75_0"]
    assert found["utility"] == pytest.approx((found["reward/a@1_0_0"] + second) / 2)
    assert found["entropy@1_0_0"] != found["entropy@0.25_0.75_0"]

    with pytest.raises(InputError):  # Read with the starting model's head, it would be wrong.
        inherit(config.heads, job.settings)
    for mixes in ((), ((1, 1),), ((0, 0, 0),)):
        config.mixes = mixes
        with pytest.raises(InputError, match="lists of 3 weights"):
            parse_settings(config)[1].check()


def test_a_pair_for_a_head_that_does_not_exist_is_refused(multi_head, tmp_path):
    config = multi_head[1]
    config.steps, config.loss.dpo_by_objective.objectives = 1, 2
    with pytest.raises(InputError, match="from 0 to 1, not 2"):
        rlx.train(config, tmp_path / "run")


def test_each_objective_orders_its_pairs_and_the_other_tends_to_disagree():
    assert brevity("=6") == pytest.approx(16 / 18) and brevity("1;" * 20) == 0
    gaps = np.array(
        [
            [
                testbed.correct(row["chosen"], row["answer"])
                - testbed.correct(row["rejected"], row["answer"]),
                brevity(row["chosen"]) - brevity(row["rejected"]),
            ]
            for row in objective_pairs(count=400)
        ]
    )
    for k in (0, 1):
        assert (gaps[k::2, k] > 0).all() and gaps[k::2, 1 - k].mean() < -0.1
