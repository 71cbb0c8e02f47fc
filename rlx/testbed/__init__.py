"""Generated tasks that a tiny decoder learns in seconds, with their rewards and true labels.

A row has a `prompt`, an `answer`, a `difficulty`, and as `completion` an imperfect demonstration.
"""

from rlx.testbed.mental_arithmetic import arithmetic
from rlx.testbed.ordering import flattered, flourishes, quality, sorting, sorting_pairs
from rlx.testbed.running_sums import (
    correct,
    filler,
    solved_sums,
    sound_steps,
    step_labels,
    steps_of,
    sums,
    true_steps,
    truly_labelled,
)

__all__ = [
    "arithmetic",
    "correct",
    "filler",
    "flattered",
    "flourishes",
    "quality",
    "solved_sums",
    "sorting",
    "sorting_pairs",
    "sound_steps",
    "step_labels",
    "steps_of",
    "sums",
    "true_steps",
    "truly_labelled",
]
