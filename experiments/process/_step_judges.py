"""Generative judges of steps that learn from their own answers."""

from collections.abc import Iterable, Iterator

from ml_collections import ConfigDict
from rlx.configs.distill import TEACHER
from rlx.experiments._judges import TaskBench

from rlx import data, use
from rlx.config import Component
from rlx.data.labels import unlabelled
from rlx.data.replies import split_steps
from rlx.judges import form_of
from rlx.judges.parsers import UnreadableError


def first_judge(bench: TaskBench) -> str:
    """On the testbed it is still often wrong."""
    return bench.cold("steps") if bench.is_tiny else TEACHER


def in_steps(rows: Iterable[data.Row], step_end: str, most: int) -> Iterator[data.Row]:
    """A case for each of the first samples. Its `verdict` only says how many steps there are."""
    for row in rows:
        for text, mark in [*zip(row["completions"], row["rewards"]["correct"], strict=True)][:most]:
            if steps := split_steps(text, step_end):
                yield unlabelled(row) | {
                    "steps": steps,
                    "verdict": [1] * len(steps),
                    "solved": mark,
                }


def reviews(
    bench: TaskBench, name: str, config: ConfigDict, attempts: ConfigDict, model: str, shared: bool
) -> ConfigDict:
    """Rows with a model's sampled answers about the steps of those attempts."""
    cases = use(in_steps, step_end=config.reply.step_end, most=2)
    asked = bench.questions(attempts, bench.judge("steps"), cases, critic=None)
    return bench.samples(name, None, model, asked, shared)


def verdicts(row: data.Row, judge: Component) -> list[tuple[str, tuple[float, ...]]]:
    """The row's answers that can be read, with their values."""
    parser, found = form_of(judge).parser, []
    for text in row["completions"]:
        try:
            found.append((text, parser.read(text, len(row["steps"])).values))
        except UnreadableError:
            continue
    return found
