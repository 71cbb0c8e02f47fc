"""RL on episodes: faults, resuming, roles, and credit."""

import json
import threading

import jax.numpy as jnp
import numpy as np
import pytest
import torch

import rlx
from rlx import InputError, RunError, chain, credit, envs, evaluate, losses, recipes, use, weighted
from rlx.envs import teams
from rlx.jobs.base import parse_settings
from rlx.losses.ratios import policy_ratio
from rlx.rewards import turns
from rlx.run.report import samples as page
from rlx.types import Channel
from tests import toys
from tests.envs.worlds import Echo, Relay, in_episodes


def samples(run, name="1"):
    (file,) = (run / "samples").glob(f"*{name}.jsonl")
    return [json.loads(line) for line in file.read_text().splitlines()]


class Flaky(envs.Tools):
    """What happens depends on the action alone."""

    def __init__(self):
        super().__init__({"tool": rlx.config.Component(moody)}, 0.5, parse=as_call)

    def step(self, action):
        if action.endswith("1"):
            raise OSError("the disk is gone")
        return super().step(action)


def as_call(action):
    return [rlx.rewards.tools.Call("tool" * (action[-1:] != "e"), {"last": action[-1:]})]


def moody(last: str) -> str:
    return {
        "a": lambda: "<end>b" * 10**6,
        "o": lambda: threading.Event().wait(5),
        "i": lambda: 1 / 0,
    }.get(last, str)()


def test_a_run_outlives_faults_and_resumes_exactly(toy_config, tmp_path):
    config = in_episodes(toy_config, Flaky)
    config.rewards, config.episodes.observation_tokens = weighted(toys.checksum), 8
    config.episodes.max_turns, config.steps, config.samples_every = 2, 2, 1
    counts = rlx.train(config, whole := tmp_path / "whole")["counts"]
    assert 0 < counts["tool_failures"] < counts["tool_calls"]
    assert counts["unscored"] == counts["environment_failures"] > 0
    records = samples(whole) + samples(whole, "2")
    assert any("the disk is gone" in x["errors"].get("checksum", "") for x in records)
    assert max(len(step) for x in records for step in x["steps"]) < 100
    for config.steps in (1, 2):
        rlx.train(config, tmp_path / "parts")
    assert toys.metrics(tmp_path / "parts") == toys.metrics(whole)


class Hangs(envs.Environment):
    def step(self, action):
        threading.Event().wait(5)


def test_an_environment_that_always_fails_stops_the_run_with_its_cause(toy_config, tmp_path):
    config = in_episodes(toy_config, Hangs)
    config.episodes.timeout, config.patience = 0.05, 2
    with pytest.raises(RunError, match="the environment failed: TimeoutError"):
        rlx.train(config, tmp_path / "run")


