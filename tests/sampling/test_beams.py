import numpy as np
import pytest

from rlx import InputError
from rlx.config import Component
from rlx.data.chat import open_chat
from rlx.data.forced import Forced, force
from rlx.models.policy import ComputeSettings
from rlx.models.reading import Reader
from rlx.sampling import SamplingSettings, constrained_beams
from tests import toys

TITLES = ["x", "xy", "xz", "xyz", "q", "qq", "r7", "12"]
PROMPTS = [[2, 5, 9], [2, 30]]


def catalogue(titles):
    return Component(lambda: [{"answer": title} for title in titles])


@pytest.fixture(scope="module")
def chat(toy_model):
    return open_chat(toy_model, [])


@pytest.fixture(scope="module")
def policy(toy_model):
    blueprint, variables = toys.load(toy_model)
    return Reader(blueprint, ComputeSettings(pad_rows=True, row_tokens=64), variables)


@pytest.mark.parametrize("size", [2, 8])
def test_it_finds_what_a_plain_search_in_pytorch_finds(toy_model, chat, policy, size):
    decode = constrained_beams(chat, SamplingSettings(max_tokens=5), catalogue(TITLES * 2))
    rollouts, model = decode(policy, PROMPTS, size), toys.torch_model(toy_model)
    spelt = [tuple(chat.encode_part(title, ended=True)) for title in TITLES]
    for b, prompt in enumerate(PROMPTS):

        def score(tokens, prompt=prompt):
            return toys.torch_logprobs(model, force([prompt], [[Forced((), tokens)]])).sum().item()

        beams = [()]
        for depth in range(1, 5):
            longer = {title[:depth] for title in spelt if title[: depth - 1] in beams}
            beams = sorted(longer, key=score, reverse=True)[:size]
        assert list(map(tuple, rollouts.unpadded(rollouts.tokens)[b])) == beams
    expected = toys.torch_logprobs(model, rollouts).detach()
    np.testing.assert_allclose(rollouts.logprobs, expected, atol=1e-4)
    assert rollouts.finished.all() and (rollouts.entropy[rollouts.mask] > 0).all()


@pytest.mark.parametrize(
    ("titles", "sampling", "message"),
    [
        (["x", "y"], {}, "2 titles, for groups of 8"),
        (["xyzxyz"], {"max_tokens": 4}, "'xyzxyz' needs config.sampling.max_tokens of 7"),
        (["x", None], {}, "needs a title in 'answer'"),
        ([], {}, "no rows"),
        (TITLES, {"top_k": 3}, "takes no"),
    ],
)
def test_what_cannot_be_searched_is_refused(chat, policy, titles, sampling, message):
    with pytest.raises(InputError, match=message):
        constrained_beams(chat, SamplingSettings(**sampling), catalogue(titles))(policy, PROMPTS, 8)
