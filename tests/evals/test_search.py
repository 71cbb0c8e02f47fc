"""Each strategy on a scripted policy and scorer, and then all of them through `rlx eval`."""

import json
import types

import jax
import numpy as np
import pytest

from rlx import InputError, RunError, cli, evaluate, rewards
from rlx.config import Component
from rlx.evals import search
from rlx.evals.search import running
from rlx.sampling import Draft
from rlx.types import End


class Scripted:
    """A letter is a token and a step, and `.` ends a reply. `script` has each prefix's endings."""

    reply = types.SimpleNamespace(answer_mark="=")
    roots = (Draft(0),)

    def __init__(self, script):
        self.script = {prefix: iter(endings.split()) for prefix, endings in script.items()}
        self.spent = np.zeros(1, int)

    def extend(self, drafts, key, count=1, tokens=None, stop=()):
        return [[d if d.end else self._longer(d) for _ in range(count)] for d in drafts]

    step = extend

    def _longer(self, draft):
        more = next(self.script[self.text(draft)])
        self.spent += len(more)
        return Draft(0, (*draft.tokens, *more), end={".": End.EOS, "~": End.LIMIT}.get(more[-1]))

    def text(self, draft):
        return "".join(draft.tokens).strip(".~")

    def step_ends(self, draft):
        return list(range(1, len(draft.tokens) + 1))


def run(strategy, script, n, right="", **tables):
    """The chosen text and the result. A table has a score for each letter."""
    options = {name: tables.pop(name) for name in [*tables] if not isinstance(tables[name], dict)}
    writer = Scripted(script)

    def grade(drafts, names):
        (name,), texts = names, list(map(writer.text, drafts))
        parts = [[[tables.get(name, {}).get(c, np.nan) for c in text.ljust(9)]] for text in texts]
        values = np.array([[text.endswith(right)] for text in texts], float)
        outcome = types.SimpleNamespace(
            values=values, applies=True, parts=np.array(parts), level=""
        )
        shapes = types.SimpleNamespace(lengths=values)
        return types.SimpleNamespace(outcomes={name: outcome}, rollouts=shapes)

    context = search.Search(
        writer, [{}], {"ok": Component(len)}, {}, ("ok",), grade, jax.random.key(0)
    )
    (result,) = running.run(context, {"s": Component(strategy, options | {"n": n})}, (), 0.5)["s"]
    return writer.text(result.chosen[0]), result


VOTES, SCORER = (
    {"": "a=1. b=2. c=2. d=3. e=3. f=3."},
    dict(zip("abcdef", [9, 6, 5, 1, 1, 1], strict=True)),
)


@pytest.mark.parametrize(
    ("strategy", "chosen"),
    [
        (search.majority, "d=3"),
        (search.best_of_n, "a=1"),
        (search.weighted_vote, "b=2"),
        (search.oracle, "b=2"),
    ],
)
def test_choosing_among_whole_replies(strategy, chosen):
    text, result = run(strategy, VOTES, 6, right="2", scorer=SCORER)
    assert (text, result.metrics["tokens"], result.correct[0]) == (chosen, 24, chosen == "b=2")


def test_how_steps_are_reduced_and_what_comes_last():
    script, scorer = {"": "ac. bb. aa~ z."}, {"a": 0.9, "b": 0.5, "c": 0.3}
    for how, chosen in {"min": "bb", "mean": "ac", "last": "bb", "product": "ac"}.items():
        assert run(search.best_of_n, script, 4, scorer=scorer, how=how)[0] == chosen
    with pytest.raises(RunError, match="no score from 'scorer' for 4 of 4"):
        run(search.best_of_n, script, 4)
    with pytest.raises(InputError, match="cannot weigh -1"):
        run(search.weighted_vote, {"": "a."}, 1, scorer={"a": -1})


@pytest.mark.parametrize(
    ("tiers", "chosen", "ranked"),
    [([0, 1, 1], "b", 2), ([0, 0, 0], "a", 3), ([0.5, 0.5, 1], "c", 1), ([np.nan, 0, 1], "a", 2)],
)
def test_pruning_spares_the_costly_scorer(tiers, chosen, ranked):
    scorer, prune = {"a": 0.9, "b": 0.7, "c": 0.4}, dict(zip("abc", tiers, strict=True))
    text, result = run(search.prune_then_rank, {"": "a. b. c. c."}, 4, scorer=scorer, prune=prune)
    assert (text, result.scored) == (chosen, {"prune": 3, "scorer": ranked})


def test_a_wider_beam_recovers_from_a_tempting_first_step():
    script = {"": "a a b c", "a": "x. x. x. x.", "b": "x. y."}
    scorer = {"a": 0.9, "b": 0.8, "c": 0.1, "x": 0.2, "y": 0.9}
    for keep, chosen in ((1, "ax"), (2, "by")):
        text, result = run(search.beam_search, script, 4, scorer=scorer, keep=keep)
        assert (text, result.tokens[0]) == (chosen, 4 + 8)


