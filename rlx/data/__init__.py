"""Users' data as rows with a `prompt`: sources, the steps that change them, and their columns."""

from rlx.data import datasets, images, labels, pairs, replies, solutions, steps
from rlx.data.columns import as_text, lookup, structured
from rlx.data.loading import load
from rlx.data.order import mixture
from rlx.data.pipelines import pipeline
from rlx.data.prompts import Messages, Prompt, as_messages
from rlx.data.rows import Part, Row, Rows, locate
from rlx.data.sources import read

__all__ = [
    "Messages",
    "Part",
    "Prompt",
    "Row",
    "Rows",
    "as_messages",
    "as_text",
    "datasets",
    "images",
    "labels",
    "load",
    "locate",
    "lookup",
    "mixture",
    "pairs",
    "pipeline",
    "read",
    "replies",
    "solutions",
    "steps",
    "structured",
]
