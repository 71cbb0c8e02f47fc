import shutil

import jax
import numpy as np
import pytest
import scipy.stats
import torch

from rlx.data.chat import open_chat
from rlx.models.huggingface import open_pretrained
from rlx.models.policy import ComputeSettings
from rlx.sampling import Sampler, SamplingSettings, decode
from rlx.sampling.stops import AT_STOP_STRING, stop_table
from rlx.types import End
from tests import toys

PROMPTS = [[2, 5, 6], [2, 9], list(range(3, 40)), [7], [2, 5, 6]]
KEY = jax.random.key(1)


@pytest.fixture(scope="module")
def chat(toy_model):
    return open_chat(toy_model, open_pretrained(str(toy_model)).eos_ids)


@pytest.fixture(scope="module")
def sample(toy_model, chat):
    def run(prompts=PROMPTS, mesh=(1, 1, 1), slots=64, key=KEY, compute=None, **settings):
        compute = ComputeSettings(slots=slots, **compute or {})
        blueprint, variables = toys.load(toy_model, mesh, compute)
        settings = SamplingSettings(**{"group_size": 6, "max_tokens": 20} | settings)
        sampler = Sampler(blueprint, chat, settings, compute)
        return sampler(variables, prompts, key), sampler

    return run


@torch.no_grad()
def test_log_probabilities_are_those_of_transformers_at_that_temperature(sample, toy_model):
    rollouts, _ = sample(temperature=0.7, top_p=0.9)
    expected = toys.torch_logprobs(toys.torch_model(toy_model), rollouts, temperature=0.7)
    np.testing.assert_allclose(rollouts.logprobs, expected, atol=1e-4)


@pytest.mark.slow
@torch.no_grad()
def test_pairs_of_tokens_come_as_often_as_the_model_says(sample, toy_model):
    rollouts, _ = sample([[2, 5, 6]], group_size=8000, max_tokens=2, top_k=None)
    logits = toys.torch_model(toy_model)(torch.tensor([[2, 5, 6, t] for t in range(48)])).logits
    probs = logits.double().softmax(-1).numpy()
    joint = probs[0, -2][:, None] * probs[:, -1]
    for eos in (toys.EOS, toys.END_OF_TURN):
        joint[eos] = np.eye(48)[0] * joint[eos].sum()
    counts = np.zeros((48, 48))
    np.add.at(counts, tuple(rollouts.tokens[0].T), 1)
    common = 8000 * joint >= 5
    observed, wanted = (np.append(x[common], x[~common].sum()) for x in (counts, 8000 * joint))
    assert scipy.stats.chisquare(observed, wanted).pvalue > 1e-3


def test_every_eos_id_ends_a_sample_and_is_part_of_it(sample):
    rollouts, _ = sample()
    last = set()
    for b, g in np.ndindex(rollouts.lengths.shape):
        *body, final = rollouts.tokens[b, g][rollouts.mask[b, g]].tolist()
        assert not {toys.EOS, toys.END_OF_TURN} & set(body)
        assert rollouts.finished[b, g] == (final in (toys.EOS, toys.END_OF_TURN))
        assert rollouts.finished[b, g] or rollouts.lengths[b, g] == 20
        last.add(final)
    assert last > {toys.EOS, toys.END_OF_TURN}


def test_a_sample_ends_with_the_token_that_completes_a_stop_string(sample, chat):
    stop = ("ca", "b", "z9", "2 ")
    (free, _), (rollouts, sampler) = sample(), sample(stop=stop)
    assert (rollouts.ends == End.STOP_STRING).sum() > 5
    for b, g in np.ndindex(free.lengths.shape):
        tokens = free.tokens[b, g, : free.lengths[b, g]].tolist()
        texts = [chat.decode(tokens[:n]) for n in range(1, len(tokens) + 1)]
        hits = [n for n, text in enumerate(texts, 1) if any(s in text for s in stop)]
        assert rollouts.lengths[b, g] == min(hits, default=len(tokens))
        assert (rollouts.ends[b, g] == End.STOP_STRING) == bool(hits)
        assert sampler.texts(rollouts, b)[g].endswith(stop) == bool(hits)


