"""A judge behind a stand-in server, which fails in every way that a real one may."""

import collections
import itertools
import json
import math
import threading
import time

import numpy as np
import pytest

import rlx
from rlx import InputError, cli, evaluate_reward, judges, score, use, weighted
from rlx.judges.endpoint import Endpoint, EndpointSettings
from rlx.rewards import judged
from tests import pairs, toys
from tests.judges.kit import built, completion, inside, judging, serving

GOOD = completion("Fine. Verdict: 4")
SOON = {"Retry-After-Ms": "1"}
KEY = "sk-test-0123456789"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


def rate(model, replies=("a",), judge=(), **settings):
    endpoint, batch = Endpoint(model, EndpointSettings(**settings)), judging(list(replies))
    batch.backend = lambda _: endpoint
    try:
        return judged.pointwise(batch, built(judges.pointwise(model, **dict(judge))))[0], batch
    finally:
        endpoint.close()


def first(*faults):
    left = list(faults)
    return lambda _: left.pop(0) if left else GOOD


def test_an_answer_is_counted_and_then_comes_from_the_cache(tmp_path):
    with serving(first()) as server:
        (found, one), (again, two) = rate(server.model), rate(server.model)
        assert (
            found == again == 0.75 and len(server.bodies) == 1 and server.keys == {f"Bearer {KEY}"}
        )
        assert (one.counts["judge/read_tokens"], one.counts["judge/written_tokens"]) == (7, 3)
        assert (two.counts["judge/read_tokens"], two.counts["judge/cached"]) == (0, 1)
        (file,) = tmp_path.rglob("*.json")
        file.write_text('{"text": "Verd')
        assert rate(server.model)[0] == 0.75 and len(server.bodies) == 2


def test_samples_stay_distinct_in_the_cache():
    labels, judge = itertools.cycle("15"), {"samples": 2, "temperature": 1.0}
    with serving(lambda _: completion(f"Verdict: {next(labels)}")) as server:
        assert rate(server.model, judge=judge)[0] == rate(server.model, judge=judge)[0] == 0.5
        assert len(server.bodies) == 2


def test_429_and_500_are_retried_after_the_time_that_the_server_asks_for(monkeypatch):
    waits = []
    with serving(first((429, {"Retry-After": "37"}, "{}"), (500, SOON, "{}"))) as server:
        monkeypatch.setattr(time, "sleep", waits.append)
        assert rate(server.model)[0] == 0.75
    assert waits == [37, 0.001]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ((429, SOON, "{}"), "429"),
        ((500, SOON, "{}"), "500"),
        ((400, {}, '{"error": "too long"}'), "too long"),
        ((200, {}, "<html>"), "no chat completion"),
        ({"choices": []}, "no chat completion"),
        (completion(""), "empty"),
        (completion(None), "empty"),
        (completion("Well, it", None), "lacks"),
        (completion("Verdict: 4", "length"), "cut off"),
    ],
)
def test_a_fault_is_unscored_and_never_cached(fault, cause):
    with serving(lambda _: fault) as server:
        found, batch = rate(server.model, retries=1)
        assert np.isnan(found).all() and cause in batch.failures[0, 0]
        server.answer = first()
        assert rate(server.model)[0] == 0.75


def test_a_silent_server_times_out():
    released = threading.Event()
    with serving(lambda _: released.wait(30) and GOOD) as server:
        found, batch = rate(server.model, timeout=0.05, retries=0)
        released.set()
    assert np.isnan(found).all() and "timed out" in batch.failures[0, 0]


def test_a_restart_is_waited_for(monkeypatch):
    with serving(first()) as old:
        pass
    new, servers = serving(first(), old.server_port), []
    monkeypatch.setattr(time, "sleep", lambda _: servers or servers.append(new.__enter__()))
    assert rate(old.model)[0] == 0.75 and len(servers[0].bodies) == 1
    new.__exit__(None, None, None)


def test_no_more_requests_are_under_way_than_allowed():
    three, lock, seen = threading.Barrier(3, timeout=30), threading.Lock(), collections.Counter()

    def answer(_):
        with lock:
            seen["now"] += 1
            seen["most"] = max(seen["most"], seen["now"])
        three.wait()
        with lock:
            seen["now"] -= 1
        return GOOD

    with serving(answer) as server:
        assert (rate(server.model, "abcdefghi", concurrency=3)[0] == 0.75).all()
    assert seen["most"] == 3


