"""Users' data as rows with a `prompt`, in an order that depends on seed and position alone."""

from rlx.data import pairs, replies, solutions, steps
from rlx.data.columns import column_name
from rlx.data.loading import load
from rlx.data.order import Stream, mixture, stream
from rlx.data.pipelines import pipeline
from rlx.data.rows import Row, Rows, locate
from rlx.data.sources import read

__all__ = [
    "Row",
    "Rows",
    "Stream",
    "column_name",
    "load",
    "locate",
    "mixture",
    "pairs",
    "pipeline",
    "read",
    "replies",
    "solutions",
    "steps",
    "stream",
]