@pytest.mark.parametrize("stop", ["</answer>", "\n\n", "aab", "終わり"])
def test_stop_strings_are_found_across_and_inside_real_tokens(stop, smollm):
    chat = open_chat(smollm, [])
    table = stop_table(chat, [stop], 49152)
    tokens = chat.tokenizer.encode(f"So{stop[:-1]} no. a{stop[:1]}{stop}. And more")
    state, count = 0, 0
    while state >= 0:
        state, count = table[state, tokens[count]], count + 1
    assert state == AT_STOP_STRING
    assert stop in chat.decode(tokens[:count])
    assert stop not in chat.decode(tokens[: count - 1])


def decoding_steps(sampler, rollouts, slots):
    idle = sampler.meter.read(0)["time/idle_slot_share"]
    return round((rollouts.lengths - 1).sum() / (1 - idle) / slots)


def test_decoding_stops_once_every_sample_has_ended(sample, monkeypatch):
    writes, write = [], decode.write_tokens

    def counting_write(*arguments):
        jax.debug.callback(lambda: writes.append(1))
        return write(*arguments)

    monkeypatch.setattr(decode, "write_tokens", counting_write)
    rollouts, sampler = sample([[2, 9]], group_size=2, max_tokens=400)
    jax.effects_barrier()
    assert len(writes) == decoding_steps(sampler, rollouts, 2) == rollouts.lengths.max() - 1 < 300


@pytest.mark.slow
@torch.no_grad()
def test_slots_are_refilled_so_that_steps_follow_the_real_tokens(sample, toy_model):
    """The caches are also large enough here to be read in blocks."""
    rng = np.random.default_rng(0)
    prompts = [rng.integers(3, 48, size=n).tolist() for n in rng.integers(1, 250, size=32)]
    rollouts, sampler = sample(prompts, slots=8, group_size=4, max_tokens=150)
    fed = rollouts.lengths - 1
    in_waves = fed.reshape(-1, 8).max(1).sum()
    assert decoding_steps(sampler, rollouts, 8) < 1.25 * fed.sum() / 8 < in_waves / 1.5
    expected = toys.torch_logprobs(toys.torch_model(toy_model), rollouts)
    np.testing.assert_allclose(rollouts.logprobs, expected, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "how",
    [
        {"slots": 1},
        {"slots": 7, "compute": {"wave_prompts": 3}},
        {"mesh": (2, 2, 2), "slots": 4},
        {"mesh": (1, 2, 4), "slots": 5, "compute": {"attention": "fused"}},
        {"mesh": (1, 8, 1)},
    ],
    ids=str,
)
def test_samples_do_not_depend_on_the_schedule_or_the_mesh(how, sample):
    (expected, _), (rollouts, _) = sample(), sample(**how)
    np.testing.assert_array_equal(rollouts.tokens, expected.tokens)
    np.testing.assert_array_equal(rollouts.ends, expected.ends)
    np.testing.assert_allclose(rollouts.logprobs, expected.logprobs, atol=1e-4)


def test_each_sample_has_randomness_of_its_own(sample):
    first, second = (sample(key=jax.random.key(seed))[0].tokens[[0, 4]] for seed in (1, 2))
    starts = np.concatenate([first, second]).reshape(24, -1)[:, :4]
    assert len(np.unique(starts, axis=0)) >= 22


def test_a_chat_has_one_bos_and_can_be_prefilled(chat, toy_model):
    assert chat.tokenizer.decode(chat.encode("hi")) == "<bos>u:hi<end>a:"
    started = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "so"}]
    assert chat.tokenizer.decode(chat.encode(started)) == "<bos>u:hi<end>a:so"
    assert chat.tokenizer.decode(open_chat(toy_model, [], False).encode("hi")) == "<bos>hi"


def test_the_templates_end_of_turn_ends_a_sample_though_no_config_names_it(toy_model):
    assert open_chat(toy_model, []).eos_ids == (toys.EOS, toys.END_OF_TURN)


def test_the_eos_ids_of_both_configs_count(toy_model, tmp_path):
    folder = shutil.copytree(toy_model, tmp_path / "model")
    (folder / "generation_config.json").write_text('{"eos_token_id": [7, 9]}')
    assert open_pretrained(str(folder)).eos_ids == {toys.EOS, toys.END_OF_TURN, 7, 9}


def test_a_template_gets_its_options_and_a_fixed_date(toy_model):
    chat = open_chat(toy_model, [], template_options={"mood": "glad"})
    chat.tokenizer.chat_template = "{{ mood }} {{ (date_string or strftime_now('%s'))[-4:] }}"
    assert chat.tokenizer.decode(chat.encode("hi")) == "glad 2024"
