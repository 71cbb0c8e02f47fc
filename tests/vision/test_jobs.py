import json
import subprocess
import sys

import jax
import numpy as np
import pytest
import torch

import rlx
from rlx import InputError, data, export, judges, recipes, rewards, score, use, weighted
from rlx.data import images
from rlx.data.forced import Forced, force
from rlx.data.image_rows import attach
from rlx.jobs.base import CommonSettings, parse_settings
from rlx.jobs.scorers.trained import TrainedScorer
from rlx.models import policy
from rlx.models.reading import Reader
from rlx.models.sources import architecture_of
from rlx.run.planning.programs import phases
from rlx.sharding import make_mesh
from tests import toys
from tests.judges.test_endpoint import completion, serving
from tests.vision import kit

pytestmark = pytest.mark.usefixtures("one_device")


def rl(model, folder, **columns):
    config = toys.rl_config(f"{model},{kit.write_rows(folder, **columns)}")
    config.prompts.max_tokens, config.compute.row_tokens = 56, 64
    config.rewards, config.evaluation.data = weighted(toys.checksum), None
    return config


def on_rows(config, model, file):
    config.model.name, config.data = str(model), use(data.load, path=file)
    config.steps, config.batch_size, config.optimizer.learning_rate = 2, 4, 1e-2
    config.prompts.max_tokens, config.compute.row_tokens = 96, 256
    return config


def weights(folder):
    return jax.device_get(kit.opened(folder).base["params"])


def moved(model, run):
    same = jax.tree.map(np.array_equal, weights(model), weights(run))
    return {name for name, part in same.items() if not all(jax.tree.leaves(part))}


def assert_exported(run, reference, tmp_path):
    model, (file,) = kit.opened(run), kit.noise(tmp_path, (24, 16))
    prompt = model.chat.encode(attach({"prompt": "what", "image": file})["prompt"])
    reader = Reader(model.blueprint, policy.ComputeSettings(), model.base)
    ours = reader.read(force([prompt], [[Forced(target=[5, 6])]]))[0, 0, :2]
    wanted = reference.logprobs(reference.inputs(kit.user(None, "what"), [file]), [5, 6])
    np.testing.assert_allclose(ours, wanted.detach(), atol=1e-4)


def test_rl_trains_the_tower_resumes_exactly_and_exports(qwen, tmp_path):
    config = rl(qwen, tmp_path)
    config.sample_ahead = True  # So the checkpoint holds images' tokens.
    rlx.train(config, whole := tmp_path / "whole")
    config.steps = 1
    rlx.train(config, parts := tmp_path / "parts")
    images._recent.clear(), images._known.clear()
    config.steps = 3
    rlx.train(config, parts)
    assert toys.metrics(parts) == toys.metrics(whole)
    assert toys.metrics(whole)[0]["sampler_gap"] < 1e-5
    assert {"tower", "connector", "layers"} <= moved(qwen, whole)
    assert_exported(whole, kit.Reference(export(whole, tmp_path / "out")), tmp_path)


@pytest.mark.slow
def test_sft_with_a_frozen_tower_and_its_own_processor(smol, tmp_path):
    config = on_rows(recipes.sft(), smol, kit.write_rows(tmp_path, completion="abc"))
    config.model.frozen_tower, config.optimizer.weight_decay = True, 0.1
    config.prompts.images.processor = {"do_image_splitting": False}
    rlx.train(config, run := tmp_path / "run")
    assert {"tower", "connector"} & moved(smol, run) == {"connector"}
    assert not kit.Reference(export(run, tmp_path / "out")).images.do_image_splitting
    config.prompts.images.processor = {"do_image_spliting": False}
    with pytest.raises(InputError, match="do_image_splitting"):
        rlx.train(config, tmp_path / "misspelt")


