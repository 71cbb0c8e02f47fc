"""The papers on choosing among replies, and on trees of them, through their own configs."""

import collections
import contextlib
import itertools
import math
import os
import re
import sqlite3
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from rlx.experiments.reward_models import tree_preferences
from rlx.experiments.search import _plans, dual_phase_search, prune_then_rank, sql_orm
from rlx.experiments.verifiers import _sets as sets
from rlx.experiments.verifiers import set_distance

from rlx import InputError, rewards
from rlx.config import Component, parse
from rlx.data.replies import ReplySettings
from rlx.evals.search import Search
from rlx.jobs.base import parse_settings
from rlx.sampling import Draft, trees
from rlx.sandbox.isolation import why_not_isolated
from rlx.testbed import reports
from rlx.types import End


def text_of(draft):
    return bytes(draft.tokens).decode()


def scripted(row, replies=(), extend=None, **scorers):
    """A search on one prompt with these samples. A scorer is a function of the text."""

    def grade(drafts, names):
        values = np.array([[scorers[names[0]](text_of(draft))] for draft in drafts], float)
        outcome = SimpleNamespace(values=values, parts=None, level="sample")
        return SimpleNamespace(outcomes={names[0]: outcome}, rollouts=None)

    writer = SimpleNamespace(spent=np.zeros(1, int), text=text_of, roots=[Draft(0)], extend=extend)
    pool = [[Draft(0, tuple(reply.encode()), end=End.EOS) for reply in replies]]
    return Search(writer, [row], {}, {}, (), grade, jax.random.key(0), pool=pool)


def picked(config, search, name="pick", **options):
    return text_of(parse(Component, config.evaluation.search[name])(search, **options)[0])


CASES = [[1, 4], [17, 5], [0, 7]]
PROGRAMS = {"x%5+2 if x else 7": 0.9, "x%5+3 if x else 7": 0.7, "x+3": 0.4}


def among_programs(programs, prunes=True):
    config = prune_then_rank.get_config(prunes=prunes)
    prune = parse(Component, {"fn": prune_then_rank.get_config().rewards.prune.fn})
    search = scripted({}, programs, scorer=PROGRAMS.get, prune=lambda text: prune(text, CASES))
    return picked(config, search, n=len(programs)), {k: len(v) for k, v in search.asked.items()}


def test_pruning_removes_a_highly_ranked_wrong_program():
    wrong, right, partial = PROGRAMS
    assert among_programs([wrong, right, partial], prunes=False) == (wrong, {"scorer": 3})
    assert among_programs([wrong, right, partial, right]) == (right, {"prune": 3, "scorer": 2})
    assert among_programs([wrong, wrong])[0] == wrong


def test_only_the_first_cases_run():
    assert [prune_then_rank.first_cases("x+3", CASES, count=n) for n in (1, 2, 9)] == [1, 0, 0]
    with pytest.raises(InputError, match="at least 1"):
        rewards.Grader({"prune": Component(prune_then_rank.first_cases, {"count": 0})}, workers=0)


def test_a_program_that_times_out_is_kept():
    if reason := why_not_isolated():
        pytest.skip(reason)
    check, tests = prune_then_rank.first_tests, ["assert f(1) == 2", "assert f(2) == 4"]
    assert [check("def f(x): return 2", tests, count=n) for n in (1, 2)] == [1, 0]
    assert check("def f(x):\n  while True: pass", tests, seconds=0.3) == 1


@pytest.fixture
def database(tmp_path):
    with contextlib.closing(sqlite3.connect(path := tmp_path / "t.sqlite")) as connection:
        connection.executescript("CREATE TABLE t (a, b); INSERT INTO t VALUES (1, 5), (2, 5);")
    return str(path)


def among_queries(config, database, scores, name="pick"):
    scorers = {"scorer": scores.get, "tier": lambda text: sql_orm.tier(text, database)}
    return picked(config, scripted({"database": database}, scores, **scorers), name, n=len(scores))


