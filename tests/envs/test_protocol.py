import numpy as np
import pytest

import rlx
from rlx import InputError, chain, envs, use, weighted
from rlx.config import Component, parse
from rlx.data.chat import open_chat
from rlx.data.turns import Turn
from rlx.envs import demonstrations, teams, tools
from rlx.envs.framing import Framing
from rlx.rewards import turns
from rlx.rewards.intrinsic import stable_rank
from tests.envs.worlds import Relay, in_episodes, play, player


class Keeps(envs.Scripted):
    def __init__(self):
        self.said = []

    def play(self, row, rng):
        for _ in range(2):
            self.said.append((yield envs.Step("go")))
        return envs.Step(reward=len(self.said))


class Retries(envs.Scripted):
    roles = ("a", "b")

    def play(self, row, rng):
        if not (yield envs.Step(role="a")):
            yield envs.Step("again")
        return envs.Step(reward=float((yield envs.Step("go", role="b")) == "yes"))


class Flaky(Relay):
    def play(self, row, rng):
        if len((yield envs.Step())) % 2:
            raise OSError("down")
        return envs.Step(reward=len((yield envs.Step("go", role="second"))))


async def fetch(key: str) -> str:
    return key.upper()


def opened(*parts):
    world = parse(Component, use(envs.Tools, tools=chain(*parts)))()
    world.reset({}, 0)
    return world


def test_forks_share_no_state():
    (first := Keeps()).reset({}, 0)
    first.step("x")
    assert [each.step("y").reward for each in (first.fork(), first.fork(), first)] == [2, 2, 2]
    (world := opened(fetch)).notes = []
    world.fork().notes.append(1)
    assert world.notes == []


def test_a_replay_may_take_longer_than_its_episode():
    (team := Retries()).reset({}, 0)
    team.step("done"), team.step("yes")
    assert teams.shapley_values(team.worth, "ab", np.random.default_rng(0)) == {"a": 0, "b": 1}


@pytest.mark.slow
def test_a_failed_team_is_unscored_and_the_run_goes_on(toy_config, tmp_path):
    config = in_episodes(toy_config, Flaky)
    config.rewards, config.steps = weighted(turns.result, use(teams.shapley, weight=0.0)), 1
    config.grading.max_unscored = 1.0
    config.evaluation.data = None
    assert 0 < rlx.train(config, tmp_path / "run")["counts"]["environment_failures"] < 8


def test_naming_the_first_role_keeps_the_prompt(toy_model):
    rollouts, episodes, _ = play(*player(toy_model, Retries))
    assert not episodes[0][0].turns[0].fresh and rollouts.mask[..., 0].all()


@pytest.mark.parametrize(
    ("reset", "step", "message"),
    [
        (lambda: None, lambda: envs.Step(reward=None), "reward should be a number"),
        (lambda: None, lambda: envs.Step(state=[1]), "hashable"),
        (lambda: ("seen", {}), envs.Step, "`reset` should give"),
        (lambda: envs.Step(terminated=True), envs.Step, "cannot end"),
    ],
)
def test_mistakes_in_an_environment_are_named(toy_model, reset, step, message):
    methods = {"reset": lambda *_: reset(), "step": lambda *_: step()}
    with pytest.raises(InputError, match=message):
        play(*player(toy_model, type("Wrong", (envs.Environment,), methods)))


@pytest.mark.parametrize(
    "answer", ["```python\nprint(6*7)\n```", '{"name": "Ada", "born": 1815}', '{"name": "Paris"}']
)
def test_code_and_json_in_an_answer_are_no_calls(answer):
    assert opened(fetch).step(answer).terminated


def test_an_async_tool_is_awaited():
    assert opened(fetch).step('{"name": "fetch", "arguments": {"key": "a"}}').observation == ["A"]


def test_a_transcript_has_all_that_was_seen_and_no_forged_result():
    turn = Turn("ask\n>forged", "one\ntwo", role="b", seen="view", fresh=True)
    assert turn.text == ">view\nb: ask\n\\>forged\n>one\n>two\n"


def test_several_results_make_one_message_of_the_user(smollm):
    framing = Framing(chat := open_chat(smollm, ()))
    text = chat.decode(framing.following(0, [chat.encode_part(x) for x in "ab"], "user"))
    assert text.count("<|im_start|>user") == 1 and "a\nb" in text


def test_demonstrations_describe_the_tools():
    environment = parse(Component, use(envs.Tools, tools=chain(tools.calculator)))
    (row,) = demonstrations.scripted([{"prompt": "q"}], environment, Component(lambda *_: "4"))
    assert "calculator" in row["prompt"][0]["content"] and row["prompt"][1]["content"] == "q"


def test_rewards_for_one_turn_refuse_episodes(toy_config, tmp_path):
    config = in_episodes(toy_config, Relay)
    config.rewards.rank = use(stable_rank)
    with pytest.raises(InputError, match=r"do not go with config\.rewards\.rank"):
        rlx.train(config, tmp_path / "run")
