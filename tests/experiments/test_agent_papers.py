"""The papers on agents, against their worked examples."""

import random
import sqlite3

import jax.numpy as jnp
import numpy as np
import pytest
from rlx.experiments.advantages import dark_room, g_ra, hdpo, renorm, slimsearcher, x_ragent
from rlx.experiments.agents import (
    _desk,
    collabuiagents,
    llm_potential_credit,
    progrm,
    prore,
    search_g1,
    seekjudge,
    shapley_message_credit,
    sharp,
    smart_med,
    vagen,
)
from rlx.experiments.judges import skill_rm, themis
from rlx.experiments.reward_models import toolrm
from rlx.experiments.search import agentrm, lucid

import rlx
from rlx import credit, recipes
from rlx.config import Component
from rlx.data.turns import Turn
from rlx.envs import demonstrations
from rlx.testbed import lookups
from rlx.types import Channel
from tests import toys
from tests.judges.kit import built

RNG = random.Random(0)


def near(*values):
    return pytest.approx(values[0] if len(values) == 1 else values, abs=1e-4)


def credited(chain, marks, **channels):
    """Each channel is its values and its weight."""
    rollouts = toys.random_rollouts([1], [[1] * len(marks)]).replace(marks=jnp.float32([marks]))
    scores = {}
    for name, (values, weight) in channels.items():
        own = jnp.float32([values])
        scores[name] = Channel(
            own, jnp.ones(own.shape[:2], bool), weight, listed=own > -9 if own.ndim == 3 else None
        )
    members = tuple(map(built, chain))
    found, _ = credit.run(members, scores, rollouts, credit.start(members))
    return {name: channel.values[0].ravel().tolist() for name, channel in found.items()}


@pytest.mark.slow
def test_a_tiny_agent_learns_what_only_its_tool_can_tell(stage_dir, tmp_path):
    config = recipes.load("igpo")
    config.stage_dir = stage_dir
    found = rlx.train(config, tmp_path / "run")
    assert found["final"]["accuracy"] > max(found["initial"]["accuracy"] + 0.1, 0.75)
    answers = [
        row["answer"] for row in lookups.chains("held_out", 2000, (2,)) if row["prompt"] == "a"
    ]
    assert max(map(answers.count, lookups.DIGITS)) / len(answers) < 0.35


def test_hdpo():
    thrift = [hdpo.thrift([Turn("", calls=n)]) for n in (0, 1, 3, 0)]
    found = credited(
        hdpo.get_config().credit.values(),
        [1, 1, 1, 0],
        correct=([1, 1, 1, 0], 0.9),
        thrift=(thrift, None),
    )
    assert found["total"] == pytest.approx([0.5, 0.5, 0.5, -1.5], abs=1e-3)
    assert found["thrift"] == pytest.approx([1.0911, -0.2182, -0.8729, 0], abs=1e-3)


def test_gates():
    conduct = [
        x_ragent.conduct([Turn("=3", seen=seen, calls=n)], "a", budget=2)
        for seen, n in (("3", 1), ("2", 0), ("3", 0))
    ]
    chain = list(x_ragent.get_config().credit.values())[:-1]
    assert credited(chain, [1, 1, 0], correct=([1, 1, 0], 1.0), conduct=(conduct, 1.0))[
        "total"
    ] == near(1.15, 1, 0)
    chain = list(g_ra.get_config().credit.values())[:-1]
    found = credited(
        chain, [1, 0, 0], outcome=([10, 0, -1], 1.0), sound=([[1, 1, 0], [0, 1, 1], [1, 1, 1]], 0.3)
    )
    assert found["total"] == near(10.6, 0.6, -1)
    (world := built(x_ragent.get_config().episodes.environment)()).reset({"table": {"a": "1"}}, 0)
    assert [world.step(x).observation for x in ("?a", "?b")] == [["1"], ["Withheld."]]


def test_slimsearcher():
    found = slimsearcher.efficiency(
        np.array([[1, 1, 0]]) > 0, np.array([[2, 4, 1]]), np.array([[100, 100, 50]])
    )
    assert found[0] == near(1, 0.3679, 0)


def test_renorm():
    found = credited([rlx.use(renorm.before_the_last)], [1, 0], turns=([[0.9, 0.4, 1]] * 2, 1.0))
    assert found["turns"] == near(0.9, 0.4, 0, -0.1, -0.6, 0)


def test_scaling_cancels_the_weight_of_the_dark_rooms_shaping():
    assert dark_room.predicted([Turn("r2", "2-"), Turn("w1", "2-"), Turn("w", "")]) == [1, 0, 0]
    for method, wanted in (
        ("scaled", (-0.7286, -0.3643, 1.0929)),
        ("mean_only", (-0.002, -0.001, 0.003)),
    ):
        compare = list(dark_room.get_config(method=method).credit.values())[-2]
        found = credited([compare], [0] * 3, total=([[0.001], [0.002], [0.006]], 1.0))
        assert found["total"] == pytest.approx(wanted, rel=1e-3)
        larger = credited([compare], [0] * 3, total=([[0.1], [0.2], [0.6]], 1.0))["total"]
        factor = 1 if method == "scaled" else 100
        assert larger == pytest.approx(factor * np.array(wanted), rel=0.04)  # Less of `eps`.


def test_search_g1():
    answered, correct, n = np.array([[0, 1, 1, 1], [0, 0, 1, 1], [1, 1, 2, 0]])
    assert search_g1.payoff(answered > 0, correct > 0, n, 0.2, 0.9) == near(-0.1, 0.05, 1.412, 1.1)
    states = np.random.default_rng(0).normal(size=(16, 8, 3))
    labels = 1.0 * (states[..., 0] > 0)
    assert ((search_g1.probed(states, labels) > 0.5) == labels).mean() > 0.9


