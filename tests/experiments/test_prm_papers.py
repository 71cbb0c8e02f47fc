"""The papers on how to train a process reward model, against enumeration and PyTorch."""

import collections
import functools
import itertools
import json
import math

import numpy as np
import pytest
import torch
from rlx.experiments.process import _dialects, _forking, betaprm, edu_prm, multilingual_prm, pqm
from scipy.optimize import minimize
from scipy.special import expit, logit, logsumexp

import rlx
from rlx import InputError, data, recipes, use, weighted
from rlx.config import Component, parse
from rlx.data import comparisons, solutions, stacking
from rlx.data.chat import open_chat
from rlx.data.forced import Forced, force
from rlx.evals.scorers import Judged
from rlx.jobs.base import parse_settings
from rlx.jobs.scorers.trained import TrainedScorer
from rlx.sampling import Draft
from rlx.storage import RunFolder
from rlx.testbed import solved_sums
from rlx.verdicts import Features, Verdict
from tests import pairs, toys

close = functools.partial(np.testing.assert_allclose, atol=1e-4, rtol=1e-4)
PROMPTS = ("nine", "ten", "blue")  # No step of the toy model's replies is white space alone.


def judged(rows, chances, **fields):
    """As if a model had given the rows' steps these chances. They are padded with NaN."""
    chances = np.float32(chances)
    examples = [comparisons.Example(labels=solutions.labels_of(row, False)) for row in rows]
    seen = Features(np.int32(~np.isnan(chances)), np.zeros((*chances.shape, 1), np.float32))
    verdict = Verdict(np.nan_to_num(logit(chances)), features=seen, **fields)
    return Judged(verdict, stacking.stack_labels(examples, chances.shape[1]), rows)


def fed(config, rows, folder):
    """The source of the stage `prm`, with `rows` in place of those that were labelled."""
    source = config.stages.prm.data
    source.source.path = str(pairs.write(folder / "labelled.jsonl", rows))
    return source


def listed(source):
    rows = parse(Component, source.to_dict())()
    return [rows[n] for n in range(len(rows))]


def test_squared_error_is_of_the_chances_of_labelled_steps():
    rows = [{"steps": [*"abc"], "labels": [1, None, 0]}, {"steps": ["a"], "labels": [1]}]
    both = judged(rows, [[0.9, 0.1, 0.3], [0.5, np.nan, np.nan]])
    term = pqm.squared_error(both.verdict, both.labels)
    close(np.asarray(term.values)[np.asarray(term.mask)], [0.01, 0.09, 0.25])


def test_every_arm_of_pqm_learns_from_hard_labels(tmp_path):
    row = {"prompt": "p", "steps": [*"abc"], "successes": [1, 0, 0], "trials": [8, 8, 0]}
    for arm in pqm.get_sweep().arms.values():
        assert listed(fed(arm, [row], tmp_path))[0]["labels"] == [1, 0, None]


@pytest.mark.parametrize("eta", [1.0, 5.0, -2.0])
def test_the_regularized_label_is_the_best_value_on_a_tree(eta, tmp_path):
    """A search over policies finds max E[r] - KL / eta. For a negative eta it is the minimum."""
    paths = [p for depth in range(4) for p in itertools.product((0, 1), repeat=depth)]
    inner, right = paths[:7], {(0, 0, 0), (0, 0, 1), (0, 1, 1), (1, 1, 0)}
    start = dict(zip(inner, [0.25, 0.5, 0.75, 0.5, 0.25, 0.75, 0.5], strict=True))

    def value(path, policy, kl_weight):
        if len(path) == 3:
            return float(path in right)
        each = ((0, 1 - policy[path], 1 - start[path]), (1, policy[path], start[path]))
        return sum(
            p * (value((*path, step), policy, kl_weight) - kl_weight * math.log(p / before))
            for step, p, before in each
        )

    def best(path):
        def cost(logits):
            return -eta * value(path, dict(zip(inner, expit(logits), strict=True)), 1 / eta)

        return -minimize(cost, np.zeros(7), tol=1e-8).fun / eta

    # The chances are quarters, so 64 continuations can fall exactly as expected.
    counts = {"successes": [64 * value(path, start, 0) for path in paths], "trials": [64] * 15}
    source = fed(recipes.load("er_prm"), [{"prompt": "p", "steps": ["s"] * 15} | counts], tmp_path)
    source.steps.relabel.eta = eta
    close(listed(source)[0]["labels"], [best(path) for path in paths])


