"""Continuations and trees, beside transformers reading each whole reply alone."""

import types

import jax
import numpy as np
import pytest

from rlx.config import Component
from rlx.data.chat import open_chat
from rlx.data.packing import pack
from rlx.data.replies import ReplySettings, at_entropy
from rlx.models.policy import ComputeSettings
from rlx.models.reading import Reader
from rlx.sampling import Draft, Sampler, SamplingSettings, Writer
from rlx.sampling.trees import TreeSettings, grow
from rlx.types import End
from tests import toys

KEY, PROMPTS = jax.random.key(0), [[2, 5, 6], [2, 7, 8, 9, 10]]


@pytest.fixture(scope="module")
def make_writer(toy_model):
    blueprint, variables = toys.load(toy_model)
    chat = open_chat(toy_model, [toys.EOS, toys.END_OF_TURN])

    def make(step_end="a", **sampling):
        settings = SamplingSettings(max_tokens=12, **sampling)
        sampler = Sampler(blueprint, chat, settings, ComputeSettings())
        return Writer(sampler, variables, PROMPTS, ReplySettings(step_end))

    return make


@pytest.mark.slow
def test_a_reply_in_pieces_has_the_models_probabilities_and_one_limit(make_writer, toy_model):
    writer = make_writer()
    starts = [d for group in writer.extend(writer.roots, KEY, 2, tokens=5) for d in group]
    assert max(len(d.tokens) for d in starts) == 5 and any(d.end is None for d in starts)
    groups = writer.extend(starts, jax.random.key(1), 2)
    for start, group in zip(starts, groups, strict=True):
        assert all(d.tokens[:5] == start.tokens and d.end is not None for d in group)
        assert all(d.is_cut_off == (d.tokens[-1] > toys.END_OF_TURN) for d in group)
    rollouts = writer.rollouts(groups)
    assert rollouts.lengths.max() == 12
    expected = toys.torch_logprobs(toys.torch_model(toy_model), rollouts).detach()
    np.testing.assert_allclose(rollouts.logprobs, expected, atol=1e-4)
    assert writer.spent.sum() == rollouts.lengths.sum() - sum(len(d.tokens) for d in starts)


@pytest.mark.slow
def test_a_stop_string_may_begin_in_the_prefix(make_writer):
    writer = make_writer(stop=tuple(f"z{letter}" for letter in "abcdefghijklm"))
    start = Draft(0, tuple(writer.sampler.chat.encode_part("z")), (0.0,), (0.0,))
    (group,) = writer.extend([start], KEY, 16)
    early = [d for d in group if writer.text(d)[1:2] in [*"abcdefghijklm"]]
    assert early and all(len(d.tokens) == 2 and d.end is End.STOP_STRING for d in early)


@pytest.mark.slow
@pytest.mark.parametrize("step_end", ["d", "[d]"], ids=["on the device", "on the host"])
def test_a_step_pauses_at_its_end(step_end, make_writer):
    writer = make_writer(step_end)
    drafts = [d for group in writer.step(writer.roots, KEY, 16) for d in group]
    paused = [writer.text(d) for d in drafts if d.end is None]
    assert paused and all(text.index("d") == len(text) - 1 for text in paused)
    assert (writer.spent.sum() > sum(len(d.tokens) for d in drafts)) == (step_end == "[d]")


class Paragraphs(Writer):
    """Writes "S", "a", a newline and perhaps a blank line, and then ends with the chance 0.5."""

    def __init__(self, reply):
        chat = types.SimpleNamespace(pieces=list)
        super().__init__(
            types.SimpleNamespace(chat=chat, settings=SamplingSettings()), {}, [[]], reply
        )
        self.rng = np.random.default_rng(0)

    def extend(self, drafts, key, count=1, tokens=None, stop=()):
        return [[self._longer(draft, stop) for _ in range(count)] for draft in drafts]

    def _longer(self, draft, stop):
        text = "".join(draft.tokens)
        while not text.endswith("$"):
            choices = (
                "S$"
                if text.endswith("\n\n")
                else {"S": "a", "a": "\n", "\n": "\n"}.get(text[-1:], "S")
            )
            text += choices[self.rng.integers(len(choices))]
            if text.endswith(stop):
                break
        entropy = tuple(float(text[:n].endswith("\n\n")) for n in range(len(text)))
        return Draft(0, tuple(text), (), entropy, End.EOS if text.endswith("$") else None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reply", "second_pause"),
    [
        (ReplySettings(), "Sa\n\nSa\n"),
        (ReplySettings("\n+"), "Sa\n\nSa\n"),
        (ReplySettings("(?=Sa)"), "Sa\n\nSa\n\nSa"),
        (ReplySettings(splitter=Component(at_entropy, {"threshold": 0.5})), "Sa\n\nSa\n\n"),
    ],
    ids=["plain", "pattern", "heading", "entropy"],
)
def test_going_step_by_step_keeps_the_distribution_and_skips_blank_lines(reply, second_pause):
    writer, pauses = Paragraphs(reply), []
    drafts = writer.roots * 1000
    while any(draft.end is None for draft in drafts):
        drafts = [draft for (draft,) in writer.step(drafts, KEY)]
        pauses.append({"".join(draft.tokens) for draft in drafts if draft.end is None})
    assert pauses[1] == {second_pause}
    shares = np.bincount([draft.tokens.count("S") for draft in drafts])[1:3] / 1000
    np.testing.assert_allclose(shares, [0.5, 0.25], atol=0.05)


@pytest.mark.parametrize("row_tokens", [256, 32], ids=["whole", "split"])
def test_each_node_is_drawn_packed_and_counted_once(row_tokens, make_writer, toy_model):
    writer = make_writer()
    rollouts = grow(writer, TreeSettings((2, 2, 2), tokens=4), KEY)
    leaves = rollouts.unpadded(rollouts.tokens)
    for b, g in np.ndindex(2, 8):
        depth = {0: 0, 4: 0, 2: 4, 6: 4}.get(g, 8)
        assert rollouts.inherited[b, g] == min(depth, len(leaves[b][g]))
        assert leaves[b][g][:depth] == leaves[b][g - 1][:depth]
    assert len({tuple(leaf) for leaf in leaves[0]}) > 4
    assert rollouts.drawn.sum() == writer.spent.sum() < 0.7 * rollouts.mask.sum()

    once = rollouts.replace(mask=rollouts.drawn)
    filled = sum(int(rows.filled.sum()) for rows in pack(once, 1, row_tokens))
    assert (filled == writer.spent.sum() + 8) == (row_tokens == 256)
    expected = toys.torch_logprobs(toys.torch_model(toy_model), rollouts).detach().numpy()
    blueprint, variables = toys.load(toy_model)
    reader = Reader(blueprint, ComputeSettings(row_tokens=row_tokens), variables)
    some = once.replace(mask=once.mask & (np.arange(8) % 3 > 0)[:, None])
    for given in (once, some, rollouts):
        np.testing.assert_allclose(reader.read(given), expected * given.mask, atol=1e-4)