@pytest.mark.slow
def test_the_gradient_comes_from_actions_alone_and_the_page_shows_each_turn(
    toy_config, toy_model, tmp_path
):
    config = in_episodes(toy_config, Echo)
    config.steps, config.rewards.each = 1, use(turns.each_reward, weight=0.0)
    rlx.train(config, run := tmp_path / "run")
    model, records = toys.torch_model(toy_model), samples(run)
    tokenizer, loss = rlx.data.chat.open_chat(toy_model, ()), 0
    ids = {tokenizer.pieces([n])[0]: n for n in range(48)}
    for record in records:
        prompt, own = tokenizer.encode(record["prompt"]), [ids[x] for x in record["tokens"]]
        logprobs = (
            model(torch.tensor([prompt + own])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
        )
        weights = torch.tensor(record["token_advantages"])
        assert (weights != 0).sum() == record["length"] * (record["advantage"] != 0) < len(own)
        loss -= (logprobs[range(len(own)), own] * weights).sum() / record["length"] / len(records)
        shown = page._sample(record)["steps"]
        assert [step["scores"]["advantage"] for step in shown] == pytest.approx(
            [record["advantage"]] * len(shown), rel=1e-3
        )
        assert (
            "abc 12" in shown[0]["text"]
            and sum(step["scores"]["each"] for step in shown) == record["reward"]
        )
    loss.backward()
    norm = sum((x.grad**2).sum() for x in model.parameters()).sqrt().item()
    assert toys.metrics(run)[0]["grad_norm"] == pytest.approx(norm, rel=1e-3)
    assert evaluate(str(run), config.data.path, out=str(tmp_path / "eval"))["prompts"] == 6


@pytest.mark.slow
def test_roles_learn_their_own_weights_and_shapley_credit_sums_to_the_result(toy_config, tmp_path):
    config = in_episodes(toy_config, Relay)
    config.episodes.separate, config.minibatches, config.samples_every = ("second",), 2, 1
    config.rewards.result.weight, config.rewards.shapley = 0.0, use(teams.shapley, weight=1.0)
    config.credit = chain(use(credit.among_turns, by="role"), credit.on_steps)
    rlx.train(config, run := tmp_path / "run")
    last = toys.metrics(run)[-1]
    assert last["grad_norm"] > 0 and last["role/second/grad_norm"] > 0
    assert max(last["sampler_gap"], last["role/second/sampler_gap"]) < 1e-4
    for record in samples(run):
        assert sum(record["step_scores"]["shapley"]) == pytest.approx(record["rewards"]["result"])
    for config.steps in (1, 3):
        rlx.train(config, tmp_path / "parts")
    assert toys.metrics(tmp_path / "parts") == toys.metrics(run)
    with pytest.raises(InputError, match="only within their run"):
        evaluate(str(run), config.data.path, out=str(tmp_path / "eval"))


def test_information_gain_is_that_of_transformers(toy_config, toy_model, tmp_path):
    config = in_episodes(toy_config, Echo)
    config.steps, config.rewards.gain = (
        1,
        use(turns.information_gain, lead="=", column="letter", weight=0.0),
    )
    rlx.train(config, run := tmp_path / "run")
    model, chat = toys.torch_model(toy_model), rlx.data.chat.open_chat(toy_model, ())
    ids = {chat.pieces([n])[0]: n for n in range(48)}
    record = next(x for x in samples(run) if len(x["steps"]) > 2 and x["advantage"])
    acts = [x != 0 for x in record["token_advantages"]]
    starts = [n for n, act in enumerate(acts) if act and not (n and acts[n - 1])]
    contexts = (
        chat.encode(record["prompt"]) + [ids[x] for x in [*record["tokens"][:n], "="]]
        for n in starts
    )
    chances = [
        model(torch.tensor([x])).logits[0, -1].softmax(-1)[ids["a"]].item() for x in contexts
    ]
    assert record["step_scores"]["gain"] == pytest.approx([*np.diff(chances), 0], abs=1e-5)


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("sample_ahead", True, "config.sample_ahead"),
        ("reply.start", "so", "config.reply.start"),
        ("episodes.separate", ("secnd",), "Did you mean 'second'"),
        ("episodes.environment", use(toys.compilations), "should make an rlx.envs.Environment"),
        ("episodes.environment", None, "takes `turns`"),
    ],
)
def test_what_cannot_work_is_refused(toy_config, key, value, cause):
    config, (*path, last) = in_episodes(toy_config, Relay), key.split(".")
    (config[path[0]] if path else config)[last] = value
    with pytest.raises(InputError, match=cause):
        parse_settings(config)[1].check()


@pytest.mark.parametrize("orders", [120, 5])
def test_shapley_values(orders):
    rng = np.random.default_rng(0)
    table = {"": 0, "1": 0.6, "2": 0, "12": 1}
    assert teams.shapley_values(lambda s: table["".join(sorted(s))], "12", rng) == pytest.approx(
        {"1": 0.8, "2": 0.2}
    )

    def worth(present):
        return 0.25 + bool(present & {"twin", "copy"}) - ("saboteur" in present) / 2

    players = ["twin", "copy", "dummy", "saboteur"]
    found = teams.shapley_values(worth, players, rng, orders)
    assert sum(found.values()) == pytest.approx(0.5) and (
        found["dummy"],
        found["saboteur"],
    ) == pytest.approx((0, -0.5))
    assert orders < 24 or found["twin"] == pytest.approx(found["copy"])
    assert teams.leave_one_out(worth, players)["twin"] == 0