def test_the_tiers_of_execution(database):
    queries = ["```sql\nSELECT a FROM t\n```", "SELECT a FROM t WHERE 0", "SELECT z FROM t", ""]
    assert [sql_orm.tier(query, database) for query in queries] == [1, 0.5, 0, 0]


def test_the_score_decides_only_within_the_best_tier(database):
    config = sql_orm.get_config()
    scores = {"SELECT a FROM t": 0.6, "SELECT b FROM t": 0.8, "SELECT a FROM t WHERE 0": 0.95}
    assert among_queries(config, database, scores) == "SELECT b FROM t"
    assert among_queries(config, database, scores, "tier_only") == "SELECT a FROM t"


def test_queries_vote_by_their_rows_and_errors_not_at_all(database):
    config, broken = sql_orm.with_baselines("tiny_sql"), ["no", "nor", "neither"]
    others = ["SELECT b FROM t", "SELECT 5", "SELECT a FROM t", "SELECT a FROM t ORDER BY -a"]
    assert among_queries(config, database, dict.fromkeys(broken + others)) == "SELECT a FROM t"
    assert among_queries(config, database, dict.fromkeys(broken)) == "no"


def test_only_queries_that_run_are_taught():
    marks = {"correct": [1, 0, 0, 1, None], "tier": [1, 0.5, 0, 1, 1]}
    row = {"prompt": "q", "completions": ["a", "b", "c", "```sql\na\n```", "d"], "rewards": marks}
    found = [(r["prompt"][1]["content"], r["completion"]) for r in sql_orm.verdicts([row])]
    assert found == [("a", "Yes"), ("b", "No"), ("a", "Yes")]


def test_the_chance_of_yes_is_not_renormalised_and_no_scores_nothing():
    chances = {"pa": (0.3, 0.1), "pb": (0.2, 0.7), "qa": (0.8, 0.15), "qc": (0.01, 0.02)}

    def read(rollouts):
        said = (
            dict(zip(b"YN", chances[bytes(p).decode()], strict=True)) for p in prompts(rollouts)
        )
        first = rollouts.tokens[..., 0]
        return np.log([[[own[t]] for t in ts] for own, ts in zip(said, first, strict=True)])

    def prompts(rollouts):
        return rollouts.prompts[:, :2].tolist()

    chat = SimpleNamespace(
        encode=lambda messages: list("".join(m["content"] for m in messages).encode()),
        encode_part=lambda text: list(text.encode()),
    )
    groups = SimpleNamespace(
        chat=chat,
        rows=[{"prompt": "p"}, {"prompt": "q"}],
        replies=[["a", "b"], ["a", "c"]],
        model=lambda name: SimpleNamespace(read=read),
    )
    np.testing.assert_allclose(sql_orm.chance_of_yes(groups, "orm"), [[0.3, 0], [0.8, 0]])


def test_each_phase_learns_from_its_own_pieces():
    config = dual_phase_search.get_config()
    pieces = parse(ReplySettings, config.stages.label.reply).cut("3:3;5;1:2:6;=6").texts
    assert pieces == ["3:", "3;", "5;", "1:", "2:", "6;", "=6"]
    for phase, kept in (("plan", [0, 2, 3, 6]), ("execution", [1, 2, 5, 6])):
        step = parse(Component, config.stages[phase].data.steps.in_phase)
        (row,) = step([{"steps": pieces, "labels": list(range(7))}])
        assert row["labels"] == [n if n in kept else None for n in range(7)]


