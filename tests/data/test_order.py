import itertools
import json
from collections import Counter

import pytest
from scipy import stats

from rlx import data
from rlx.config import Component, dump, override, parse, use, weighted
from rlx.data import order
from rlx.errors import InputError


def numbered(count: int = 1):
    return [{"prompt": "?", "n": n} for n in range(count)]


def mix(**members):
    """A mixture of `numbered` rows, each member given as (count, weight)."""
    sources = {name: Component(numbered, {"count": c}, w) for name, (c, w) in members.items()}
    return data.mixture(sources)


def take(stream, start, stop):
    return [stream[position]["n"] for position in range(start, stop)]


@pytest.mark.parametrize("size", [1, 2, 7, 64, 65, 1000])
def test_every_epoch_covers_each_row_once(size):
    stream = order.stream(numbered(size), seed=3)
    for epoch in (0, 1, 10**12):
        assert sorted(take(stream, epoch * size, (epoch + 1) * size)) == list(range(size))


def test_order_depends_on_seed_and_position_alone():
    first = take(order.stream(numbered(50), 0), 0, 100)
    again = order.stream(numbered(50), 0)
    assert [again[position]["n"] for position in reversed(range(100))] == first[::-1]
    assert first[:50] != first[50:]
    assert take(order.stream(numbered(50), 1), 0, 50) not in (first[:50], first[50:])


def test_order_is_the_same_in_every_release():
    """Resumed runs rely on it."""
    assert take(order.stream(numbered(10), 0), 0, 10) == [3, 0, 2, 6, 5, 7, 9, 1, 4, 8]


def test_all_orders_are_equally_likely():
    stream = order.stream(numbered(4), 0)
    counts = Counter(tuple(take(stream, 4 * epoch, 4 * epoch + 4)) for epoch in range(720))
    observed = [counts[order] for order in itertools.permutations(range(4))]
    assert stats.chisquare(observed).pvalue > 0.001


def test_a_huge_source_is_shuffled_from_end_to_end_without_a_table():
    stream = order.stream(range(10**15), 0)
    assert stats.kstest([stream[p] / 10**15 for p in range(500)], "uniform").pvalue > 0.001


def test_without_shuffling_the_order_is_the_files():
    stream = order.stream(numbered(3), 5, shuffle=False)
    assert take(stream, 0, 7) == [0, 1, 2, 0, 1, 2, 0]
    assert stream.locate(4) == "row 2"


def test_a_mixture_as_plain_rows_is_its_sources_end_to_end():
    rows = mix(a=(2, 1.0), b=(1, 0.0))
    assert [(row["source"], row["n"]) for row in rows] == [("a", 0), ("a", 1), ("b", 0)]
    assert data.locate(rows, -1) == "row 1 (source b)"


def test_a_mixture_is_drawn_by_weight_and_each_source_has_its_own_epochs():
    sizes, shares = {"a": 7, "b": 40, "c": 7}, {"a": 0.6, "b": 0.1, "c": 0.3}
    rows = mix(first=(5, 0.0), **{n: (sizes[n], shares[n]) for n in sizes}, last=(5, 0.0))
    drawn = list(itertools.islice(order.stream(rows, 0), 1400))
    for end in (10, 33, 1400):
        counts = Counter(row["source"] for row in drawn[:end])
        assert counts.keys() == shares.keys()
        assert all(abs(counts[name] - share * end) < 2 for name, share in shares.items())
    orders = {name: [row["n"] for row in drawn if row["source"] == name] for name in sizes}
    for name, size in sizes.items():
        for start in (0, size, 2 * size):
            assert sorted(orders[name][start : start + size]) == list(range(size))
    assert orders["a"][:21] != orders["c"][:21]


def test_a_mixture_inside_another_keeps_its_weights():
    inner = Component(mix, {"x": (1, 3.0), "y": (9, 1.0)}, 1.0)
    stream = order.stream(data.mixture({"in": inner, "out": Component(numbered, {}, 1.0)}), 0)
    counts = Counter(
        (row["source"], row.get("original_source")) for row in map(stream.__getitem__, range(80))
    )
    assert counts == {("in", "x"): 30, ("in", "y"): 10, ("out", None): 40}


def test_a_mixture_from_a_config(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.csv").write_text(f"question,answer\n{name}?,1\n")
    members = {name: use(data.load, path=f"{tmp_path}/{name}.csv") for name in "ab"}
    config = use(data.mixture, sources=weighted(**members))
    override(config, {"sources.a.weight": "3"})
    rows = parse(Component, json.loads(json.dumps(dump(parse(Component, config)))))()
    stream = order.stream(rows, 0)
    assert "".join(stream[position]["prompt"] for position in range(4)) == "a?a?a?b?"
    assert stream.locate(3) == f"{tmp_path}/b.csv, line 2 (source b)"


@pytest.mark.parametrize(
    "members", [{}, {"a": (1, 0.0)}, {"a": (1, 2.0), "b": (1, -1.0)}, {"a": (0, 1.0)}]
)
def test_a_mixture_that_cannot_be_drawn_is_refused(members):
    with pytest.raises(InputError, match="mixture"):
        mix(**members)


def test_a_stream_needs_rows():
    with pytest.raises(InputError, match="no rows"):
        order.stream([], 0)
