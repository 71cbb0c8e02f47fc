"""Adding small digits modulo 10, a step for each: `3+2+1  ` is answered by `3;5;6;=6`.

A step ends with `;`, and the step `.;` is filler, which changes nothing. Prompts are padded to one
width, so that a term lies at a fixed distance from its step: a tiny decoder learns that quickly.
"""

import itertools
import random
import string
from collections.abc import Iterable, Iterator

from pydantic import PositiveInt

from rlx.config import Share
from rlx.data.replies import split_steps
from rlx.data.rows import Part, Row
from rlx.data.solutions import OUTCOME, unlabelled
from rlx.rewards.protocol import stepwise
from rlx.testbed.problems import Length, below, problems, spell

BASE = 10
TERMS = 4  # With terms up to 9, neither operand alone would hint at a sum, and learning stalls.
FILLER = "."


def sums(
    part: Part = "train",
    count: PositiveInt = 1024,
    longest: Length = 5,
    guesses: Share = 0.3,
    slips: Share = 0.0,
    filler: Share = 0.2,
    yes_or_no: bool = False,
) -> list[Row]:
    """The sum of 3 to `longest` digits; or, `yes_or_no`, whether it ends in 5 or more.

    A share `guesses` of the demonstrations take no step. The others get a share `slips` of their
    steps wrong and carry on from there, and before the answer write filler with the chance
    `filler`, up to three times over.
    """
    rows, answers = [], "nnnnnyyyyy" if yes_or_no else string.digits
    for digits, rng in problems(part, count, min(3, longest), longest, TERMS):
        text, total = work_out(digits, rng, slips, filler)
        if rng.random() < guesses:
            text, total = "", below(rng, BASE)
        rows.append(
            {
                "prompt": "+".join(spell(digits)).ljust(2 * longest - 1),
                "completion": f"{text}={answers[total]}",
                "answer": answers[sum(digits) % BASE],
                "digits": spell(digits),
                "difficulty": len(digits),
            }
        )
    return rows


def correct(completion: str, answer: str) -> float:
    """1 if all that follows the first `=` is the answer, apart from white space."""
    return float(completion.partition("=")[2].strip() == answer)


def steps_of(completion: str) -> list[str]:
    """The steps before the answer, without their `;`."""
    return completion.partition("=")[0].split(";")[:-1]


def step_labels(completion: str, digits: str) -> list[bool]:
    """For each step, whether it follows from the one written before it. Filler does."""
    labels, total, terms = [], 0, iter(digits)
    for step in steps_of(completion):
        term = None if step == FILLER else next(terms, None)
        expected = FILLER if term is None else str((total + int(term)) % BASE)
        labels.append(step == expected)
        total = int(step) if len(step) == 1 and step in string.digits else total
    return labels


def sound_steps(completion: str, digits: str) -> float:
    """The share of the needed steps that are taken before the first wrong one."""
    pairs = zip(steps_of(completion), step_labels(completion, digits), strict=True)
    labels = [label for step, label in pairs if step != FILLER]
    return [*labels, False].index(False) / len(digits)


@stepwise
def true_steps(steps: list[str], digits: str) -> list[float]:
    """1 for each step up to the first that does not follow, and 0 from there on.

    The answer follows if every term has been added and it repeats the last sum.
    """
    found, sound = [], True
    for text in itertools.accumulate(steps):
        taken = [step for step in steps_of(text) if step != FILLER]
        ending = f";={taken[-1]}" if len(taken) == len(digits) and "=" in text else ";"
        is_whole = text.endswith(ending) and text.count("=") == ending.count("=")
        sound = sound and is_whole and all(step_labels(text, digits))
        found.append(float(sound))
    return found


def solved_sums(
    part: Part = "train", count: PositiveInt = 1024, longest: Length = 5, slips: Share = 0.15
) -> list[Row]:
    """Worked sums with `slips`, as `steps` with their true `labels`."""
    rows = sums(part, count, longest, guesses=0.1, slips=slips)
    cut = (unlabelled(row) | {"steps": split_steps(row["completion"], ";")} for row in rows)
    return list(truly_labelled(cut))


def truly_labelled(rows: Iterable[Row]) -> Iterator[Row]:
    """A data step: gives `steps` their true `labels`, and says whether the answer is correct."""
    for row in rows:
        is_right = bool(correct("".join(row["steps"]), row["answer"]))
        yield row | {"labels": true_steps(row["steps"], row["digits"]), OUTCOME: is_right}


def filler(completion: str) -> float:
    """The number of filler steps."""
    return float(steps_of(completion).count(FILLER))


def work_out(digits: list[int], rng: random.Random, slips: float, filler: float) -> tuple[str, int]:
    text, total = "", 0
    for digit in digits:
        slip = 1 + below(rng, BASE - 1) if rng.random() < slips else 0
        total = (total + digit + slip) % BASE
        text += f"{total};"
    pauses = [*(rng.random() < filler for _ in range(3)), False].index(False)
    return text + f"{FILLER};" * pauses, total