@pytest.mark.parametrize(
    ("scores", "adapts", "drawn"),
    [
        ((0.4, 0.95, 0.99), True, 2),
        ((0.1, 0.2, 0.1, 0.1, 0.2, 0.9), True, 5),
        ((0.4, 0.95, 0.99), False, 3),
        ((0.1, 0.2, 0.1, 0.9), False, 3),
    ],
)
def test_the_budget_follows_the_scores(scores, adapts, drawn):
    counter = itertools.count()

    def extend(starts, key, stop):
        """Plans are numbered, and any execution ends the reply."""
        if ":" in stop:
            return [[Draft(0, tuple(b"%d:" % next(counter)))] for _ in starts]
        return [[Draft(0, (*start.tokens, ord("x")), end=End.EOS)] for start in starts]

    search = scripted({}, (), extend, plan=lambda t: scores[int(t[0])], execution=lambda t: 1.0)
    best = picked(dual_phase_search.get_config(adapts=adapts), search, n=3, keep=1, extra=2)
    assert (next(counter), best) == (drawn, f"{np.argmax(scores[:drawn])}:x")


def test_the_baseline_takes_whole_steps_by_the_same_model_of_executions():
    single, dual = dual_phase_search.single_phase("tiny"), dual_phase_search.get_config()
    assert parse(ReplySettings, single.reply).cut("3:3;2:5;=5").texts == ["3:3;", "2:5;", "=5"]
    for stage in ("label", "execution"):
        assert parse_settings(single.stages[stage])[1] == parse_settings(dual.stages[stage])[1]


def test_plans_and_executions_slip_apart_and_never_cancel():
    wrong = []
    for row in _plans.planned_sums(count=2000, slips=0.25):
        terms, totals = np.array(re.findall(r"(\d):(\d);", row["completion"]), int).T
        asked = np.array(row["prompt"].split("+"), int)
        wrong.append([terms[0] != asked[0], totals[0] != terms[0]])
        is_sound = (terms == asked).all() and (totals == asked.cumsum()).all()
        assert row["completion"].endswith(f"={row['answer']}") == is_sound
    assert np.mean(wrong, 0) == pytest.approx([0.25, 0.25], abs=0.025)
    assert np.all(wrong, 1).mean() == pytest.approx(1 / 16, abs=0.015)


def test_reports_come_in_any_order():
    clean = reports.reports(count=600, slips=0.0)
    assert all(reports.finding_f1(row["completion"], row["answer"]) == 1 for row in clean)
    in_order = np.mean([row["completion"] == row["answer"] for row in clean])
    assert in_order == pytest.approx(1 / 6, abs=0.05)
    noisy = [reports.finding_f1(r["completion"], r["answer"]) for r in reports.reports(count=600)]
    assert np.mean(noisy) == pytest.approx(0.8, abs=0.03)
    assert [reports.finding_f1(text, "a. b. c.") for text in ("a. a.", "")] == [0.4, 0]


@pytest.mark.parametrize("task", [_plans.planned_sums, reports.reports])
def test_no_held_out_prompt_is_trained_on(task):
    train, held_out = ({row["prompt"] for row in task(part)} for part in ("train", "held_out"))
    assert len(held_out) > 10 and not train & held_out


VECTORS = {"x": (1, 0), "y": (0, 1), "mixed": (0.6, 0.8)}


def embedded(replies, answer=None):
    def sentences(texts):
        return np.array([VECTORS[text.rstrip(".")] for text in texts], float).reshape(-1, 2)

    return SimpleNamespace(
        rows=[{"answer": answer}],
        replies=[replies],
        encoder=lambda name: SimpleNamespace(sentences=sentences),
        once=lambda name, make: make(),
    )


@pytest.mark.parametrize(
    ("kind", "mixed", "repeated"),
    [("chamfer", 0.9, 1), ("hausdorff", 0.6, 1), ("assignment", 0.5, 0.5)],
)
def test_set_rewards_ignore_order_and_pay_nothing_for_silence(kind, mixed, repeated):
    replies = ["x. mixed.", "mixed.\nx", "x. x.", "<think>y.</think>x.", " "]
    found = sets.set_similarity(embedded(replies, "x."), kind)
    np.testing.assert_allclose(found, [[mixed, mixed, repeated, 1, 0]], atol=1e-9)
    assert sets.set_similarity(embedded(["y."], ["x.", "mixed."]), kind) == pytest.approx(0.8)


