"""rlx reads configs and picks tokenizers without transformers' `Auto` classes, and as they do."""

import copy
import json
import shutil

import pytest
import transformers

from rlx.data import chat
from rlx.errors import InputError
from rlx.models.architecture import from_huggingface
from rlx.models.defaults import FAMILIES, with_defaults

LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
STORED = [
    {},
    {"hidden_size": 512, "num_attention_heads": 16, "num_hidden_layers": 7},
    {"head_dim": 24, "tie_word_embeddings": True, "rms_norm_eps": 1e-5, "rope_scaling": None},
    {"rope_theta": 500, "rope_local_base_freq": 70.0},
    {"rope_theta": 500.0, "rope_scaling": {"rope_type": "linear", "factor": 2.0}},
    {"rope_scaling": {"type": "linear", "factor": 2.0}},
    {"rope_scaling": LLAMA3},
    {"rope_scaling": LLAMA3 | {"original_max_position_embeddings": 96}},
    {"sliding_window": 9, "sliding_window_pattern": 3, "max_window_layers": 2},
    {"use_sliding_window": True},
    {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 2},
    {"use_sliding_window": True, "sliding_window": None},
    {"final_logit_softcapping": None, "attn_logit_softcapping": None},
]
READ = (
    "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads head_dim "
    "num_key_value_heads max_position_embeddings hidden_act hidden_activation rms_norm_eps "
    "tie_word_embeddings attention_bias mlp_bias sliding_window query_pre_attn_scalar layer_types "
    "final_logit_softcapping attn_logit_softcapping"
)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("stored", STORED)
def test_a_config_is_completed_as_transformers_does(family, stored):
    stored = {"model_type": family, **stored}
    theirs = transformers.AutoConfig.for_model(**copy.deepcopy(stored)).to_dict()
    ours = with_defaults(stored)
    names = theirs.keys() & READ.split()
    assert len(names) > 10
    assert {name: ours[name] for name in names} == {name: theirs[name] for name in names}
    for kind, rope in ours["rope_parameters"].items():
        expected = theirs["rope_parameters"]
        assert rope.items() >= expected.get(kind, expected).items()
    assert with_defaults(theirs)["rope_parameters"] == ours["rope_parameters"]


@pytest.mark.parametrize(
    ("stored", "message"),
    [
        ({"hidden_size": "wide"}, "hidden_size='wide'"),
        ({"num_attention_heads": 0}, "num_attention_heads=0"),
        ({"layer_types": ["full_attention"]}, "1 layer_types for 32 layers"),
        ({"rope_scaling": {"rope_type": "linear"}}, "RoPE.*factor"),
        ({"rope_scaling": {"rope_type": "llama3", "factor": 8.0}}, "RoPE.*low_freq_factor"),
        ({"rope_parameters": {"rope_theta": "high"}}, "RoPE"),
    ],
)
def test_an_invalid_config_is_refused(stored, message):
    with pytest.raises(InputError, match=f"config.json is invalid.*{message}"):
        from_huggingface({"model_type": "qwen2", **stored})


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    "named", [*sorted(set().union(*chat._TAKEN_AS_NAMED.values())), "LlamaTokenizer", None]
)
def test_the_tokenizer_is_the_one_that_transformers_picks(family, named, toy_model, tmp_path):
    shutil.copy(toy_model / "tokenizer.json", tmp_path)
    (tmp_path / "config.json").write_text(json.dumps({"model_type": family}))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": named}))
    ours = chat.open_chat(tmp_path, []).tokenizer
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    assert type(ours) is type(theirs)
    assert ours.backend_tokenizer.to_str() == theirs.backend_tokenizer.to_str()
