"""Configs: editable `ConfigDict`s that are parsed into frozen, typed settings before a run.

The public names are for annotating the options of your own functions.
"""

from rlx.config.components import Component, Part
from rlx.config.components import chain as chain
from rlx.config.components import use as use
from rlx.config.components import weighted as weighted
from rlx.config.dumping import as_config as as_config
from rlx.config.dumping import differences as differences
from rlx.config.dumping import dump as dump
from rlx.config.names import Column, EncoderName, JudgeName, ModelName, RewardName, ScorerName, Word
from rlx.config.overrides import override as override
from rlx.config.references import load_file as load_file
from rlx.config.references import reference as reference
from rlx.config.references import resolve as resolve
from rlx.config.settings import Share
from rlx.config.settings import Weighted as Weighted
from rlx.config.settings import parse as parse

__all__ = [
    "Column",
    "Component",
    "EncoderName",
    "JudgeName",
    "ModelName",
    "Part",
    "RewardName",
    "ScorerName",
    "Share",
    "Word",
]
