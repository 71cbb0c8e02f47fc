"""Data steps, and the pipeline that chains them."""

import json
import math

import pytest

from rlx import InputError, chain, data, use
from rlx.config import Component, parse
from rlx.data import pairs, steps
from rlx.data.labels import labels_of

PAIR = {"prompt": "p", "chosen": "a", "rejected": "b"}


def numbered(count=4):
    return [{"prompt": f"p{n}", "n": n} for n in range(count)]


def run(source, *members, **named):
    return parse(Component, use(data.pipeline, source=source, steps=chain(*members, **named)))()


def sides(rows):
    return [(row["chosen"], row["rejected"]) for row in rows]


def column(rows, name="n"):
    return [row[name] for row in rows]


@pytest.fixture
def file(tmp_path):
    def write(text, name="rows.csv"):
        (tmp_path / name).write_text(text)
        return use(data.load, path=str(tmp_path / name))

    return write


def double(row):
    return {"n": 2 * row["n"]}


def is_odd(row):
    return row["n"] % 2


def refuse_four(row):
    if row["n"] == 4:
        raise InputError("four is too much.")
    return {}


def fresh(row, rng):
    yield {"prompt": "new", "n": rng.random()}


def total(rows):
    yield {"prompt": "all", "n": sum(column(rows))}


def names(row):
    return {"names": sorted(row)}


def forgetful(row):
    row["n"] += 1


def careless(row):
    return {"n": row["m"]}


def prompts(rows):
    return column(rows, "prompt")


def nothing(rows):
    return None


def lazy():
    yield from numbered()


def test_steps_run_in_order_and_rows_keep_their_places(file):
    twice, odd = use(steps.update, by=double), use(steps.keep, where=is_odd)
    rows = run(numbered, odd, twice)
    assert list(rows) == [{"prompt": "p1", "n": 2}, {"prompt": "p3", "n": 6}]
    with pytest.raises(InputError, match="'keep' leaves no row"):
        run(numbered, twice, odd)

    rows = run(file("prompt,n\na,3\nb,1\nc,2\n"), use(steps.sort, column="n"))
    assert [rows.locate(n).rpartition(" ")[2] for n in range(3)] == ["3", "4", "2"]


def test_a_new_row_has_the_place_of_the_one_that_it_was_made_from():
    rows = run(numbered, use(steps.augment, by=fresh, originals=False))
    assert [rows.locate(n) for n in range(4)] == ["row 1", "row 2", "row 3", "row 4"]
    assert run(numbered, total).locate(0) == "row 1 of the data step 'total'"


def test_the_digest_follows_the_result():
    first, same, other = (run(numbered, use(steps.take, count=n)) for n in (4, 9, 3))
    assert first.digest == same.digest != other.digest


def test_a_function_sees_only_the_rows_own_columns():
    assert run(numbered, use(steps.update, by=names))[0]["names"] == ["n", "prompt"]


def test_an_error_names_its_row_and_its_step_once():
    members = {
        "twice": use(steps.update, by=double),
        "down": use(steps.sort, column="n", descending=True),
        "check": use(steps.update, by=refuse_four),
        "later": use(steps.take, count=9),
    }
    with pytest.raises(InputError, match=r"^row 3: in the data step 'check': four is too much\.$"):
        run(numbered, **members)


@pytest.mark.parametrize(
    ("member", "message"),
    [
        (use(steps.sort, column="place"), r"row 1: .*'place'\. Choose from: n, prompt\.$"),
        (use(steps.update, by=forgetful), "row 1: .*should return a dict of columns, not None"),
        (use(steps.update, by=careless), r"row 1: in the data step 'update': KeyError: 'm'"),
        (use(prompts), "should yield rows, not 'p0'"),
        (use(nothing), "'nothing': it should yield rows, but returned None"),
        (use(steps.take), "'take' cannot be called .* 'count'"),
        (use(steps.take, count=0), "count cannot be 0"),
        (use(steps.keep_top, column="n", shares={"a": 1.0}), "`shares` needs `within`"),
    ],
)
def test_a_step_that_cannot_work_is_refused(member, message):
    with pytest.raises(InputError, match=message):
        run(numbered, member)


def test_a_source_must_be_a_list_of_rows():
    with pytest.raises(InputError, match="gave a generator, not a list of rows"):
        run(lazy, total)


def test_assign_and_extend():
    tag, more = use(steps.assign, values={"n": 9}), use(numbered, count=2)
    rows = run(numbered, tag, use(steps.extend, source=more))
    assert column(rows) == [9, 9, 9, 9, 0, 1]
    assert rows.locate(5) == "row 2"


def test_augment_gives_each_row_its_own_random_numbers():
    def drawn(count, **options):
        return column(run(use(numbered, count=count), use(steps.augment, by=fresh, **options)))

    assert drawn(3)[::2] == [0, 1, 2]
    assert drawn(3)[1::2] == drawn(5, originals=False)[:3] != drawn(3, seed=1)[1::2]
    assert len(set(drawn(3))) == 6