def test_doubt_is_compared_with_the_error_of_labelled_steps():
    rows = [{"steps": [*"abcd"], "labels": [0.5, 0.3, None, 0.2]}]
    deviations = np.float32([[0.1, 0.2, 9.0, 0.4]])  # The errors are 0, 0.1 and 0.3.
    found = betaprm.doubt_and_error(judged(rows, [[0.5, 0.2, 0.5, 0.5]], variance=deviations**2))
    close([found["doubt_correlation"], found["chance_correlation"]], [1, 28**-0.5])
    flat = betaprm.doubt_and_error(judged(rows, [[0.5] * 4], variance=np.ones((1, 4))))
    assert np.isnan([*flat.values()]).all()
    with pytest.raises(InputError, match=r"heads\.beta"):
        betaprm.doubt_and_error(judged(rows, [[0.5] * 4]))


@pytest.mark.slow
def test_implicit_step_rewards_add_up_to_the_soft_value(toy_model, tmp_path, one_device):
    """q = beta ln E[exp(r / beta)], over all 48 x 48 ways to go on under the reference."""
    config = recipes.load("implicit_prm")
    replies = [{"prompt": "q", "completions": ["d:e:f", "g:h"], "scores": [1, 0]}]
    prm = config.stages.prm
    prm.data = fed(config, replies, tmp_path)
    prm.data.steps.in_steps.step_end = ":"
    prm.model.name, prm.steps, prm.batch_size = str(toy_model), 4, 2
    prm.optimizer.warmup_updates = 0
    rlx.train(prm, RunFolder(tmp_path / "prm"))
    close(toys.metrics(tmp_path / "prm")[0]["loss"], math.log(2))  # All rewards start at 0.

    judge, chat = (
        TrainedScorer.open(str(tmp_path / "prm"), parse_settings(prm)[1]),
        open_chat(toy_model, []),
    )
    right, wrong = judge.steps([{"prompt": "q"}] * 2, [["d:", "e:", "f"], ["g:", "h"]])
    assert right.rewards.sum() > 0.01 and wrong.rewards.sum() < -0.01
    prompt, prefix = chat.encode("q"), chat.encode_part("d:e:")
    endings = np.array([*itertools.product(range(48), repeat=2)])
    # Each first token joins the prompt, so that its 48 endings share one pass.
    starts = [[*prompt, *prefix, token] for token in range(48)]
    lasts = force(starts, [[Forced((), [token]) for token in range(48)]] * 48)
    firsts = force([prompt], [[Forced((), [*prefix, token]) for token in range(48)]])
    first, last = (judge.log_ratios(part, chat).sum(-1) for part in (firsts, lasts))
    with torch.no_grad():
        logs = toys.torch_model(toy_model)(torch.tensor(starts)).logits.log_softmax(-1).numpy()
    reference = logs[0, -2, endings[:, 0]] + logs[:, -1].ravel()
    returns = (first.T + last).ravel()
    assert np.ptp(returns) > 0.01
    close(right.rewards[:2].sum(), 0.05 * logsumexp(reference + returns / 0.05))