def test_log_probs_make_a_soft_value_and_their_lack_a_failure():
    rivals = [
        {"token": x, "logprob": math.log(p)} for x, p in ((" 5", 0.6), ("1", 0.2), ("x", 0.2))
    ]
    tokens = [{"token": "Verdict:", "logprob": 0}, rivals[0] | {"top_logprobs": rivals}]
    with serving(first(completion("Verdict: 5", tokens=tokens))) as server:
        assert rate(server.model, judge={"soft": True})[0] == pytest.approx([0.75])
        assert "no log-probs" in rate(server.model, "b", {"soft": True})[1].failures[0, 0]


def test_a_refused_key_stops_at_once_and_is_not_repeated():
    with serving(lambda _: (401, {}, f'{{"error": "bad key {KEY}"}}')) as server:
        with pytest.raises(InputError, match=r"refuses to serve judge.*\[key\]"):
            rate(server.model)
        with pytest.raises(InputError, match="NO_SUCH_KEY holds no key"):
            rate(server.model, judge={"key_variable": "NO_SUCH_KEY"})
    for url in (f"http://me:{KEY}@127.0.0.1/v1", f"http://127.0.0.1/v1?key={KEY}"):
        with pytest.raises(InputError, match="no password and no query") as refused:
            Endpoint(f"judge@{url}", EndpointSettings())
        assert KEY not in str(refused.value)


def test_a_run_outlives_faults_and_stores_no_key(toy_config, tmp_path, caplog):
    faults = [(500, SOON, f'"{KEY}"'), completion(""), completion("Verdict: 1", "length")]
    calls = itertools.count()

    def answer(body):
        (reply,), n = inside("reply", body["messages"][0]["content"]), next(calls)
        return faults[n // 4 % 3] if n % 4 == 0 else completion(f"Verdict: {1 + len(reply) % 5}")

    with serving(answer) as server:
        toy_config.rewards = weighted(
            judge=use(judged.pointwise, judge=judges.pointwise(server.model))
        )
        toy_config.grading.endpoints.retries, toy_config.evaluation.data = 0, None
        summary = rlx.train(toy_config, run := tmp_path / "run")
    counts = summary["counts"]
    assert summary["steps"] == 3 and counts["unscored"] == counts["judge/failures"] > 2
    assert counts["judge/written_tokens"] > 0 and toys.metrics(run)[0]["grad_norm"] > 0
    stored = b"".join(file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    assert KEY.encode() not in stored and KEY not in caplog.text


def test_always_picking_the_first_gives_no_gradient(toy_config, tmp_path):
    with serving(lambda _: completion("Verdict: A")) as server:
        toy_config.rewards = weighted(
            judge=use(judged.win_rate, judge=judges.pairwise(server.model))
        )
        toy_config.steps, toy_config.evaluation.data = 1, None
        rlx.train(toy_config, tmp_path / "run")
    (step,) = toys.metrics(tmp_path / "run")
    assert (step["reward"], step["grad_norm"]) == (0.5, 0) and server.bodies


def likes_a(body):
    question = body["messages"][0]["content"]
    if sides := inside("reply_a", question):
        return completion(f"Verdict: {'A' if sides[0].startswith('a') else 'B'}")
    return completion(f"Verdict: {5 if inside('reply', question)[0].startswith('a') else 1}")


def test_eval_audit_and_score_take_a_judge(tmp_path, capsys):
    file = pairs.write(tmp_path / "pairs.jsonl", pairs.PAIRS)
    single = pairs.write(tmp_path / "one.jsonl", [{"prompt": "Q", "completion": x} for x in "ab"])
    with serving(likes_a) as server:
        found = evaluate_reward(f"pairwise:{server.model}", file)
        assert (found["score"], found["consistency"]) == (1, 1)
        assert [row["reward"] for row in score(f"pointwise:{server.model}", single, workers=0)] == [
            1,
            0,
        ]
        assert cli.main(["audit", f"pairwise:{server.model}", file, "--json"]) == 0
        assert "content_free" in json.dumps(json.loads(capsys.readouterr().out))
        server.answer = lambda _: completion("Verdict: 5")
        options = ["--strict", "--config.grading.endpoints.cache=null"]
        assert cli.main(["audit", f"pointwise:{server.model}", file, *options]) == 1
        assert "FINDING" in capsys.readouterr().out


def test_score_gives_each_row_its_own_cause(tmp_path):
    file = pairs.write(tmp_path / "one.jsonl", [{"prompt": "Q", "completion": x} for x in "ab"])

    def answer(body):
        return completion("" if inside("reply", body["messages"][0]["content"]) == ["a"] else "No.")

    with serving(answer) as server:
        one, two = score(f"pointwise:{server.model}", file, workers=0)
    assert "empty" in one["reason"] and "lacks" in two["reason"]
    with pytest.raises(InputError, match="KIND:MODEL@URL"):
        score(f"pairwis:{server.model}", file)
