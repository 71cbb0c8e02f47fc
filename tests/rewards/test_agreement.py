"""Slices of the public data sets. benchmarks/verifiers.py runs them whole."""

import pytest

from benchmarks.verifiers import agreement
from rlx.sandbox.isolation import why_not_isolated


@pytest.mark.slow
@pytest.mark.parametrize(
    ("suite", "limit"),
    [("gsm8k", None), ("math500", 30), ("mbpp", 8), ("humaneval", 6), ("spider", 60), ("bfcl", 40)],
)
def test_verdicts_agree_with_the_labels(public_data, suite, limit):
    if suite in ("mbpp", "humaneval") and why_not_isolated():
        pytest.skip(why_not_isolated())
    counts = agreement(suite, public_data, limit)
    assert counts
    assert {group: total - agreed for group, (agreed, total) in counts.items()} == dict.fromkeys(
        counts, 0
    )
