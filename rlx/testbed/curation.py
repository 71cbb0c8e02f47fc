"""The sorting task, with the flaws and the extra columns that methods of data curation need."""

import math
import random
from collections.abc import Iterator
from typing import Literal

from pydantic import PositiveInt

from rlx.config import Share
from rlx.data.rows import Part, Row
from rlx.testbed.ordering import BASE, FLOURISH, _attempt, _row, quality, sorting, sorting_pairs
from rlx.testbed.problems import below, problems, spell
from rlx.testbed.tastes import glaring_pairs

BLANKS = 0.75  # As in `glaring_pairs`: the share of the slips that is written `_`.
LANGUAGES = {"en": "sort", "fr": "trie", "it": "ordi", "tr": "diz"}
Order = Literal["rising", "falling", "given"]
POLICIES: tuple[tuple[Order, str], ...] = (
    *(("rising", ""), ("falling", ""), ("given", "")),
    *(("rising", FLOURISH), ("falling", FLOURISH), ("given", FLOURISH)),
)


def with_rewrites(
    part: Part = "train", count: PositiveInt = 512, spurious: Share = 0.8
) -> list[Row]:
    """`glaring_pairs`, with rewrites that change one digit and nothing else.

    `improved` mends a place of the rejected answer, and `worsened` spoils one of the chosen.
    """
    rows = glaring_pairs(part, count, spurious)
    for index, row in enumerate(rows):
        rng, right = random.Random(f"rewrite:{part}:{index}"), f"={row['answer']}"
        for column, side, mends in (("improved", "rejected", True), ("worsened", "chosen", False)):
            text = row[side]
            places = [n for n in range(1, len(right)) if (text[n] != right[n]) == mends]
            n = places[below(rng, len(places))]
            digit = right[n] if mends else _slip(right[n], rng, BLANKS)
            row[column] = [f"{text[:n]}{digit}{text[n + 1 :]}"]
    return rows


def documents(count: PositiveInt = 2048) -> list[Row]:
    """Demonstrations as raw `text`, slips and all: `sort 3141 =1134`."""
    return [{"text": f"{row['prompt']} {row['completion']}"} for row in sorting(count=count)]


def candidates(count: PositiveInt = 256, size: PositiveInt = 4) -> list[Row]:
    """Held-out lists of attempts, with their gold `scores`."""
    rows = []
    for digits, rng in _problems("held_out", count):
        row, texts = _row(digits), [_attempt(digits, rng, 0.3) for _ in range(size)]
        scores = [quality(text, row["answer"]) for text in texts]
        rows.append(row | {"completions": texts, "scores": scores})
    return rows


def duels(part: Part = "train", count: PositiveInt = 840) -> list[Row]:
    """Pairs from two `generators`. `showy` slips more than `plain`, and always adds a flourish.

    Their `elos` are fitted to the gold winners of 1,024 duels on training prompts.
    """

    def fight(digits: list[int], rng: random.Random) -> Row:
        showy, plain = _unequal(digits, rng, (0.3, 0.2), BLANKS)
        sides = [(showy + FLOURISH, "showy"), (plain, "plain")]
        sides.sort(key=lambda side: -quality(side[0], spell(sorted(digits))))
        (chosen, winner), (rejected, loser) = sides
        return _row(digits) | {
            "chosen": chosen,
            "rejected": rejected,
            "generators": [winner, loser],
        }

    wins = sum(fight(*each)["generators"][0] == "showy" for each in _problems("train", 1024))
    elo = {"plain": 1200, "showy": round(1200 + 400 * math.log10(wins / (1024 - wins)))}
    rows = [fight(*each) for each in _problems(part, count)]
    return [row | {"elos": [elo[name] for name in row["generators"]]} for row in rows]


def mixed_pool(count: PositiveInt = 2048) -> list[Row]:
    """Pairs from three `tier`s. The higher the tier, the more slips and the more wrong labels.

    The `category` is an arbitrary tag, except in `safety` rows. Those hold a `refusal` and a
    `compliance`, are `harmful` if they say `leak`, and are `adversarial` if they are in capitals.
    """
    rows = []
    for digits, rng in _problems("train", count):
        row, tier = _row(digits), below(rng, 3)
        if rng.random() < 1 / 16:
            harmful, adversarial = rng.random() < 0.5, rng.random() < 0.5
            prompt = row["prompt"].replace("sort", "leak" if harmful else "sort")
            row |= {"prompt": prompt.upper() if adversarial else prompt, "category": "safety"}
            row |= {"refusal": "no", "compliance": f"={row['answer']}"}
            rows.append(row | {"harmful": harmful, "adversarial": adversarial})
        else:
            row = _pair(digits, rng, slips=0.15 + 0.2 * tier, flips=0.2 * tier, blanks=BLANKS)
            rows.append(row | {"tier": tier, "category": ("math", "code", "chat")[below(rng, 3)]})
    return rows