def test_a_lone_beam_gets_the_whole_budget():
    script = {"": "a a a a", "a": "x. x. x. y."}
    assert run(search.beam_search, script, 4, scorer={"a": 1, "x": 0, "y": 1})[0] == "ay"


def test_pruning_midway_stops_paying_for_the_worst():
    script, scorer = {"": "a b c d", "a": "d", "b": "a", "ba": "a."}, dict(SCORER)
    text, result = run(search.prune_midway, script, 4, scorer=scorer)
    assert (text, result.tokens[0]) == ("baa", 4 + 2 + 2)


def test_adaptive_allocation_goes_on_only_while_in_doubt():
    script, scorer = {"": "aa. abc.", "ab": "a. c."}, {"a": 0.9, "b": 0.8, "c": 0.4}
    sure, unsure = dict.fromkeys("abc", 0.01), {"a": 0.5, "b": 0.4, "c": 0.2}
    for doubt, tokens in ((sure, 7), (unsure, 7 + 4)):
        _, result = run(search.adaptive, script, 4, scorer=scorer, doubt=doubt, batch=2)
        assert result.tokens[0] == tokens


@pytest.mark.parametrize(
    ("plans", "drawn"),
    [([0.4, 0.95, 0, 0, 0], 2), ([0.1, 0.2, 0.1, 0, 0], 5), ([0.1, 0.5, 0.1, 1, 1], 3)],
)
def test_each_phase_draws_as_many_as_its_scores_call_for(plans, drawn):
    script, tables = {"": "a b c d e", "b": "x."}, {"p": dict(zip("abcde", plans, strict=True))}
    options = {"keep": 1, "extra": 2, "plan": "p", "execution": "e", "e": {"x": 1.0}}
    text, result = run(search.plan_then_execute, script, 3, **tables, **options)
    assert (text, result.tokens[0], result.scored) == ("bx", drawn + 2, {"p": drawn, "e": 1})


def ends_well(completion):
    return float(completion[:1] > "m")


@rewards.stepwise
def foresight(steps):
    return [0.1 + 0.8 * ends_well(steps[0])] * len(steps)


@rewards.stepwise
def slight(steps):
    return [0.05] * len(steps)


@pytest.mark.slow
def test_every_strategy_through_the_command(toy_config, toy_model, tmp_path, capsys):
    command = ["eval", str(toy_model), toy_config.data.path, "--out", str(tmp_path / "out")]
    command += ["--reward", f"{__file__}:ends_well", "--search", ",".join(running.SHIPPED)]
    command += ["--scorer", f"{__file__}:foresight", "--scorer", f"prune={__file__}:foresight"]
    command += ["--scorer", f"doubt={__file__}:slight", "--config.grading.workers=0"]
    command += [
        "--samples=4",
        "--max-tokens=6",
        "--config.budgets=[1,4]",
        "--config.reply.step_end=[a-z]",
    ]
    assert cli.main([*command, "--config.search.beam_search.keep=1"]) == 0
    summary = json.loads(capsys.readouterr().out)
    curves = summary["search"]
    assert set(curves) == set(running.SHIPPED)
    assert curves["oracle"][1]["accuracy"] == pytest.approx(summary["pass@4"])
    assert curves["majority"][1]["tokens"] == pytest.approx(4 * summary["length"])
    records = [json.loads(x) for x in (tmp_path / "out/samples.jsonl").read_text().splitlines()]
    for name, (one, four) in curves.items():
        assert one["tokens"] < four["tokens"] or name == "plan_then_execute"
        own = [record for record in records if record["mode"] == f"{name}@4"]
        assert four["accuracy"] == pytest.approx(np.mean([ends_well(r["completion"]) for r in own]))
    assert curves["weighted_vote"][1]["accuracy"] > curves["weighted_vote"][0]["accuracy"]


def test_a_reward_model_ranks_and_bad_names_are_refused(
    toy_config, toy_model, toy_classifier, tmp_path
):
    small = {
        "sampling.max_tokens": "6",
        "sampling.group_size": "4",
        "budgets": "[4]",
        "grading.workers": "0",
    }
    arguments = {"data": toy_config.data.path, "reward": ends_well, "out": tmp_path / "out"}
    for names, cause in ((["beam"], "no search 'beam'"), (["best_of_n"], "--scorer scorer=REWARD")):
        with pytest.raises(InputError, match=cause):
            evaluate(toy_model, **arguments, overrides=small, search=names)
    evaluate(
        toy_model,
        **arguments,
        overrides=small,
        search=["best_of_n"],
        scorers={"scorer": toy_classifier},
    )
    records = [json.loads(x) for x in (tmp_path / "out/samples.jsonl").read_text().splitlines()]
    for chosen in (record for record in records if record["mode"] == "best_of_n@4"):
        group = [r for r in records if (r["mode"], r["group"]) == ("sampled", chosen["group"])]
        best = max(group, key=lambda r: (r["finished"], r["rewards"]["scorer"]))
        assert chosen["completion"] == best["completion"]