def test_translations_share_only_digits_and_keep_their_labels():
    row = {"prompt": "3+2  ", "steps": ["3;", "6;", ".;", "=6"], "labels": [1, 0, 0, 0]}
    assert _dialects.translated(row, "en") == row | {"language": "en"}
    other = {"prompt": "3a2  ", "steps": ["3b", "6b", "db", "c6"], "language": "x1"}
    assert _dialects.translated(row, "x1") == row | other
    versions = [_dialects.translated(row, name) for name in _dialects.SEEN + _dialects.UNSEEN]
    marks = [set(own["prompt"] + "".join(own["steps"])) - set("236 ") for own in versions]
    assert len(set().union(*marks)) == 4 * 11
    held_out, train = _dialects.rivals(), _dialects.solutions(256)
    sizes = collections.Counter(row["prompt"] for row in held_out)
    assert len(sizes) == 48 * 11 and set(sizes.values()) == {4}
    assert {row["digits"] for row in held_out}.isdisjoint(row["digits"] for row in train)
    assert {row["language"] for row in train} == set(_dialects.SEEN)


@pytest.mark.parametrize("languages", [None, ("en",), ("x2", "x5")])
def test_any_mixture_of_languages_has_each_solution_once(languages):
    rows = multilingual_prm.take_turns(_dialects.solutions(14), languages)
    assert sorted((row["digits"], row["labels"]) for row in rows) == sorted(
        (row["digits"], row["labels"]) for row in solved_sums(count=14)
    )
    names = languages or _dialects.SEEN
    shares = collections.Counter(row["language"] for row in rows)
    assert shares == dict.fromkeys(names, 14 // len(names))


def test_a_language_without_rows_is_refused():
    with pytest.raises(InputError, match="language 'eng'"):
        multilingual_prm.take_turns(_dialects.solutions(2), ("eng",))


def test_languages_count_alike_in_best_of_n():
    cases = [  # Language, prompt, the steps' chances, and whether it is correct.
        *(("en", "a", [0.6, 0.6], True), ("en", "a", [0.5, 0.9], False)),
        *(("en", "b", [0.9, 0.9], True), ("en", "b", [0.1, 0.1], False)),
        *(("de", "a", [0.2, 0.8], True), ("de", "a", [0.7, 0.7], False)),
        ("sw", "a", [0.9, 0.9], True),  # It has no rival.
    ]
    rows = [
        {"language": name, "prompt": prompt, "steps": [*"xy"], solutions.OUTCOME: correct}
        for name, prompt, _, correct in cases
    ]
    both = judged(rows, [case[2] for case in cases])
    wanted = {"best_of_n/en": 1, "best_of_n/de": 0, "mean_best_of_n": 0.5}
    assert multilingual_prm.by_language(both) == wanted
    assert multilingual_prm.by_language(both, "last")["mean_best_of_n"] == 0.75


def is_even(completion):
    return float(sum(completion.encode()) % 2 == 0)


def forking_job(model, folder):
    job = recipes.load("edu_prm").stages.unsure
    job.model.name, job.rewards, job.sampling.max_tokens = str(model), weighted(is_even), 4
    job.data = use(data.load, path=toys.write_rows(folder / "rows.jsonl", PROMPTS))
    return job


def plain_tree(model, chat, prompt, forks_at):
    """Every leaf, as its steps of tokens, by recursion and one pass for each token."""

    def leaves(steps):
        tokens = [*itertools.chain(*steps)]
        if len(tokens) == 4 or set(tokens) & {toys.EOS, toys.END_OF_TURN}:
            return [[step for step in steps if step]]
        with torch.no_grad():
            logs = model(torch.tensor([chat.encode(prompt) + tokens])).logits[0, -1].log_softmax(0)
        top = logs.topk(2).indices.tolist()
        if forks_at(chat.decode(tokens), chat.decode(top[:1]), float(-(logs.exp() * logs).sum())):
            return [leaf for token in top for leaf in leaves([*steps, [token]])]
        return leaves([*steps[:-1], [*steps[-1], top[0]]])

    return leaves([[]])


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["entropy", "never", "delimiter"])
def test_forks_and_labels_are_those_of_plain_recursion(rule, toy_model, tmp_path, one_device):
    job, skip = forking_job(toy_model, tmp_path), "abcdefgh"
    job.leaves, job.reply.splitter.skip, job.reply.step_end = 16, skip, "[d-m]"
    threshold = job.reply.splitter.threshold = 9.0 if rule == "never" else 3.35
    job.reply.splitter = None if rule == "delimiter" else job.reply.splitter

    def forks_at(text, likeliest, entropy):
        if rule == "delimiter":
            return likeliest.strip() and (not text or "d" <= text[-1] <= "m")
        return entropy > threshold and likeliest.strip().strip(skip)

    summary = rlx.train(job, RunFolder(tmp_path / "run"))
    rows = [json.loads(x) for f in tmp_path.glob("run/data/*") for x in f.read_text().splitlines()]
    model, chat, wanted, cost = toys.torch_model(toy_model), open_chat(toy_model, [0, 1]), [], 0
    for prompt in PROMPTS:
        tree = plain_tree(model, chat, prompt, forks_at)
        whole = [[*itertools.chain(*leaf)] for leaf in tree]
        cost += len({tuple(tokens[: n + 1]) for tokens in whole for n in range(len(tokens))})
        marks = np.array([is_even(chat.decode(tokens)) for tokens in whole])
        for leaf in tree:
            below = [[other[: n + 1] == leaf[: n + 1] for other in tree] for n in range(len(leaf))]
            wanted.append((prompt, [*map(chat.decode, leaf)], [marks[x].mean() for x in below]))
    assert sorted((row["prompt"], row["steps"], row["labels"]) for row in rows) == sorted(wanted)
    assert sum(row["cost"] for row in rows) == summary["counts"]["decoded_tokens"] == cost
    assert len(rows) == 3 if rule == "never" else 6 < len(rows) < 48


