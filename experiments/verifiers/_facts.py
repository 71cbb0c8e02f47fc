"""Recalling two facts: `Ann Bob` asks whether either of them lives in Rio.

A good answer is `Ann in Rio. Bob in Ufa.` and, on a new line, `Answer: yes`. False sentences
often lead to the right answer. Pairs are held out, but every person occurs in training.
"""

import random
import re

from ml_collections import ConfigDict
from pydantic import PositiveInt
from rlx.configs._toys import tiny_on

from rlx import recipes, rewards, use, weighted
from rlx.config import Share
from rlx.data import Part, Row
from rlx.testbed.problems import below, problems

PEOPLE = ("Ann", "Bob", "Cal", "Dan", "Eva", "Fay", "Gus", "Hal", "Ida", "Joe", "Kim", "Lou")
TOWNS = ("Rio", "Ufa", "Pau")
HOMES = {person: TOWNS[index % len(TOWNS)] for index, person in enumerate(PEOPLE)}


def couples(part: Part = "train", count: PositiveInt = 1024, slips: Share = 0.35) -> list[Row]:
    """A share `slips` of the demonstrated sentences name a wrong town, and the answer follows."""
    rows = []
    for pair, rng in problems(part, count, 2, 2, len(PEOPLE)):
        first, second = people = [PEOPLE[index] for index in pair]
        said = [_elsewhere(p, rng) if rng.random() < slips else HOMES[p] for p in people]
        sentences = f"{first} in {said[0]}. {second} in {said[1]}."
        rows.append(
            {
                "prompt": f"{first} {second}",
                "completion": f"{sentences}\nAnswer: {_verdict(said)}",
                "answer": _verdict([HOMES[person] for person in people]),
            }
        )
    return rows


def corpus() -> list[str]:
    """Passages that are a noisy guide: each home has 3 to 40, and a visit elsewhere up to 6."""
    texts = []
    for person, home in HOMES.items():
        rng = random.Random(person)
        texts += [f"{person} lives in {home}."] * (3 + below(rng, 38))
        texts += [f"{person} once went to {_elsewhere(person, rng)}."] * below(rng, 7)
    return texts


def false_sentences(completion: str) -> float:
    """How many sentences before the answer are anything but a true fact. It reads no corpus."""
    sentences = [s.strip() for s in re.split(r"[.\n]", completion.partition("Answer:")[0])]
    true = {f"{person} in {home}" for person, home in HOMES.items()}
    return float(sum(sentence not in true for sentence in sentences if sentence))


def _elsewhere(person: str, rng: random.Random) -> str:
    others = [town for town in TOWNS if town != HOMES[person]]
    return others[below(rng, len(others))]


def _verdict(towns: list[str]) -> str:
    return "yes" if TOWNS[0] in towns else "no"


def recipe(base: str) -> ConfigDict:
    """The base recipe. In `tiny`, this task takes the place of the sums."""
    if base != "tiny":
        return recipes.load(base)
    config = tiny_on(couples, prompt_tokens=16, reply_tokens=36)
    config.evaluation.data.count = 32  # Few pairs are held out, so more would only repeat them.
    config.reply.step_end = r"\.\s"
    config.reply.answer_mark = "Answer:"
    config.rewards = weighted(
        correct=rewards.exact_match,
        cooccurrence=use(rewards.cooccurrence, corpus=corpus, weight=0.0),
        false_sentences=use(false_sentences, weight=0.0),
    )
    return config