@pytest.mark.slow
def test_an_adapter_from_dpo_loads_in_peft(vlm, tmp_path):
    import peft

    config = on_rows(recipes.preference(), vlm, kit.write_rows(tmp_path, chosen="ab", rejected="x"))
    config.model.lora.rank = 2
    rlx.train(config, run := tmp_path / "run")
    assert moved(vlm, run) == {"layers"}
    adapter = export(run, tmp_path / "out", adapter=True)
    merged = peft.PeftModel.from_pretrained(kit.Reference(vlm).model, adapter).merge_and_unload()
    assert_exported(run, kit.Reference(vlm, merged), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("steps", [False, True])
def test_a_reward_model_reads_the_state_after_the_image(qwen, tmp_path, steps):
    labels = (
        {"steps": ["ab", "c"], "labels": [1, 0]} if steps else {"chosen": "ab", "rejected": "c"}
    )
    job = recipes.process_reward_model() if steps else recipes.reward_model()
    config = on_rows(job, qwen, file := kit.write_rows(tmp_path, **labels))
    config.backbone.frozen = True
    if steps:
        config.backbone.separator = "="
    rlx.train(config, run := tmp_path / "run")
    found, reference = [row["reward"] for row in score(str(run), file)], kit.Reference(qwen)
    assert len(set(found)) == 4
    if not steps:
        talk = [*kit.user(None, "what"), {"role": "assistant", "content": "ab"}]
        inputs = reference.inputs(talk, [tmp_path / "0.png"], reply_follows=False)
        kinds = (inputs["input_ids"] == reference.model.config.image_token_id).int()
        with torch.no_grad():
            state = reference.model.model(**inputs, mm_token_type_ids=kinds).last_hidden_state[
                0, -1
            ]
        head = TrainedScorer.open(str(run), CommonSettings()).params["head"]["score.kernel"]
        assert found[0] == pytest.approx((state.numpy() @ np.asarray(head)).item(), abs=1e-4)


@pytest.mark.slow
def test_a_judge_on_the_mesh_sees_the_image_and_a_later_stage_does_too(qwen, tmp_path):
    config = on_rows(recipes.sft(), qwen, "stage:judged/data/*.jsonl")
    config.stages.judged = job = recipes.like(rl(qwen, tmp_path), recipes.labelling(), "prompts")
    job.data = use(data.load, path=kit.write_rows(tmp_path, completion="ab"))
    labels = use(judges.parsers.Labels, labels=("n", "y"))
    judge = judges.pointwise(
        str(qwen), template="{prompt}={reply}", parser=labels, direct=True, soft=True
    )
    job.rewards = weighted(use("rlx.rewards.judged:pointwise", judge=judge))
    rlx.train(config, tmp_path / "run")
    (written,) = (tmp_path / "run").glob("stages/*/data/*.jsonl")
    row, reference = json.loads(written.read_text().splitlines()[1]), kit.Reference(qwen)
    inputs = reference.inputs(kit.user(None, "what=ab"), [tmp_path / "1.png"])
    no, yes = (
        reference.logprobs(inputs, [reference.tokenizer.vocab[x]]).exp().item() for x in "ny"
    )
    assert row["scores"] == pytest.approx([yes / (no + yes)], abs=1e-5)


@pytest.mark.parametrize("job", ["rl", "sft", "reward_model"])
def test_a_placeholder_without_an_image_is_refused(qwen, tmp_path, job):
    row = {"prompt": "<image>what", "image_path": "0.png", "chosen": "a", "rejected": "b"}
    (file := tmp_path / "rows.jsonl").write_text(4 * (json.dumps(row | {"completion": "a"}) + "\n"))
    config = toys.rl_config(f"{qwen},{file}") if job == "rl" else getattr(recipes, job)()
    with pytest.raises(InputError, match=r"line 1: The prompt has a placeholder.*image_path"):
        rlx.train(on_rows(config, qwen, str(file)), tmp_path / "out")


def test_an_endpoint_is_sent_the_image(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    file, asked = kit.write_rows(tmp_path, completion="ab"), []
    with serving(lambda body: (asked.append(body), completion("Verdict: 5"))[1]) as server:
        assert [row["reward"] for row in score(f"pointwise:{server.model}", file)] == [1] * 4
    sent = {images.picture(body["messages"][0]["content"][1]["image_url"]["url"]) for body in asked}
    assert sent == {images.picture(tmp_path / f"{n}.png") for n in range(4)}


@pytest.mark.slow
def test_a_plan_counts_the_tower(qwen, toy_model, tmp_path):
    def plan_of(model):
        _, settings = parse_settings(rl(model, tmp_path))
        arch, mesh = architecture_of(str(model)), make_mesh(settings.mesh)
        blueprint = policy.make_blueprint(arch, settings.model, settings.compute, mesh)
        return phases(settings, blueprint)

    found = {phase.name: phase for phase in plan_of(qwen)}
    assert found["encode images"].working > 0 and found["gradients"].working > 0
    # A CPU copies parts of any cache. Images must add no copy.
    text = next(phase for phase in plan_of(toy_model) if phase.name == "sample")
    assert found["sample"].each_token.cache_copies == text.each_token.cache_copies


@pytest.mark.slow
def test_it_needs_no_pytorch(qwen, smol, tmp_path):
    (file,) = kit.noise(tmp_path, (24, 16))
    code = f"""
import sys
sys.modules["torch"] = None  # As transformers finds it, when it is not installed.
import transformers
transformers.utils.is_torch_available()
del sys.modules["torch"]
from rlx.data.images import picture
from tests.vision import kit
for folder in {[str(qwen), str(smol)]}:
    chat = kit.opened(folder).chat
    print(len(chat.encode(str(picture({file!r})))), chat.imager.patches(picture({file!r})).shape)
assert "torch" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines() == ["14 (1, 24, 96)", "40 (5, 16, 48)"]
    for folder, line in zip((qwen, smol), done.stdout.splitlines(), strict=True):
        chat, shown = kit.opened(folder).chat, images.picture(file)
        assert line == f"{len(chat.encode(str(shown)))} {chat.imager.patches(shown).shape}"


@pytest.mark.slow
def test_the_tiny_model_learns_from_pixels_and_fails_without_them(tmp_path):
    config = recipes.load("tiny_vlm")
    summary = rlx.train(config, tmp_path / "run")
    assert summary["initial"]["accuracy"] < 0.35 and summary["final"]["accuracy"] > 0.8
    config.model.name, config.stages, config.steps = str(tmp_path / "run"), {}, 0
    config.evaluation.data = recipes.piped(config.evaluation.data, data.steps.shuffle_images)
    assert rlx.train(config, tmp_path / "shuffled")["final"]["accuracy"] < 0.35


def test_the_log_has_the_image_with_its_boxes(tmp_path):
    from rlx.rewards.thumbnails import shown

    (file,) = kit.noise(tmp_path, (1000, 500))
    row = attach({"prompt": "q", "image": file, "box": [0, 0, 500, 125]}) | {
        "image_frame": [10, 10]
    }
    found = shown(rewards.Sample(row, "[1,2,3,4]", True, 9), is_first=True)
    assert found["boxes"] == [[0.1, 0.2, 0.3, 0.4]] and found["true_boxes"] == [[0, 0, 0.5, 0.25]]
    assert images.picture(found["images"][0]).size == (384, 192)
