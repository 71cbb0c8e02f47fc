"""The manual's map of papers lists every experiment once, in the order that it announces."""

import re
from pathlib import Path

from rlx import recipes

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/choosing-a-reward.md").read_text()
ROW = re.compile(r"^\| (\w+) \| (\w+) \| \[(\w+)\]\(\.\./(experiments/\S+\.py)\) \|", re.MULTILINE)
GRANULARITIES = ["Reply", "Step", "Turn", "Token"]
USES = ["RL", "Tuning", "Search", "Scorer", "Study"]


def test_every_experiment_stands_in_the_map_exactly_once():
    listed = sorted(name for _, _, name, _ in ROW.findall(PAGE))
    assert listed == sorted(recipes.shipped("experiments"))


def test_each_row_links_to_the_file_of_its_experiment():
    links = {name: ROOT / path for _, _, name, path in ROW.findall(PAGE)}
    assert links == {file.stem: file for file in ROOT.glob("experiments/*/[!_]*.py")}


def test_each_source_is_ordered_by_granularity_and_then_by_use():
    sources = PAGE.split("\n### ")[1:]
    assert sources
    for source in sources:
        places = [(GRANULARITIES.index(row[0]), USES.index(row[1])) for row in ROW.findall(source)]
        assert places and places == sorted(places), source.partition("\n")[0]
