import dataclasses
import json

import jax
import pytest

import rlx
from rlx import cli, recipes, sharding, use
from rlx.jobs.base import parse_settings
from rlx.models.huggingface import architecture_of, open_pretrained
from rlx.rewards import learned
from rlx.run.planning import command, estimate, pods, programs
from rlx.run.planning.pods import CHIPS, describe_pod
from rlx.run.planning.text import render
from rlx.sampling import ragged
from tests import toys, tpu_compiler


@pytest.fixture
def config(toy_model):
    config = recipes.load("gsm8k")  # Its data would be a download, and is never opened.
    config.model.name, config.mesh.tensor, config.compute.row_tokens = str(toy_model), 2, 128
    config.prompts.max_tokens, config.sampling.max_tokens = 64, 64
    config.batch_size, config.compute.slots, config.model.dtype = 64, 256, "bfloat16"
    return config


@pytest.mark.parametrize("compiler", ["cpu", pytest.param("tpu", marks=tpu_compiler.needed)])
def test_a_small_plan_compiles_and_says_what_to_change(config, compiler, monkeypatch):
    if compiler == "cpu":
        monkeypatch.setattr(estimate, "describe_pod", lambda *_: (CHIPS["v5e"], jax.devices()[:4]))
    plan = estimate.make_plan(config, "v5e-4")
    assert render(plan).endswith("Fits, with 10% headroom.")
    phases = {phase.name: phase for phase in plan.phases}
    assert "all-gather" in phases["gradients"].collectives

    # Matrices are cut in four, and the five norms are not.
    norms = 5 * 32
    weights = 4 * ((plan.parameters - norms) // 4 + norms)
    assert phases["gradients"].resident == {
        "weights": weights,
        "optimiser": 2 * weights + 8,  # And two counters.
        "frozen or reference weights": weights // 2,
        "gradients": weights,
    }
    # 32 prompts and 256 slots a chip; keys and values; 2 layers; 1 head of 8 in bfloat16.
    length = {"cpu": 64, "tpu": 128}[compiler]
    assert plan.kv_cache == (32 + 256) * length * 2 * 2 * 8 * 2
    assert "all-reduce" in phases["sample"].each_token.collectives
    if compiler == "tpu":  # A CPU has no bfloat16, and widens the cache to write to it.
        assert "copies the KV cache 0 times and gathers 0 weights" in render(plan)

    small = dataclasses.replace(plan.chip, memory=phases["sample"].memory)
    text = render(dataclasses.replace(plan, chip=small))
    assert "Does not fit" in text
    assert "sample: lower --config.compute.slots from 256" in text

    monkeypatch.setattr(command, "make_plan", lambda *_: dataclasses.replace(plan, chip=small))
    plain = json.loads(json.dumps(rlx.plan(config, "v5e-4")))
    assert (plain["fits"], plain["text"]) == (False, text)
    assert plain["memory"]["sample"] == plain["chip_memory"]


@pytest.mark.slow
def test_decoding_copies_no_cache_and_gathers_no_weight_unless_made_to(
    config, tmp_path, monkeypatch
):
    # Half of one weight has the shape of no other.
    sizes = {"hidden_size": 96, "intermediate_size": 208, "num_attention_heads": 12, "head_dim": 10}
    toys.save_model(tmp_path, **sizes)
    config.model.name, config.model.dtype = str(tmp_path), "float32"
    config.prompts.max_tokens, config.compute.row_tokens = 128, 192
    moved = toys.moved_for_each_token(config)
    assert (moved.cache_copies, moved.gathered_weights) == (0, 0)

    monkeypatch.setattr(ragged, "_TOKENS_AT_ONCE", 10**6)  # Takes each layer out of the cache.
    monkeypatch.setattr(sharding, "SAMPLING", sharding.TRAINING)
    moved = toys.moved_for_each_token(config)
    assert moved.cache_copies >= 4 and moved.gathered_weights >= 7


@tpu_compiler.needed
def test_a_program_that_the_compiler_rejects_still_has_a_size():
    chip, devices = describe_pod("v5e:2x2")
    on_chip = jax.sharding.SingleDeviceSharding(devices[0])
    vector = jax.ShapeDtypeStruct((2**17,), "float32", sharding=on_chip)
    square = jax.jit(lambda x: jax.lax.optimization_barrier(x[:, None] * x).sum())
    peak, _ = programs.measure(square.lower(vector))
    assert chip.memory < peak == pytest.approx(4 * 2**34, rel=0.02)


@pytest.mark.parametrize(
    ("topology", "message"),
    [("v5e", "no topology"), ("v6:2x2", "Did you mean 'v6e'"), ("v5p-16", "Give the shape")],
)
def test_a_bad_topology_is_refused(topology, message, capsys):
    assert cli.main(["plan", "quickstart", "--topology", topology]) == 2
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(("size", "published"), [("1.5b", 1.54), ("8b", 8.19), ("32b", 32.76)])
def test_shipped_architectures_have_the_published_size(size, published, monkeypatch):
    monkeypatch.delattr("rlx.models.huggingface._download")
    a = architecture_of(recipes.load(f"pod:{size}").model.name)
    layer = 3 * a.mlp_width + 2 * (a.heads + a.kv_heads) * a.head_width
    count = a.width * (a.layers * layer + a.vocab * (2 - a.tied_head))
    assert round(count / 1e9, 2) == published


def test_the_shipped_smollm_is_the_downloaded_one(smollm):
    shipped = architecture_of("HuggingFaceTB/SmolLM2-135M-Instruct")
    assert shipped == open_pretrained(str(smollm)).architecture


def test_a_plan_holds_a_reward_model(config, toy_classifier, monkeypatch):
    config.rewards.learned = use(learned.reward_model, model=str(toy_classifier), weight=1.0)
    settings = parse_settings(config)[1]
    blueprint = estimate.blueprint_on(settings, jax.devices()[:4])
    monkeypatch.setattr(programs, "measure", lambda *_: (0, None))  # Another test compiles.
    phase = next(p for p in programs.phases(settings, blueprint) if p.name == "reward model 1")
    unused_head = 48 * 32 * 2 // 4
    wanted = phase.resident["frozen or reference weights"] - unused_head
    assert phase.resident["reward model 1"] == wanted


def test_without_the_compiler_a_plan_counts_what_it_can(config, monkeypatch, capsys):
    monkeypatch.setattr(pods, "has_compiler", lambda: False)
    config.compute.attention = "plain"
    plan = estimate.make_plan(config, "v5e:2x2")
    on_devices = estimate.blueprint_on(plan.settings, jax.devices()[:4])
    assert plan.phases == programs.counted_phases(plan.settings, on_devices)
    assert plan.phases[0].resident["KV cache"] == plan.kv_cache > 0
    assert estimate.make_plan(config, "v5e-4", 2).mesh == {"data": 2, "fsdp": 2, "tensor": 2}

    assert cli.main(["plan", "pod:8b", "--topology=v5e:8x8"]) == 1
    text = capsys.readouterr().out
    assert "NOT COMPILED" in text and "Roofline" in text and "pip install 'jax[tpu]'" in text
    assert "Whether it fits is not known" in text and "Fits" not in text
    assert cli.main(["plan", "pod:8b", "--topology=v5e:2x2"]) == 1
    assert "Does not fit" in capsys.readouterr().out
