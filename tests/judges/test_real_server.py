"""Opt-in: a judge behind a real server. docs/architecture.md says how to start one."""

import os

import numpy as np
import pytest

from rlx import judges
from rlx.judges import Case
from rlx.judges.endpoint import Endpoint, EndpointSettings
from rlx.rewards import judged
from tests.judges.kit import built, judging

MODEL = os.environ.get("RLX_TEST_ENDPOINT")
pytestmark = pytest.mark.skipif(not MODEL, reason="RLX_TEST_ENDPOINT names no MODEL@URL")
QUESTION = "Is this true? {reply}\nAnswer Yes or No."


@pytest.fixture
def batch(tmp_path):
    endpoint = Endpoint(MODEL, EndpointSettings(concurrency=2, cache=str(tmp_path)))
    found = judging(["Paris is in France.", "Ice is hot."])
    found.backend = lambda _: endpoint
    yield found
    endpoint.close()


def test_its_text_is_read_counted_and_cached(batch):
    judge = judges.criteria_writer(MODEL, template="What is the capital of France? {note}")
    judge.parser.mark, judge.parser.pattern = "", "(?P<text>Paris)"
    for cached in (0, 1):
        ((found,),) = batch.ask(built(judge), [Case({}, {"note": "Be brief."})])
        assert found.criteria == (("Paris", 1),) and batch.counts["judge/cached"] == cached
    assert batch.counts["judge/read_tokens"] > 10 and batch.counts["judge/written_tokens"] > 0


def test_a_cut_off_answer_is_unscored(batch):
    found = judged.pointwise(batch, built(judges.pointwise(MODEL, max_tokens=2)))
    assert np.isnan(found).all() and "cut off" in batch.failures[0, 0]


def test_a_soft_judge_has_chances_or_says_that_the_server_gives_none(batch):
    judge = judges.by_principle(MODEL, template=QUESTION, direct=True, soft=True)
    found = judged.pointwise(batch, built(judge))
    if batch.failures:
        assert np.isnan(found).all() and "no log-probs" in batch.failures[0, 0]
        pytest.skip("this server gives no log-probs")
    assert ((found > 0) & (found < 1)).all() and found[0, 0] != found[0, 1]