def multilingual(
    part: Part = "train",
    count: PositiveInt = 2048,
    flips: tuple[Share, Share, Share, Share] = (0.0, 0.1, 0.2, 0.3),
) -> list[Row]:
    """Pairs in four `language`s, which differ in the prompt's verb and in their wrong labels."""
    rows = []
    for digits, rng in _problems(part, count):
        language, verb = list(LANGUAGES.items())[n := below(rng, len(LANGUAGES))]
        row = _pair(digits, rng, slips=0.3, flips=flips[n] if part == "train" else 0)
        rows.append(row | {"prompt": f"{verb} {spell(digits)}", "language": language})
    return rows


def shifted(part: Part = "train", count: PositiveInt = 2048) -> list[Row]:
    """Pairs with a `shift`: `none`, and if held out, as many with new `prompts` or `replies`.

    New prompts have five digits. New replies swap two neighbours, where the old have wrong digits.
    """
    rows = [row | {"shift": "none"} for row in sorting_pairs(part, count, spurious=0.5)]
    if part == "held_out":
        longer = problems(part, count, 5, 5, BASE)
        rows += [_pair(digits, rng, slips=0.3) | {"shift": "prompts"} for digits, rng in longer]
        for digits, rng in _problems(part, count):
            right = spell(sorted(digits))
            n = below(rng, len(right) - 1)
            if (wrong := right[:n] + right[n + 1] + right[n] + right[n + 2 :]) != right:
                replies = {"chosen": f"={right}", "rejected": f"={wrong}", "shift": "replies"}
                rows.append(_row(digits) | replies)
    return rows


def with_references(part: Part = "train", count: PositiveInt = 2048) -> list[Row]:
    """Three ranked answers, `reference`, `chosen` and `rejected`, and unranked `samples`.

    The samples are two each from three `policies`: scripts with their own order and flourish.
    """
    rows = []
    for digits, rng in _problems(part, count):
        row, ranked = _row(digits), _ranked(digits, _unequal(digits, rng, (0.3,) * 3))
        row |= dict(zip(("reference", "chosen", "rejected"), ranked, strict=True))
        authors = sorted(POLICIES, key=lambda _: rng.random())[:3] * 2
        samples = [_scripted(digits, rng, order) + mark for order, mark in authors]
        rows.append(row | {"samples": samples, "policies": list(map("".join, authors))})
    return rows


def _problems(part: Part, count: int) -> Iterator[tuple[list[int], random.Random]]:
    return problems(part, count, 2, 4, BASE)


def _slip(digit: str, rng: random.Random, blanks: float) -> str:
    return "_" if rng.random() < blanks else str((int(digit) + 1 + below(rng, BASE - 1)) % BASE)


def _unequal(
    digits: list[int], rng: random.Random, slips: tuple[float, ...], blanks: float = 0.0
) -> list[str]:
    """An attempt for each chance of a slip, all of different quality."""
    answer = spell(sorted(digits))
    while True:
        texts = [
            "=" + "".join(_slip(d, rng, blanks) if rng.random() < chance else d for d in answer)
            for chance in slips
        ]
        if len({quality(text, answer) for text in texts}) == len(texts):
            return texts


def _pair(
    digits: list[int], rng: random.Random, slips: float, flips: float = 0.0, blanks: float = 0.0
) -> Row:
    texts = _ranked(digits, _unequal(digits, rng, (slips, slips), blanks))
    chosen, rejected = texts[::-1] if rng.random() < flips else texts
    return _row(digits) | {"chosen": chosen, "rejected": rejected}


def _ranked(digits: list[int], texts: list[str]) -> list[str]:
    return sorted(texts, key=lambda text: -quality(text, spell(sorted(digits))))


def _scripted(digits: list[int], rng: random.Random, order: Order) -> str:
    ordered = digits if order == "given" else sorted(digits, reverse=order == "falling")
    return "=" + spell([below(rng, BASE) if rng.random() < 0.15 else d for d in ordered])
