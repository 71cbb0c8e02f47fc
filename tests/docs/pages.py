"""Reading the README and the manual: their blocks, headings and links."""

import collections
import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
MANUAL = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
_SUFFIXES = {"python": "py", "csv": "csv", "jsonl": "jsonl"}


class Block(NamedTuple):
    place: str  # Its page and heading, as in `data.md#mixtures`. A second one there ends in `/2`.
    language: str
    text: str
    file: str | None  # The name under which the reader saves it.


def prose(text):
    return _FENCED.sub("", text)


def anchors(text):
    """Of each heading, as GitHub makes them."""
    found, seen = [], collections.Counter()
    for title in re.findall(r"^#+ (.*)", prose(text), re.MULTILINE):
        anchor = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
        found.append(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
        seen[anchor] += 1
    return found


def blocks(page, language=None):
    text, found, seen = page.read_text(), [], collections.Counter()
    start = 0
    for match in _FENCED.finditer(text):
        kind, body = match.groups()
        place = f"{page.name}#{anchors(text[: match.start()])[-1]}"
        seen[place, kind] += 1
        if seen[place, kind] > 1:
            place += f"/{seen[place, kind]}"
        found.append(Block(place, kind, body, _file_name(kind, body, text[start : match.start()])))
        start = match.end()
    return [block for block in found if language in (None, block.language)]


def _file_name(language, body, introduction):
    """From a comment on the block's first line, or else from the text that leads up to it."""
    if not (suffix := _SUFFIXES.get(language)):
        return None
    named = re.findall(rf"\A# (\w+\.{suffix})\b", body)
    named = named or re.findall(rf"`(\w+\.{suffix})`", introduction)
    return named[-1] if named else None


def in_manual(language):
    return {block.place: block for page in MANUAL for block in blocks(page, language)}


def save_files(place, folder):
    """Saves what a reader of that page would have."""
    (page,) = (page for page in MANUAL if page.name == place.partition("#")[0])
    for block in reversed(blocks(page)):  # The first block of a name is the whole file.
        if block.file:
            (folder / block.file).write_text(block.text)


def links(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page.read_text()))
    return [link for link in re.findall(r"\]\(([^)\s]+)\)", text) if "://" not in link]