def test_keep_between_includes_its_ends_and_averages_a_list():
    rows = [{"n": n, "x": x} for n, x in enumerate([1, "2", [0, 5], "[3, 4]", [2, None], []])]
    assert column(steps.keep_between(rows, "x", 1, 2.5)) == [0, 1, 2, 4]
    assert column(steps.keep_between(rows, "x", low=2.5)) == [2, 3]
    assert column(steps.keep_between(rows, "x", high=0)) == []


def test_keep_top_rounds_up_and_keeps_the_order():
    rows = [{"n": n, "scores": x} for n, x in enumerate([1, 5, 5, [None], 7, 5])]
    assert column(steps.keep_top(rows)) == [1, 2, 4]
    assert column(steps.keep_top(rows, share=0.01)) == [4]
    assert column(steps.keep_top(rows, share=0)) == []
    assert len(list(steps.keep_top(numbered(100), "n", 0.07))) == 7  # 0.07 * 100 is over 7.


def test_keep_top_within_groups():
    rows = [{"n": n, "kind": "ab"[n % 2]} for n in range(8)] + [{"n": [None], "kind": "c"}]
    assert column(steps.keep_top(rows, "n", 0.25, "kind", {"a": 0.75, "c": 1})) == [2, 4, 6, 7]
    with pytest.raises(InputError, match="names 'd', which no row has in the column 'kind'"):
        steps.keep_top(rows, "n", within="kind", shares={"d": 1})


def test_sort_is_stable_and_puts_the_unscored_last():
    rows = [{"n": n, "x": x} for n, x in enumerate([[None], "10", "9", 10])]
    assert column(steps.sort(rows, "x")) == [2, 1, 3, 0]
    assert column(steps.sort(rows, "x", descending=True)) == [1, 3, 2, 0]


def test_take():
    rows = numbered(50)
    assert column(steps.take(rows, 3)) == [0, 1, 2]
    few, more, other = (column(steps.take(rows, *x)) for x in [(5, 0), (10, 0), (5, 1)])
    assert len(few) == 5 and few == sorted(few) != other and set(few) < set(more)
    assert list(steps.take(rows, 99, seed=0)) == rows


@pytest.mark.parametrize(
    ("prompt", "is_kept"),
    [
        ("So: TWO, three four!", False),
        ("two three and four", True),
        ("Hi.", False),
        ("hi there", True),
        ("+++", True),
        (12, True),
        ([{"role": "user", "content": "one two three"}], False),
        ([{"role": "system", "content": "one two three"}, {"role": "user", "content": "x"}], True),
    ],
)
def test_decontaminate(prompt, is_kept):
    against = Component(lambda: [{"prompt": p} for p in ("one two three four", "hi", "???")])
    assert len(list(steps.decontaminate([{"prompt": prompt}], against, words=3))) == is_kept


VOTES = use(pairs.from_votes, first="A", second="B", votes=("v1", "v2"))


def test_votes_from_a_csv_file(file):
    rows = run(file("Prompt,A,B,v1,v2\np,a,b,1,1.0\nq,a,b,2, 2\nr,a,b,0,2\ns,a,b,1,2\n"), VOTES)
    assert sides(rows) == [("a", "b"), ("b", "a"), ("b", "a"), ("a", "b")]
    assert [row.get("preference") for row in rows] == [None, None, 0.75, 0.5]


@pytest.mark.parametrize("vote", ["3", "", "1.5", "first"])
def test_a_vote_outside_the_stated_set_is_refused_with_its_row(file, vote):
    message = f"rows.csv, line 3: in the data step 'from_votes': `v2` .* 1, 2, 0, not '{vote}'"
    with pytest.raises(InputError, match=message):
        run(file(f"prompt,a,b,v1,v2\np,a,b,1,1\nq,a,b,1,{vote}\n"), VOTES)


def test_votes_in_words_leave_no_stale_label():
    row, words = {"prompt": "p", "a": True, "b": 7, "label": "Right"}, ("left", "right", None)
    (pair,) = pairs.from_votes([row], "a", "b", ("label",), *words)
    assert pair == {"prompt": "p", "a": True, "b": 7, "chosen": "7", "rejected": "true"}
    with pytest.raises(InputError, match="one of left, right, not 0"):
        list(pairs.from_votes([row | {"label": 0}], "a", "b", ("label",), *words))


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"b": None}, {}, "`b` is null"),
        ({}, {"votes": ()}, "at least one column"),
        ({}, {"first_wins": "0", "second_wins": "1"}, "`tie` should all differ"),
    ],
)
def test_votes_that_cannot_be_read(changes, options, message):
    row = {"prompt": "p", "a": "x", "b": "y", "label": 0} | changes
    with pytest.raises(InputError, match=message):
        list(pairs.from_votes([row], "a", "b", **options))


def group(texts, scores, **more):
    return {"prompt": "p", "completions": list(texts), "scores": scores, **more}