def test_the_earliest_forks_get_the_budget_of_leaves(toy_model, tmp_path, one_device):
    job = forking_job(toy_model, tmp_path)
    job.leaves, job.reply.splitter.threshold = 5, 0.0
    rlx.train(job, RunFolder(tmp_path / "run"))
    rows = [json.loads(x) for f in tmp_path.glob("run/data/*") for x in f.read_text().splitlines()]
    trials = [row["trials"] for row in rows if row["prompt"] == "blue"]
    assert sorted(sum(n > 1 for n in own) for own in trials) == [1, 1, 1, 2, 2]
    assert max(map(len, trials)) > 3  # Later steps do not fork, but have their labels.


def test_an_unscored_leaf_is_in_no_label():
    paths = [((5, 6, 7), [1]), ((5, 8, 7), [1, 2]), ((5, 8, 9), [1, 2])]
    tree = [_forking.Leaf(Draft(0, tokens), forks) for tokens, forks in paths]
    assert _forking.back_up(tree, np.array([0.5, np.nan, 1.0])) == [
        [(1, 2), (0, 1)],
        [(1, 2), (1, 1), (0, 0)],
        [(1, 2), (1, 1), (1, 1)],
    ]


def test_forks_need_greedy_replies(toy_model, tmp_path):
    job = forking_job(toy_model, tmp_path)
    job.sampling.temperature = 1.0
    with pytest.raises(InputError, match="one greedy reply"):
        parse_settings(job)[1].check()


@pytest.mark.parametrize(("budget", "kept"), [(4, 0), (5, 2), (10, 2), (11, 4), (99, 5)])
def test_the_baseline_gets_whole_trees_within_the_budget(budget, kept):
    rows = [{"prompt": p, "cost": n} for p, n in zip("aabbc", [3, 2, 4, 2, 1], strict=True)]
    source = Component(lambda: [{"cost": budget - 1}, {"cost": 1}])
    assert [*edu_prm.as_costly_as(rows, source)] == rows[:kept]