def episodes(rewards, states=None, roles=None):
    """One group. A turn is an action and an observation, of one token each."""
    counts, table = [[2 * len(own) - 1 for own in rewards]], np.full((1, len(rewards), 3), np.nan)
    rollouts = toys.random_rollouts([1], counts, 6)
    for row, own in zip(table[0], rewards, strict=True):
        row[: len(own)] = own

    def per_token(values):
        return np.array([[np.resize(own, 3).repeat(2) for own in values or [[0]] * len(rewards)]])

    steps = per_token([[0, 1, 2]] * len(rewards))
    own = {
        "steps": steps,
        "states": per_token(states),
        "roles": per_token(roles),
        "contexts": 0 * steps,
    }
    rollouts = rollouts.replace(mask=rollouts.mask & (np.arange(6) % 2 == 0), **own)
    return {
        "r": Channel(np.nan_to_num(table), np.ones(table.shape[:2], bool), listed=~np.isnan(table))
    }, rollouts


def by_turn(config_chain, scores, rollouts):
    members = tuple(rlx.config.parse(rlx.config.Component, x) for x in config_chain.values())
    found, _ = credit.run(members, scores, rollouts, credit.start(members))
    return np.asarray(rlx.types.weighted_sum(found).per_token(rollouts))[rollouts.mask].tolist()


TWO = ([[0, 1], [0, 0, 0]], [[0, 1], [0, 2, 1]])


@pytest.mark.slow
def test_gigpo():
    own = recipes.load("gigpo").credit
    own.standardize, own.among_turns.scale = use(credit.center, channels=("total",)), False
    assert by_turn(own, *episodes(*TWO)) == pytest.approx([0.975, 1, -0.975, -0.5, -1])


def test_gae_by_states():
    found = by_turn(chain(credit.state_gae, credit.on_steps), *episodes(*TWO))
    assert found == pytest.approx([0.38, 0.5, -0.4028, 0.095, -0.5], abs=1e-4)


def test_igpo():
    found = by_turn(recipes.load("igpo").credit, *episodes([[0.3, 0.4, 1], [0, 0.2, 0]]))
    wanted = (
        np.array([2.2143, 2.2635, 2.0175, -2.2143, -1.2794, -0.9349]) * (5 / 6) ** 0.5
    )  # Bessel's.
    assert found == pytest.approx(wanted, abs=1e-3)


@pytest.mark.slow
def test_a_role_shares_by_how_well_it_ranks():
    scores, rollouts = episodes([[0.9, 0.1], [0.5, 0.5], [0.1, 0.9]], roles=[[0, 1]] * 3)
    own = chain(use(credit.share_by_ranking, local="r", team="team"), credit.on_steps)
    for team, wanted in (([1, 0, 0], [1.5225, 0.4775]), ([0, 0, 0], [0.9, 0.1])):
        more = {"team": Channel(np.float32([team]), np.ones((1, 3), bool))}
        assert by_turn(own, scores | more, rollouts)[:2] == pytest.approx(wanted, abs=1e-4)


@pytest.mark.slow
def test_a_tree_compares_each_roles_nodes_once():
    _, rollouts = episodes([[0] * 3] * 8, roles=[[0, 1, 2]] * 8)
    rollouts = rollouts.replace(inherited=np.array([[0, 4, 2, 4] * 2]))
    scores = {"r": Channel(np.float32([[1, 1, 1, 0, 0, 0, 1, 0]]), np.ones((1, 8), bool))}
    found = np.reshape(by_turn(recipes.load("treemem").credit, scores, rollouts), (8, 3))
    assert found[::4, 0] * 2**0.5 == pytest.approx([1, -1], abs=1e-4)
    assert found[::2, 1] * (4 / 3) ** 0.5 == pytest.approx([1.4142, 0, -1.4142, 0], abs=1e-4)


def test_a_turn_has_one_ratio():
    rollouts = toys.random_rollouts([1], [[4]]).replace(
        steps=np.array([[[0, 0, 0, 1]]]), mask=np.array([[[1, 1, 0, 1]]]) > 0
    )
    batch = losses.Batch(rollouts.replace(old_logprobs=rollouts.logprobs), {})
    found = policy_ratio(losses.Tokens(jnp.array([[[0.1, 0.3, 9, -1]]]), None), batch, "step_mean")
    assert np.log(found[rollouts.mask]) == pytest.approx([0.2, 0.2, -1], abs=1e-5)
