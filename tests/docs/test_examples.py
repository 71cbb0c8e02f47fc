"""Every Python example runs, on the shipped recipe that it names, with a toy for a model."""

import json
from pathlib import Path

import jax
import pytest
from ml_collections import ConfigDict

import rlx
from rlx import recipes, use
from tests import toys
from tests.docs import pages
from tests.judges import kit

EXAMPLES = pages.in_manual("python")
TESTED = set()


def runs(*places):
    """Marks the test of the examples under these headings. It gets each as `example`."""
    TESTED.update(places)
    return pytest.mark.parametrize("example", places, indirect=True)


def test_every_example_has_a_test():
    assert set(EXAMPLES) == TESTED


def coin(completion):
    """Stands in for the verifier, which would find an untrained model always wrong."""
    return sum(completion.encode()) % 2


def shrunk(config):
    """One small step of an untrained model. The data and the prompts' limit stay."""
    config.model.name, config.stages = "untrained:tiny", ConfigDict()
    config.steps, config.batch_size, config.evaluation.limit = 1, 2, 2
    config.prompts.checked_rows = 2
    config.compute.remat, config.compute.pad_rows = False, True  # So that examples share programs.
    if "rewards" in config:
        config.rewards[next(iter(config.rewards))] = use(coin, weight=1.0)
        config.sampling.group_size, config.evaluation.samples = 4, 4
        config.sampling.max_tokens, config.grading.workers = 16, 0
        config.compute.wave_prompts = 2
    return config


@pytest.fixture(scope="module", autouse=True)
def small_recipes():
    load, first = recipes.load, jax.devices()[:1]

    def load_small(name, **options):
        config = load(name, **options)
        return config if ".py" in name else shrunk(config)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(recipes, "load", load_small)
        patch.setattr(jax, "devices", lambda *_, **__: first)
        yield


@pytest.fixture
def example(request, tmp_path, monkeypatch):
    """Its file, in a working folder with the other files of its page."""
    pages.save_files(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)
    block = EXAMPLES[request.param]
    (tmp_path / (name := block.file or "example.py")).write_text(block.text)
    return name


def first_step(config, folder="run"):
    """Its metrics, without any evaluation."""
    config.evaluation.data = None
    rlx.train(config, folder)
    return toys.metrics(folder)[0]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    """The first step of a recipe that no example has changed."""
    return first_step(recipes.load("quickstart"), tmp_path_factory.mktemp("plain"))


@pytest.fixture(scope="module")
def reward_model(tmp_path_factory):
    first_step(recipes.load("reward_model"), folder := tmp_path_factory.mktemp("rm"))
    return folder


@runs("README.md#rlx")
def test_the_readmes_script(example):
    summary = rlx.config.load_file(example).summary
    assert (summary["steps"], summary["counts"]["unscored"]) == (1, 0)
    assert summary["final"]["reward/brief"] < 0


REWARDS = {
    "rewards-and-credit.md#rewards-and-credit": "brief",
    "rewards-and-credit.md#a-batch-reward": "decisive",
    "process-rewards.md#step-rewards-and-their-credit": "work",
    "choosing-a-reward.md#choosing-a-reward": "brevity",
    "data.md#train-on-your-own-file-with-your-own-reward": "right_topic",
    "from-trl.md#coming-from-trl": "correct",
    "reference.md#a-config-file": "short",
}


@pytest.mark.slow
@runs(*REWARDS)
def test_a_reward_scores_every_sample(example, request):
    step = first_step(recipes.load(example))
    assert step[f"reward/{REWARDS[request.node.callspec.params['example']]}"] is not None
    assert step["count/unscored"] == step["count/grader_failures"] == 0


@runs("rewards-and-credit.md#a-credit-transform")
def test_a_credit_transform_changes_the_update(example, plain):
    step = first_step(recipes.load(f"{example}:quickstart"))
    assert step["reward"] == plain["reward"]
    assert 0 < step["grad_norm"] < 0.9 * plain["grad_norm"]  # A range is over the deviation.


@runs("rewards-and-credit.md#a-loss-term")
def test_a_loss_term_changes_the_update(example, plain):
    step = first_step(recipes.load(example))
    assert step["loss/entropy"] == pytest.approx((step["entropy"] - 0.5) ** 2, rel=0.01)
    assert step["reward"] == plain["reward"] and step["grad_norm"] != plain["grad_norm"]


@pytest.mark.slow
@runs("rewards-and-credit.md#alarms")
def test_an_alarm_stops_the_run(example):
    config = recipes.load(example)
    config.steps = 5
    summary = rlx.train(config, "run")
    assert (summary["steps"], summary["stopped_by"]) == (2, "rambling")


@pytest.mark.slow
@runs("reward-models.md#reward-models")
def test_a_reward_model_alone_moves_the_policy(example, reward_model):
    config = recipes.load(f"{example}:{reward_model}")
    summary, (step,) = rlx.train(config, "run"), toys.metrics("run")
    assert step["reward"] == pytest.approx(step["reward/learned"]) and step["grad_norm"] > 0
    assert config.gold in summary["final"]


