import dataclasses
import json
import shutil

import jax
import numpy as np
import pytest
import torch
from PIL import Image

from rlx import InputError, chain, envs, losses, use
from rlx.config import Component, parse
from rlx.data.forced import Forced, force
from rlx.data.image_rows import attach
from rlx.envs import image_tools
from rlx.envs.player import EpisodeSettings, Player
from rlx.jobs.learner import Learner
from rlx.models import flops
from rlx.models.export import named_tensors
from rlx.models.huggingface import architecture_of
from rlx.models.names import canonical
from rlx.models.policy import ComputeSettings
from rlx.models.reading import Reader, micro_batches
from rlx.models.scoring import predict
from rlx.models.sight import without_images
from rlx.optimizers import adamw
from rlx.rewards.tools import Call
from rlx.sampling import Sampler, SamplingSettings
from tests.vision import kit

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
REPLIES = ([5, 6, 7, 8], [9, 3])


@pytest.fixture
def cases(tmp_path):
    """Messages with their images' files: of several sizes, two at once, and none."""
    a, b, c, d = kit.noise(tmp_path, (16, 16), (56, 24), (21, 90), (200, 170))
    return [
        (kit.user(None, "what"), [a]),
        (kit.user("is", None, "like", None), [b, c]),
        (kit.user("no image"), []),
        (kit.user(None, "big"), [d]),
    ]


def encoded(model, cases):
    return [model.chat.encode(attach({"prompt": m, "images": f})["prompt"]) for m, f in cases]


def forced(prompts):
    return force(prompts, [[Forced(target=reply) for reply in REPLIES]] * len(prompts))


@pytest.mark.slow
@pytest.mark.parametrize("mesh", [(1, 1, 1), (2, 2, 2)])
def test_tokens_and_log_probs_are_those_of_transformers(vlm, cases, mesh):
    model, reference = kit.opened(vlm, mesh), kit.Reference(vlm)
    prompts = encoded(model, cases)
    ours = Reader(model.blueprint, ComputeSettings(), model.base).read(forced(prompts))
    for b, case in enumerate(cases):
        inputs, image = reference.inputs(*case), reference.model.config.image_token_id
        assert [image if t < 0 else t for t in prompts[b]] == inputs["input_ids"][0].tolist()
        for g, reply in enumerate(REPLIES):
            wanted = reference.logprobs(inputs, reply).detach()
            np.testing.assert_allclose(ours[b, g, : len(reply)], wanted, atol=2e-5)


def test_an_image_with_more_patches_than_one_block_of_attention(qwen, tmp_path):
    shutil.copytree(qwen, folder := tmp_path / "model")
    stored = json.loads((file := folder / "preprocessor_config.json").read_text())
    file.write_text(json.dumps(stored | {"max_pixels": 10**5}))
    cases = [(kit.user(None, "a"), kit.noise(tmp_path, (152, 136)))]
    model, reference = kit.opened(folder), kit.Reference(folder)
    (prompt,) = encoded(model, cases)
    assert sum(token < 0 for token in prompt) * 4 > 1024
    ours = Reader(model.blueprint, ComputeSettings(), model.base).read(forced([prompt]))
    wanted = reference.logprobs(reference.inputs(*cases[0]), REPLIES[0]).detach()
    np.testing.assert_allclose(ours[0, 0, :4], wanted, atol=2e-5)