def test_distances_agree_with_their_definitions():
    rng = np.random.default_rng(0)
    points = [rng.normal(size=(size, 5)) for size in (3, 1, 4, 3, 2)]
    given, *others = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in points)
    expected = collections.defaultdict(list)
    for other in others:
        there = [min(1 - x @ y for y in other) for x in given]
        back = [min(1 - x @ y for x in given) for y in other]
        few, many = sorted((given, other), key=len)
        orders = itertools.permutations(many, len(few))
        expected["chamfer"].append((np.mean(there) + np.mean(back)) / 2)
        expected["hausdorff"].append(max(there + back))
        expected["assignment"].append(1 - max((few * o).sum() for o in orders) / len(many))
    for kind, each in expected.items():
        np.testing.assert_allclose(sets.distances(given, others, kind), each)


def test_the_bank_scores_by_its_nearest_texts():
    groups, bank = embedded(["x.", "y.", ""]), [{"answer": t} for t in ("x.", "y.", "mixed.", "x.")]
    np.testing.assert_allclose(sets.bank_similarity(groups, lambda: bank, 2), [[1, 0.9, 0]])
    np.testing.assert_allclose(sets.bank_similarity(groups, lambda: bank, 9), [[0.65, 0.45, 0]])
    with pytest.raises(InputError, match="no rows"):
        sets.bank_similarity(groups, list)


def test_the_bank_holds_only_training_reports():
    bank = parse(Component, set_distance.get_config().rewards.typical.bank)()
    held_out = {row["prompt"] for row in reports.reports("held_out")}
    assert len(bank) == 128 and held_out.isdisjoint(bank[n]["prompt"] for n in range(128))


def sampled(completions, scores, finished=None):
    finished = finished or [True] * len(scores)
    return {"prompt": "p", "completions": completions, "scores": scores, "finished": finished}


def test_a_tree_of_eight_leaves_gives_28_pairs():
    leaves = []

    def fork(drafts, key, count):
        return [[Draft(0, (*d.tokens, ord("a") + n)) for n in range(count)] for d in drafts]

    def rollouts(groups):
        leaves.extend(map(text_of, groups[0]))
        return SimpleNamespace(replace=dict)

    writer = SimpleNamespace(
        roots=[Draft(0)], prompts=[[]], step=fork, extend=fork, rollouts=rollouts
    )
    tree = parse(trees.TreeSettings, tree_preferences.get_config().stages.label.tree)
    trees.grow(writer, tree, jax.random.key(0))
    pairs = list(tree_preferences.leaf_pairs(sampled(leaves, [t.count("a") for t in leaves])))
    shared = (len(os.path.commonprefix([p["chosen"], p["rejected"]])) for p in pairs)  # noqa: RUF071
    assert collections.Counter(shared) == {0: 16, 1: 8, 2: 4}
    gaps = {(p["chosen"].count("a") - p["rejected"].count("a"), p["preference"]) for p in pairs}
    assert gaps == {(0, 0.5), (1, 1), (2, 1), (3, 1)}


def test_repeated_unscored_and_unfinished_leaves_are_not_compared():
    row = sampled([*"abacde"], [0, 1, 0, None, math.pi, 1], [True] * 4 + [False, True])
    found = [(pair["chosen"], pair["rejected"]) for pair in tree_preferences.leaf_pairs(row)]
    assert found == [("b", "a"), ("e", "a"), ("b", "e")]
    assert len(list(tree_preferences.labelled_pairs([row, row], 5))) == 5
    with pytest.raises(InputError, match="give 6 pairs, not 7"):
        tree_preferences.labelled_pairs([row, row], 7)


def test_both_arms_are_judged_on_the_same_independent_samples():
    chain, tree = (parse_settings(arm)[1] for arm in tree_preferences.get_sweep().arms.values())
    assert chain.stages["held_out"] == tree.stages["held_out"]
    assert not tree.stages["held_out"].tree.branches and not chain.stages["label"].tree.branches
    assert chain.data == tree.data