@pytest.mark.slow
@runs("reward-models.md#training-online")
def test_a_reward_model_learns_online(example, reward_model):
    step = first_step(recipes.load(f"{example}:{reward_model}"))
    assert step["reward/learned"] != 0 and step["online/rm/loss"] > 0


@pytest.mark.slow
@runs("reward-models.md#a-head-and-a-loss-of-your-own")
def test_a_head_and_a_loss_train(example):
    config = recipes.load(example)
    config.loss.modesty.limit = -1.0  # The first rewards are near 0.
    step = first_step(config)
    assert step["loss/modesty"] == pytest.approx(1, abs=0.1) and step["grad_norm"] > 0


@pytest.mark.slow
@runs("data.md#data-steps")
def test_votes_become_pairs(example):
    config = recipes.load(example)
    assert first_step(config)["loss"] == pytest.approx(0.69, abs=0.1)


@pytest.mark.slow
@runs("data.md#mixtures-and-order")
def test_each_source_of_a_mixture_has_its_reward(example):
    config = recipes.load(example)
    config.steps = 2
    first_step(config)
    steps = toys.metrics("run")
    assert all(step["reward/math"] is not None for step in steps)
    assert sum(step["reward/exact_match"] is not None for step in steps) == 1  # Of four prompts.


@pytest.mark.slow
@runs("process-rewards.md#process-rewards")
def test_a_process_reward_model_gives_credit(example):
    first_step(recipes.load("prm"), "runs/prm")
    step = first_step(recipes.load(example))
    assert 0 < step["reward/prm"] < 1 and step["grad_norm"] > 0


@pytest.mark.slow
@runs("process-rewards.md#search")
def test_a_search_strategy_joins_the_evaluation(example):
    config = recipes.load(example)
    config.steps = 0
    found = rlx.train(config, "run")["final"]
    assert found["search/shortest/tokens"] == found["search/majority/tokens"] > 8


@pytest.mark.slow
@runs("judges.md#judges")
def test_the_starting_model_judges(example):
    step = first_step(recipes.load(example))
    assert 0 < step["reward/wins"] < 1 and step["count/unscored"] == 0


@pytest.mark.slow
@runs("judges.md#judges")
def test_a_server_judges(example):
    top = [{"token": label, "logprob": -0.7} for label in "AB"]
    answer = kit.completion("B", tokens=[{"token": "B", "logprob": -0.7, "top_logprobs": top}])
    with kit.serving(lambda _: answer) as server:
        config = recipes.load(f"{example}:{server.model}")
        config.grading.endpoints.cache = None
        assert first_step(config)["reward/wins"] == pytest.approx(0.5)
    assert server.bodies


@pytest.mark.slow
@runs("agents.md#agents")
def test_tools_are_offered(example):
    config = recipes.load(example)
    config.prompts.max_tokens = 896  # The toy takes a token for each byte.
    config.sampling.max_tokens = 16
    assert first_step(config)["turns"] >= 1
    tools = config.episodes.environment.tools
    assert rlx.config.resolve(tools.letters.fn)("banana", "a") == 3


@pytest.mark.slow
@runs("agents.md#environments")
def test_an_environment_is_played(example):
    step = first_step(recipes.load(example))
    assert step["turns"] >= 1 and step["count/unscored"] == 0
    game = rlx.config.load_file(example).Guess()
    game.reset({}, seed=17)
    assert [game.step(action).reward for action in ("3", "3 or 7", "It is 7.")] == [0, 0, 1]


@pytest.mark.slow
@runs("vision.md#vision", "vision.md#image-tools")
def test_images_train(example):
    config = recipes.load(example)
    config.model.name, config.steps, config.sampling.group_size = "untrained:tiny_vlm", 1, 2
    config.grading.workers, config.compute.remat = 0, False
    config.prompts.max_tokens, config.sampling.max_tokens = 896, 16
    step = first_step(config)
    assert step["count/unscored"] == 0 and "reward/gaussian_box" in step


@runs("sweeps.md#compare-a-new-credit-transform-with-grpo")
def test_a_file_is_swept_against_its_base(example, plain):
    arms = recipes.load_sweep(f"{example}:quickstart").arms
    assert list(arms) == ["baseline", "method"]
    step = first_step(arms["method"])
    assert step["reward"] == plain["reward"] and step["grad_norm"] not in (0, plain["grad_norm"])


@runs("sweeps.md#arms-and-the-claim")
def test_a_sweep_of_ones_own_has_its_points(example):
    Path("both.py").write_text(Path("mine.py").read_text() + Path(example).read_text())
    sweep = recipes.load_sweep("both.py")
    assert (list(sweep.arms), len(list(sweep.points()))) == (["grpo", "sign"], 6)


@pytest.mark.slow
@runs("sweeps.md#stages")
def test_a_stage_runs_first(example):
    rows = ({"prompt": f"{n}+1", "completion": str(n + 1)} for n in range(40))
    Path("chats.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    config = recipes.load(example)
    config.stages.warm_up.evaluation.data = None
    assert first_step(config)["grad_norm"] > 0
    (stage,) = Path("run/stages").glob("warm_up-*")
    assert toys.metrics(stage)[0]["loss"] > 0