@pytest.mark.slow
def test_smolvlm_matches_transformers_on_real_images(public_data, smolvlm):
    assert architecture_of(SMOLVLM) == architecture_of(str(smolvlm))
    file = str(public_data / "nlvr/images/2/dev-1572-0-0.png")
    cases = [(kit.user(None, "Is there a yellow circle?"), [file])]
    model, reference = kit.opened(smolvlm), kit.Reference(smolvlm)
    (prompt,), reply = encoded(model, cases), model.chat.encode_part(" Yes, there is one.", True)
    assert sum(token < 0 for token in prompt) == 5 * 64
    rollouts = force([prompt], [[Forced(target=reply)]])
    ours = Reader(model.blueprint, ComputeSettings(), model.base).read(rollouts)[0, 0, : len(reply)]
    with torch.no_grad():
        wanted = reference.logprobs(reference.inputs(*cases[0]), reply)
    np.testing.assert_allclose(ours, wanted, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("mesh", [(1, 1, 1), (2, 1, 2)])
def test_the_sampler_agrees_with_the_trainer(vlm, cases, mesh):
    model, compute = kit.opened(vlm, mesh), ComputeSettings(slots=4)
    sampler = Sampler(model.blueprint, model.chat, SamplingSettings(3, 6), compute)
    rollouts = sampler(model.base, encoded(model, cases), jax.random.key(0))
    again = Reader(model.blueprint, compute, model.base).read(rollouts)
    np.testing.assert_allclose(rollouts.logprobs, again, atol=2e-5)


@pytest.mark.slow
def test_gradients_are_those_of_transformers(vlm, cases):
    model, reference = kit.opened(vlm), kit.Reference(vlm)
    loss = {"ce": Component(losses.cross_entropy, weight=1.0)}
    learner = Learner(model.blueprint, ComputeSettings(), loss, Component(adamw))
    batch = losses.Batch(forced(encoded(model, cases)), {}, np.int32(1))
    grads = learner.gradients(model.base, {}, batch).grads["params"]
    each = [reference.logprobs(reference.inputs(*case), r) for case in cases for r in REPLIES]
    (-torch.cat(each).mean()).backward()
    wanted = {canonical(name): x.grad for name, x in reference.model.named_parameters()}
    ours = dict(named_tensors(grads, model.blueprint.architecture))
    assert ours.keys() == wanted.keys()
    for name, grad in ours.items():
        np.testing.assert_allclose(grad, wanted[name], atol=2e-5, err_msg=name)


def test_an_image_is_encoded_once_for_all_who_show_it(qwen, cases):
    model = kit.opened(qwen)
    (prompt,) = encoded(model, cases[:1])
    rollouts = force([prompt, [*prompt, 5]], [[Forced(target=[5, 6])] * 8] * 2)
    (rows,) = micro_batches(model.blueprint, ComputeSettings(), rollouts, model.meter)
    assert np.asarray(rows.sight.grids).any(1).sum() == 1


@pytest.mark.slow
def test_a_blind_reading_is_that_of_the_text_without_the_images_tokens(vlm, cases):
    model, compute = kit.opened(vlm), ComputeSettings()
    whole = forced(prompts := encoded(model, cases))
    (rows,) = micro_batches(model.blueprint, compute, whole, model.meter)
    ours = predict(model.blueprint, model.base, without_images(rows), whole.tokens.shape, 1.0, 64)
    text = forced([[token for token in prompt if token >= 0] for prompt in prompts])
    wanted = Reader(model.blueprint, compute, model.base).read(text)
    np.testing.assert_allclose(ours.logprobs, wanted, atol=2e-5)


def zoom(reply):
    return [Call("crop", {"box": [0, 0, 8 + 4 * (len(reply) % 2), 16]})]


@pytest.mark.slow
def test_images_from_tools_are_read_as_transformers_would(vlm, tmp_path):
    model, (file,) = kit.opened(vlm), kit.noise(tmp_path, (32, 24))
    sampling = SamplingSettings(2, 96, stop=tuple("aeiou123456789bcdfg"))
    sampler = Sampler(model.blueprint, model.chat, sampling, ComputeSettings())
    environment = parse(Component, use(envs.ImageTools, tools=chain(image_tools.crop), parse=zoom))
    player = Player(sampler, EpisodeSettings(environment, 3, observation_tokens=8))
    row = attach({"prompt": "what", "image": file})
    rollouts, (episodes,), _ = player(model.base, [player.encode(row)], {0: row}, jax.random.key(1))
    again = Reader(model.blueprint, ComputeSettings(), model.base).read(rollouts)
    np.testing.assert_allclose(rollouts.logprobs, again, atol=2e-5)
    assert not rollouts.mask[rollouts.tokens < 0].any()

    reference, turns = kit.Reference(vlm), episodes[0].turns
    assert len(turns) == 3
    for n, turn in enumerate(turns[:2]):
        attach({"prompt": turn.observation, "images": turn.images})
        image_tools.images.picture(turn.images[0]).open().save(tmp_path / f"seen{n}.png")
    files = [file, tmp_path / "seen0.png", tmp_path / "seen1.png"]
    inputs = reference.inputs(kit.user(None, None, None), files)
    inputs["input_ids"] = reference.inputs(kit.user(None, "what"), files[:1])["input_ids"]
    tokens, mask = episodes[0].tokens, rollouts.mask[0, 0, : rollouts.lengths[0, 0]]
    wanted = reference.logprobs(inputs, tokens).detach().numpy()
    np.testing.assert_allclose(
        rollouts.logprobs[0, 0, : len(tokens)][mask], wanted[mask], atol=2e-5
    )


def test_the_towers_arithmetic_is_that_which_pytorch_counts(smol):
    from torch.utils.flop_counter import FlopCounterMode

    inner = kit.Reference(smol).model.model
    with FlopCounterMode(display=False) as counter:
        inner.connector(inner.vision_model(torch.ones(2, 3, 16, 16)).last_hidden_state)
    assert flops.tower(architecture_of(str(smol)), [16, 16]) == counter.get_total_flops()


def test_the_shape_of_qwen_7b_has_its_published_size():
    from rlx.models import policy
    from rlx.sharding import MeshSettings, make_mesh

    arch = architecture_of("Qwen/Qwen2.5-VL-7B-Instruct")
    mesh = make_mesh(MeshSettings(), jax.devices()[:1])
    blueprint = policy.make_blueprint(arch, policy.ModelSettings(), ComputeSettings(), mesh)
    assert sum(x.size for x in jax.tree.leaves(policy.abstract_base(blueprint))) == 8_292_166_656


def test_a_model_without_eyes_refuses_images_unless_told_to_drop_them(toy_model, tmp_path):
    chat = kit.opened(toy_model).chat
    prompt = attach({"prompt": "what", "image": Image.new("RGB", (8, 8))})["prompt"]
    with pytest.raises(InputError, match=r"no vision tower.*unseen=drop"):
        chat.encode(prompt)
    assert dataclasses.replace(chat, drops_images=True).encode(prompt) == chat.encode("what")