def test_pairs_from_scores():
    rows = [group("abcd", [1, 4, None, 2], topic="t")]
    best = {"chosen": "b", "rejected": "a", "scores": [4, 1], "margin": 3}
    assert list(pairs.from_scores(rows, margins=True)) == [{"prompt": "p", "topic": "t"} | best]
    assert sides(pairs.from_scores(rows, "all")) == [("b", "a"), ("b", "d"), ("d", "a")]
    assert sides(pairs.from_scores(rows, "all", gap=2)) == [("b", "a")]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (group("ab", [1, 1]), []),
        (group("aa", [1, 2]), []),
        (group("ab", [None, 2]), []),
        (group("abc", [3, 2, 1], finished=[False, True, False]), [("b", "c")]),
        (group("aab", [None, 2, 1]), [("a", "b")]),
        (group("aab", [2, 2, 1], finished=[False, True, True]), [("a", "b")]),
    ],
)
def test_which_completions_can_be_paired(row, expected):
    assert sides(pairs.from_scores([row], "all")) == expected


def test_lists_from_a_csv_file(file):
    text = "prompt,completions,scores,finished\n"
    text += """p,"['a', 'b']","[1, 2]",\nq,"['a', 'b']","[1, 2]","[True, False]"\n"""
    assert sides(run(file(text), pairs.from_scores)) == [("b", "a")]
    with pytest.raises(InputError, match=r"line 4: .* `scores` should be a list of 2"):
        run(file(text + """r,"['a', 'b']",[1],\n"""), pairs.from_scores)


def test_pseudo_labels_need_more_than_the_confidence():
    rows = [group("ab", [0, x]) for x in (math.log(9), math.log(4), -2000, None)]
    assert sides(pairs.pseudo_label(rows)) == [("b", "a"), ("a", "b")]
    soft = next(pairs.pseudo_label(rows, confidence=0.6, soft=True, temperature=2))
    assert (soft["preference"], soft["scores"]) == (pytest.approx(0.75), [math.log(9), 0])
    assert list(pairs.pseudo_label([group("ab", [1, 1])], confidence=0)) == []
    with pytest.raises(InputError, match="has 3 completions"):
        list(pairs.pseudo_label([group("abc", [1, 2, 3])]))


def test_the_error_is_the_distance_from_the_label():
    labels = [{}, {"preference": 0}, {"preference": 0.5}, {"scores": [None, 0]}]
    rows = [PAIR | {"scores": [math.log(9), 0]} | each for each in labels]
    assert column(pairs.with_error(rows), "error") == pytest.approx([0.1, 0.9, 0.4, 1])
    with pytest.raises(InputError, match="does not say which"):
        list(pairs.with_error([group("ab", [1, 0])]))


def test_flip():
    def flipped(share, seed=0):
        return [row["chosen"] == "b" for row in pairs.flip([PAIR] * 1000, share, seed)]

    assert [sum(flipped(share)) for share in (0, 1)] == [0, 1000]
    assert 250 < sum(flipped(0.3)) < 350 and flipped(0.3) == flipped(0.3) != flipped(0.3, 1)
    assert sides(pairs.flip([PAIR], 1)) == [("b", "a")]


def test_unpair():
    listed = {"prompt": "p", "completions": ["c", "d", "e"], "labels": ["TRUE", None, 0]}
    rows = [PAIR | {"preference": 0.2}, PAIR | {"preference": 0.5}, listed]
    expected = [("a", False), ("b", True), ("c", True), ("e", False)]
    assert list(pairs.unpair(rows)) == [
        {"prompt": "p", "completion": text, "label": label} for text, label in expected
    ]
    with pytest.raises(InputError, match="one of true, 1, false, 0, not 'good'"):
        list(pairs.unpair([{"prompt": "p", "completion": "a", "label": "good"}]))


def test_by_prompt_reads_each_text_once_and_averages_repeated_votes(file):
    votes = ["pab", "qxx", "pbc", "pba", "pab", "rxy"]
    lines = (json.dumps(dict(zip(PAIR, each, strict=True))) for each in votes)
    rows = run(file("\n".join(lines), "rows.jsonl"), pairs.by_prompt)
    assert column(rows, "completions") == [["a", "b", "c"], ["x", "y"]]
    assert [pair[:3] for pair in labels_of(rows[0]).pairs] == [(0, 1, 2 / 3), (1, 2, 1)]
    assert rows.locate(1).endswith("line 6")
    with pytest.raises(InputError, match="would be lost"):
        pairs.by_prompt([PAIR | {"margin": 1}])


def test_users_stay_apart_and_unknown_scores_are_passed_over():
    rows = [{"prompt": "q", "chosen": a, "rejected": b, "user": a} for a, b in ("xy", "yx", "xz")]
    assert [row["completions"] for row in data.pairs.by_prompt(rows)] == [[*"xyz"], [*"yx"]]
    scored = [{"scores": [9, None]}, {"scores": [1, 2]}, {"scores": [None]}]
    assert list(data.steps.keep_top(scored)) == scored[:1]
