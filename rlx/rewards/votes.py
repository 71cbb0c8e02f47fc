"""What counts as the same answer in a majority vote. It never looks at the right one."""

from collections.abc import Hashable

from rlx.config import Component
from rlx.rewards.choices import chosen_letters, multiple_choice
from rlx.rewards.extraction import text_answers
from rlx.rewards.mathematics import canonical_answers, math
from rlx.rewards.protocol import Sample
from rlx.rewards.text import exact_match, f1, words


def vote(reward: Component, sample: Sample, mark: str = "") -> Hashable | None:
    """The answer as `reward` would extract it, or else all after any `mark`. None for none."""
    text = sample.completion
    if reward.fn is math:
        return frozenset(canonical_answers(text, reward.options.get("strict", False))) or None
    if reward.fn is multiple_choice:
        return frozenset(chosen_letters(text, sample.row.get("choices"))) or None
    if reward.fn in (exact_match, f1):
        return frozenset(" ".join(words(answer)) for answer in text_answers(text)) - {""} or None
    return " ".join((text.partition(mark)[2] if mark and mark in text else text).split()) or None
