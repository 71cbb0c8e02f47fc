"""Tasks on generated images, with their true counts, boxes, tables and times.

A row's `completion` is a demonstration that is wrong with the chance `errors`. Every answer is
drawn evenly, so without the image it is a guess.
"""

import random
from collections.abc import Callable, Sequence
from typing import Literal, TypeVar

from pydantic import PositiveInt

from rlx.config import Share
from rlx.data.rows import Part, Row
from rlx.rewards.extraction import answer_part
from rlx.testbed import drawing
from rlx.testbed.drawing import COLOURS, KINDS, Shape, scatter, scene, spell_box, stored
from rlx.testbed.problems import below

T = TypeVar("T")


def generate(name: str, part: Part, count: int, make: Callable[[random.Random], Row]) -> list[Row]:
    """Each row has a generator of its own. Scenes are few, so some held-out ones are not new."""
    return [make(random.Random(f"{name}:{part}:{index}")) for index in range(count)]


def pick(rng: random.Random, options: Sequence[T]) -> T:
    return options[below(rng, len(options))]


def slip(rng: random.Random, right: T, options: Sequence[T], errors: float) -> T:
    """With the chance `errors`, any of the options."""
    return pick(rng, options) if rng.random() < errors else right


def nudged(rng: random.Random, box: Sequence[int], errors: float) -> list[int]:
    """With the chance `errors`, moved by up to half a cell each way."""
    shift = [4 * slip(rng, 0, (-1, 0, 1), errors) for _ in "xy"] * 2
    return [min(max(x + d, 0), drawing.SIDE) for x, d in zip(box, shift, strict=True)]


def correct(completion: str, answer: str) -> float:
    return float(answer_part(completion).strip() == answer)


def names(
    part: Part = "train",
    count: PositiveInt = 1024,
    errors: Share = 0.5,
    asked: Literal["colour", "kind"] = "colour",
) -> list[Row]:
    """The colour or the kind of one shape."""

    def make(rng: random.Random) -> Row:
        (shape,) = scatter(rng, pick(rng, [*COLOURS]), largest=2)
        answer, options = getattr(shape, asked), KINDS if asked == "kind" else "".join(COLOURS)
        reply = slip(rng, answer, options, errors)
        row = {"prompt": asked, "answer": answer, "completion": reply, "box": shape.box}
        return row | {"images": stored(scene([shape]))}

    return generate("names", part, count, make)


def counts(
    part: Part = "train", count: PositiveInt = 1024, errors: Share = 0.5, most: PositiveInt = 6
) -> list[Row]:
    """How many shapes there are, from 1 to `most`."""

    def make(rng: random.Random) -> Row:
        number = 1 + below(rng, min(most, 16))
        shapes = scatter(rng, [pick(rng, [*COLOURS]) for _ in range(number)])
        reply = slip(rng, number, range(1, most + 1), errors)
        row = {"prompt": "count", "answer": str(number), "completion": str(reply)}
        return row | {"images": stored(scene(shapes)), "boxes": [each.box for each in shapes]}

    return generate("counts", part, count, make)


def boxes(
    part: Part = "train", count: PositiveInt = 1024, errors: Share = 0.5, others: int = 1
) -> list[Row]:
    """The box of the red shape, among so many `others`."""

    def make(rng: random.Random) -> Row:
        shapes = scatter(rng, ["r", *(pick(rng, "gb") for _ in range(others))], largest=2)
        box = shapes[0].box
        row = {"prompt": "red", "box": box, "answer": spell_box(box), "small": shapes[0].cells == 1}
        reply = spell_box(nudged(rng, box, errors))
        return row | {"completion": reply, "images": stored(scene(shapes))}

    return generate("boxes", part, count, make)


def charts(
    part: Part = "train", count: PositiveInt = 1024, errors: Share = 0.5, colours: str = "rgby"
) -> list[Row]:
    """The sum of a chart's two values."""

    def make(rng: random.Random) -> Row:
        values, kind = [1 + below(rng, 4) for _ in "ab"], pick(rng, ("bar", "dot"))
        image = drawing.chart(values, kind, pick(rng, colours))
        reply = slip(rng, sum(values), range(2, 9), errors)
        row = {"prompt": "sum", "answer": str(sum(values)), "completion": str(reply), "kind": kind}
        table = [["x", "y"], *zip("ab", values, strict=True)]
        return row | {"images": stored(image), "table": list(map(list, table)), "values": values}

    return generate("charts", part, count, make)


def markdown(rows: Sequence[Sequence[int]]) -> str:
    return "\n".join("|".join(map(str, row)) for row in rows)


def tables(part: Part = "train", count: PositiveInt = 1024, errors: Share = 0.3) -> list[Row]:
    """A table of 2 x 2 digits, as Markdown. Each cell of a demonstration may be wrong."""

    def make(rng: random.Random) -> Row:
        rows = [[below(rng, 4) for _ in range(2)] for _ in range(2)]
        reply = markdown([[slip(rng, x, range(4), errors) for x in row] for row in rows])
        row = {"prompt": "read", "table": rows, "answer": markdown(rows), "completion": reply}
        return row | {"images": stored(drawing.table(rows))}

    return generate("tables", part, count, make)


def path(rng: random.Random, frames: int = 4) -> list[Shape]:
    """A shape that moves a cell to the right or left in each frame."""
    (shape,), step = scatter(rng, pick(rng, "gb")), pick(rng, (1, -1))
    return [shape._replace(x=n % 4 if step > 0 else 3 - n % 4) for n in range(frames)]


def clips(
    part: Part = "train", count: PositiveInt = 1024, errors: Share = 0.5, frames: PositiveInt = 4
) -> list[Row]:
    """When a moving shape is red: one frame or two, where frame n lasts from n to n + 1."""

    def make(rng: random.Random) -> Row:
        shapes, start = path(rng, frames), below(rng, frames)
        end, kind = min(start + 1 + below(rng, 2), frames), shapes[0].kind
        shapes[start:end] = [each._replace(colour="r") for each in shapes[start:end]]
        said = slip(rng, start, range(frames), errors)
        row = {"prompt": "when", "intervals": [[start, end]], "answer": f"[{start},{end}]"}
        reply = f"[{said},{said + end - start}]"
        video = stored(*(scene([each]) for each in shapes))
        return row | {"completion": reply, "video": video, "kind": kind, "box": shapes[start].box}

    return generate("clips", part, count, make)
