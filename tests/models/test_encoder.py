import json
import shutil

import jax
import numpy as np
import pytest

from rlx.errors import InputError
from rlx.models import encoder as module
from rlx.models.encoder import MINILM, open_encoder
from rlx.models.huggingface import find_folder

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "cat", "dog", "sat", "##s"]
MODULES = [
    {"path": "", "type": "sentence_transformers.models.Transformer"},
    {"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
]


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    import torch
    import transformers

    folder = tmp_path_factory.mktemp("encoder")
    sizes = {"hidden_size": 8, "intermediate_size": 12, "max_position_embeddings": 24}
    config = transformers.BertConfig(
        vocab_size=len(WORDS), num_hidden_layers=2, num_attention_heads=2, **sizes
    )
    torch.manual_seed(0)
    model = transformers.BertModel(config)
    for parameter in model.parameters():  # A fresh model's biases are all 0, and its scales 1.
        torch.nn.init.normal_(parameter, std=0.5)
    model.save_pretrained(folder)
    transformers.BertTokenizer({word: i for i, word in enumerate(WORDS)}).save_pretrained(folder)
    (folder / "modules.json").write_text(json.dumps(MODULES))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text('{"pooling_mode": "mean"}')
    return folder


@pytest.fixture
def copy(toy, tmp_path):
    return shutil.copytree(toy, tmp_path / "copy")


def edit(file, **keys):
    file.write_text(json.dumps((json.loads(file.read_text()) if file.exists() else {}) | keys))


def assert_like_transformers(name, texts, limit):
    """The reference sees one text at a time, and so no padding."""
    import torch
    import transformers

    encoder = open_encoder(name)
    sentences, tokens = encoder.sentences(texts), encoder.tokens(texts)
    folder = find_folder(name)
    model = transformers.BertModel.from_pretrained(folder)
    tokenizer = transformers.BertTokenizer.from_pretrained(folder)
    for text, sentence, words in zip(texts, sentences, tokens, strict=True):
        with torch.no_grad():
            inputs = tokenizer(text, truncation=True, max_length=limit, return_tensors="pt")
            states = model(**inputs).last_hidden_state[0]
        unit = torch.nn.functional.normalize
        np.testing.assert_allclose(sentence, unit(states.mean(0), dim=0), atol=1e-5)
        np.testing.assert_allclose(words, unit(states[1:-1], dim=1), atol=1e-5)


def test_a_random_bert_matches_transformers(toy):
    assert_like_transformers(str(toy), ["A cat sat", "", "dogs ?", "cat " * 17, "a dog " * 40], 24)


@pytest.mark.slow
def test_minilm_matches_transformers():
    try:
        open_encoder(MINILM).fingerprint()
    except InputError as error:
        if "did not serve it" not in str(error):
            raise
        pytest.skip(str(error))
    long = " ".join(f"Row {n} is full." for n in range(80))
    assert_like_transformers(MINILM, ["The left lung is clear.", " Café in 東京! ", "", long], 256)


def test_other_texts_in_the_call_change_nothing(toy):
    others = [" ".join(["dog"] * n) for n in range(40)] + [f"cat {n}" for n in range(20)]
    alone = open_encoder(str(toy)).sentences(["a cat"])
    among = open_encoder(str(toy)).sentences([*others, "a cat"])
    np.testing.assert_allclose(among[-1:], alone, atol=1e-6)


def test_texts_are_computed_once_in_few_shapes_on_one_device(toy, monkeypatch):
    calls, real = [], module._hidden_states

    def spy(config, variables, ids, mask):
        calls.append(mask)
        states = real(config, variables, ids, mask)
        assert states.devices() == {jax.local_devices()[0]}
        return states

    monkeypatch.setattr(module, "_hidden_states", spy)
    encoder, texts = open_encoder(str(toy)), ["cat " * n for n in range(30)]
    encoder.sentences(texts * 2)
    encoder.tokens(texts)
    assert sum(mask.any(axis=1).sum() for mask in calls) == 30
    assert {mask.shape for mask in calls} == {(16, 16), (10, 24)}


def test_the_cache_is_bounded(toy, monkeypatch):
    monkeypatch.setattr(module, "CACHE_BYTES", 200)
    encoder, texts = open_encoder(str(toy)), ["a", "cat", "dog", "sat", "a cat"]
    first = encoder.sentences(texts)
    assert list(encoder._recent) == ["sat", "a cat"]
    np.testing.assert_allclose(encoder.sentences(texts), first, atol=1e-6)


def test_no_texts_and_broken_unicode(toy):
    encoder = open_encoder(str(toy))
    assert encoder.sentences([]).shape == (0, 8)
    assert encoder.tokens(["cat \ud800"])[0].shape == (2, 8)


def test_the_fingerprint_follows_weights_and_limit_but_not_the_place(toy, copy):
    original = open_encoder(str(toy)).fingerprint()
    assert open_encoder(str(copy)).fingerprint() == original
    edit(copy / "sentence_bert_config.json", max_seq_length=5)
    shorter = open_encoder(str(copy)).fingerprint()
    assert len(open_encoder(str(copy)).tokens(["cat " * 9])[0]) == 3
    weights = copy / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + b"\0\0\0\0")
    assert len({original, shorter, open_encoder(str(copy)).fingerprint()}) == 3


@pytest.mark.parametrize(
    ("file", "keys", "message"),
    [
        ("config.json", {"model_type": "mpnet"}, "architecture 'mpnet'"),
        ("config.json", {"hidden_act": "relu"}, "hidden_act='relu'"),
        ("config.json", {"position_embedding_type": "relative_key"}, "relative_key"),
        ("1_Pooling/config.json", {"pooling_mode": "max"}, "pools by 'max'"),
        ("1_Pooling/config.json", {"pooling_mode": None, "pooling_mode_cls_token": True}, "cls"),
        ("tokenizer.json", {"model": 3}, "damaged"),
        (
            "config_sentence_transformers.json",
            {"prompts": {"query": "query: "}, "default_prompt_name": "query"},
            "prompt before each text",
        ),
    ],
)
def test_what_cannot_be_reproduced_is_refused(copy, file, keys, message):
    edit(copy / file, **keys)
    with pytest.raises(InputError, match=message):
        open_encoder(str(copy))


def test_a_further_module_is_refused(copy):
    dense = {"path": "2_Dense", "type": "sentence_transformers.models.Dense"}
    (copy / "modules.json").write_text(json.dumps([*MODULES, dense]))
    with pytest.raises(InputError, match="Transformer, Pooling, Dense"):
        open_encoder(str(copy))


def test_weights_are_read_on_first_use(copy):
    edit(copy / "config.json", intermediate_size=16)
    encoder = open_encoder(str(copy))
    with pytest.raises(InputError, match=r"is \(12,\), but config.json says \(16,\)"):
        encoder.sentences(["a"])
    (copy / "model.safetensors").unlink()
    with pytest.raises(InputError, match="must be safetensors"):
        open_encoder(str(copy)).fingerprint()
