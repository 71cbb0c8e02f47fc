"""Changes that hold for a whole recipe: all its stages, and both parts of its data."""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from rlx.config.components import section, sections_in
from rlx.config.stages import stage_of
from rlx.errors import InputError

_LOAD = "rlx.data:load"


def start_from(config: ConfigDict, model: str) -> None:
    """Replaces the model that the recipe starts from, in each job that names it."""
    jobs = [node for node in sections_in(config) if "job" in node and "model" in node]
    stages = {name: stage for job in jobs for name, stage in job["stages"].items()}
    first = config["model"]["name"]
    while (stage := stage_of(first)) in stages:
        first = stages.pop(stage)["model"]["name"]
    for job in jobs:
        if job["model"]["name"] == first:
            job["model"]["name"] = model


def read_files_as(config: ConfigDict, template: str | None, columns: Mapping[str, str]) -> None:
    if not (sources := file_sources(config)):
        raise InputError(
            "A template or a column needs a recipe that reads a file, as rl:FILE does."
        )
    for source in sources:
        if template is not None:
            source["template"] = template
        if columns:
            source["columns"] = section({**(source.get("columns") or {}), **columns})


def file_sources(config: Any) -> list[Any]:
    """Each `data.load` in a config, or in a dump, that reads the user's data and not a stage's."""
    loads = (node for node in sections_in(config) if node.get("fn") == _LOAD)
    return [node for node in loads if not stage_of(str(node.get("path")))]
