import json
import shutil

import jax
import numpy as np
import pytest
import safetensors.numpy
import torch

from rlx.data.chat import Chat, open_chat
from rlx.errors import InputError
from rlx.models import decoder
from rlx.models.attention import TreeAttention
from rlx.models.huggingface import open_pretrained
from rlx.models.policy import ComputeSettings
from rlx.sampling import Sampler, SamplingSettings
from tests import toys

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 96,
}
GEMMA = {"head_dim": 16, "query_pre_attn_scalar": 12, "sliding_window": 7}
FAMILIES = {
    "llama": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "llama3": ("llama", {"rope_parameters": LLAMA3_ROPE | {"rope_theta": 500.0}}),
    "qwen2": (
        "qwen2",
        {"use_sliding_window": True, "sliding_window": 7, "max_window_layers": 1},
    ),
    "qwen3": ("qwen3", {"head_dim": 16, "tie_word_embeddings": True}),
    "gemma2": ("gemma2", GEMMA | {"attn_logit_softcapping": 1.0, "final_logit_softcapping": 3.0}),
    "gemma3": (
        "gemma3_text",
        GEMMA
        | {
            "layer_types": ["sliding_attention", "full_attention"],
            "rope_parameters": {
                "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
                "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e4},
            },
        },
    ),
}
SCALED_ROPE = ("llama3", "gemma3")


def our_logits(blueprint, variables, tokens):
    def run(variables, tokens):
        positions = np.arange(tokens.shape[1])[None]
        attend = TreeAttention(positions, np.full_like(positions, tokens.shape[1]))
        hidden, _ = decoder.forward(blueprint, variables, tokens, attend)
        return decoder.logits(blueprint, variables, hidden)

    return np.asarray(jax.jit(run)(variables, np.int32([tokens])))[0]


@pytest.mark.parametrize(
    "name",
    [n if n in SCALED_ROPE else pytest.param(n, marks=pytest.mark.slow) for n in FAMILIES],
)
@torch.no_grad()
def test_a_family_matches_transformers_on_long_input_and_through_the_cache(name, tmp_path):
    family, settings = FAMILIES[name]
    model = toys.save_model(tmp_path, family, save_options={"max_shard_size": "40KB"}, **settings)
    blueprint, variables = toys.load(tmp_path)
    tokens = np.random.default_rng(0).integers(48, size=530).tolist()
    expected = model(torch.tensor([tokens])).logits[0]
    np.testing.assert_allclose(our_logits(blueprint, variables, tokens), expected, atol=2e-4)

    # The window of 7 first slides over the prompt, and then leaves it behind.
    sampler = Sampler(blueprint, Chat(None, (), False), SamplingSettings(2, 12), ComputeSettings())
    rollouts = sampler(variables, [tokens[:3], tokens[:20]], jax.random.key(0))
    np.testing.assert_allclose(rollouts.logprobs, toys.torch_logprobs(model, rollouts), atol=1e-4)


@torch.no_grad()
def test_smollm_log_probabilities_match_transformers(smollm):
    tokens = open_chat(smollm, []).encode("Natalia sold 48 clips in April. How many is half?")
    ours = jax.nn.log_softmax(our_logits(*toys.load(smollm), tokens))
    theirs = toys.torch_model(smollm)(torch.tensor([tokens])).logits[0].log_softmax(-1)
    np.testing.assert_allclose(ours, theirs, atol=1e-3)


def edited(folder, to, **changes):
    shutil.copytree(folder, to)
    config = json.loads((to / "config.json").read_text()) | changes
    (to / "config.json").write_text(json.dumps({k: v for k, v in config.items() if v is not None}))
    return to


def test_the_older_spelling_of_rope_scaling_is_read(toy_model, tmp_path):
    new = edited(toy_model, tmp_path / "new", rope_parameters=LLAMA3_ROPE | {"rope_theta": 500.0})
    old = edited(
        toy_model, tmp_path / "old", rope_parameters=None, rope_scaling=LLAMA3_ROPE, rope_theta=500
    )
    new, old, plain = (open_pretrained(str(f)).architecture for f in (new, old, toy_model))
    assert new == old != plain


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gpt2"}, "'gpt2' is not supported"),
        ({"hidden_act": "relu"}, "hidden_act='relu'"),
        ({"rope_parameters": {"rope_type": "yarn", "factor": 2.0}}, "rope_type='yarn'"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"quantization_config": {"quant_method": "awq"}}, "quantization_config"),
        ({"num_hidden_layers": 3}, "lacks the tensor model.layers.2"),
        ({"num_hidden_layers": 1}, "holds a tensor that the decoder lacks: model.layers.1"),
        ({"tie_word_embeddings": True}, "holds a tensor that the decoder lacks: lm_head"),
        ({"intermediate_size": 64}, "config.json says"),
    ],
)
def test_what_the_decoder_cannot_do_is_refused_by_name(changes, message, toy_model, tmp_path):
    with pytest.raises(InputError, match=message):
        toys.load(edited(toy_model, tmp_path / "model", **changes))


def test_a_cut_off_download_is_refused(toy_model, tmp_path):
    file = edited(toy_model, tmp_path / "model") / "model.safetensors"
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(InputError, match="damaged"):
        toys.load(file.parent)


def test_weights_are_read_a_shard_at_a_time(toy_model):
    blueprint, _ = toys.load(toy_model, mesh=(1, 4, 2))
    pretrained, read = open_pretrained(str(toy_model)), []
    name = "model.layers.1.mlp.up_proj.weight"
    whole = safetensors.numpy.load_file(toy_model / "model.safetensors")[name]

    class Spy:
        def __getitem__(self, index):
            read.append(whole[index].shape)
            return whole[index]

    pretrained.tensors[name] = Spy()
    loaded = pretrained.load(decoder.abstract_variables(blueprint)["params"])
    assert read == [(48 // 2, 32 // 4)] * 8
    np.testing.assert_array_equal(loaded["layers"]["mlp"]["up_proj"]["weight"][1], whole)