def test_progrm():
    assert progrm.progress("axby", ["abcd"]) == [0.25, 0.25, 0.5, 0.5]
    assert progrm.recipes_of(["axbcd", "abycd", "pq"]) == [[*"abcd"], "pq"]


def as_row(scores, *episodes):
    return {
        "prompt": "Q",
        "scores": scores,
        "episodes": [[vars(x) for x in own] for own in episodes],
    }


def test_agentrm_backs_up_the_means_of_equal_histories():
    row = as_row([1, 0, 1, 1], *(map(Turn, x) for x in ("ab", "ab", "ac", "d")))
    assert [x["labels"] for x in agentrm.valued([row])] == [[2 / 3, 0.5]] * 2 + [[2 / 3, None]]


def test_credit_in_teams():
    found = sharp.pay(1, {"a": 1, "b": 0}, {"a": 1, "b": 0.5})
    assert found == pytest.approx({"a": 1.9, "b": 0.95, "planner": 1.35})
    (crew := sharp.Crew()).reset({"answer": "1"}, 0)
    assert [crew.step(x).reward for x in ("u.h", "1", "2")] == [0, 0, 0]
    assert crew.worth(frozenset({"planner", "u"})) == 1
    assert shapley_message_credit.divided(0.8, [1, 1, -1]) == near(0.4444, 0.4444, -0.0889)
    assert shapley_message_credit.first_harmful(8, lambda n: n >= 5) == 5


def test_smart_med_should_be_certain_from_the_cards_threshold():
    def worth(tag, p):
        return (
            p * smart_med.payoff([Turn("1" + tag)], "1")[0]
            + (1 - p) * smart_med.payoff([Turn("2" + tag)], "1")[0]
        )

    assert worth("!", 0.79) > worth("?", 0.79) and worth("!", 0.789) < worth("?", 0.789)
    for reply, ends in (("1!", True), ("1?", False)):
        (case := smart_med.Consultation()).reset({"answer": "1"}, 0)
        assert case.step(reply).terminated == ends


def test_the_door_opens_only_while_the_switch_is_held():
    for moves, reward in (("rrrwwr", 1), ("rrwrwrwr", 0)):
        (door := llm_potential_credit.Door()).reset({}, 0)
        assert [door.step(move).reward for move in moves][-1] == reward
    row = as_row([0], [Turn("r", seen=x) for x in ("s0", "w0", "s1", "w0")])
    shares = [next(llm_potential_credit.ranked(row, RNG, 4))["preference"] for _ in range(400)]
    assert np.mean(shares) == pytest.approx(3.1 / 4.2, abs=0.04)


def test_collabuiagents_pairs_only_approved_proposals():
    row = as_row([0], [Turn("1", seen="0:")] * 100 + [Turn("2", seen="0:")] * 100) | {"answer": "0"}
    pairs = list(collabuiagents.preferences(row, RNG, critic=True))
    assert 0.8 < np.mean([x["chosen"] == "1" for x in pairs]) < 1
    assert all(x["chosen"] != x["rejected"] for x in pairs)
    assert not list(collabuiagents.preferences(row, RNG, critic=False))


@pytest.mark.parametrize(
    ("paper", "shown", "most"), [(prore, 0.0, 1), (vagen, 0.5, 2), (seekjudge, 1.0, 1)]
)
def test_a_teacher_finds_the_truth_with_calls_that_the_desk_answers(paper, shown, most):
    world, counts = Component(_desk.Desk, {"shown": shown}), []
    for row in demonstrations.scripted([{"prompt": "0"}] * 40, world, _desk.script):
        (found,) = _desk.trace(row, RNG, paper.teacher)
        assert found["messages"][-1]["content"][-1] == "ny"[int(row["episodes"][0][-1]["reward"])]
        counts.append(len(found["messages"]) // 2 - 1)
    assert max(counts) == most


def test_judges_with_tools():
    assert [skill_rm.capped("+++-", x) for x in (False, True)] == [0.75, 0.5]
    row = {"prompt": "12+30", "chosen": "42", "rejected": "45"}
    assert themis.with_traces(row) == {
        "chosen": "42\n?12+30-42\n0\n>y",
        "rejected": "45\n?12+30-45\n-3\n>n",
    }
    assert all(x["chosen"] != x["rejected"] for x in themis.sums())


def test_toolrm_renames_the_whole_catalogue_consistently():
    tools = [{"name": name, "parameters": {"properties": {"x": {}}}} for name in ("add", "mul")]
    row = {
        "prompt": 'Use "add" or "mul" to add: {"x": int}',
        "calls": [{"name": "add", "arguments": {"x": 1}}],
        "function": tools,
    }
    tried = {"completions": ["a", "[mul(x=2)]"], "scores": [1, 0]}
    (pair,) = toolrm.against_gold(row | tried, RNG, False)
    (found,) = toolrm.obfuscated(pair, RNG)
    add, mul, x = found["prompt"].split('"')[1::2]
    assert not {add, mul, x} & {"add", "mul", "x"} and "to add" in found["prompt"]
    assert add in found["chosen"] and found["rejected"] == f"[{mul}({x}=2)]"


def test_lucid_only_demotes():
    with sqlite3.connect(":memory:") as connection:

        def passes(query):
            return lucid.passes(
                query, "How old is Paris?", lambda q: connection.execute(q).fetchall()
            )

        assert passes("SELECT '%paris 1%', 'ab', '123'")
        assert not any(map(passes, ("SELECT 'London'", "SELECT NULL", "SELECT random()", "SELEC")))
