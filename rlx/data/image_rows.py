"""A row's images: finding them in its columns and messages, and placing them in its texts."""

import contextlib
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from pydantic import PositiveInt

from rlx.data import images
from rlx.data.columns import as_text, structured
from rlx.data.images import MARKER, Picture, Size, map_texts, texts_in
from rlx.data.prompts import with_prompt
from rlx.data.rows import Row
from rlx.data.templates import Template
from rlx.errors import InputError

COLUMNS = ("image", "images", "video")

_TEXTS = ("prompt", "completion", "chosen", "rejected", "completions")
_PLACEHOLDER = re.compile("<image>|<video>")


@dataclass(frozen=True)
class ImageSettings:
    processor: dict[str, Any] = field(default_factory=dict)  # Replaces the model's own options.
    max_pixels: PositiveInt = images.MAX_PIXELS  # A larger file is refused before it is decoded.
    frames: PositiveInt = 8  # Of a video at most, evenly spaced.
    # What the model's coordinates count: a number N is 0 to N on both axes.
    coordinates: Literal["auto", "original", "resized"] | PositiveInt = "auto"
    unseen: Literal["refuse", "drop"] = "refuse"  # Images, if the model has no vision tower.


def has_images(row: Row) -> bool:
    return any(not _is_blank(row.get(name)) for name in COLUMNS)


def beside(location: str, row: Row) -> Row:
    """With the images' relative paths taken from the folder of the data at `location`."""
    row = _without_parts(row, _TEXTS if "prompt" in row else ("messages", *_TEXTS))
    if not has_images(row) and not (isinstance(row.get("mask"), str) and _is_file(row["mask"])):
        return dict(row)
    folder = re.split(r"[*?[]", location)[0]
    folder = folder if os.path.isdir(folder) else os.path.dirname(folder)
    return row | {name: _located(folder, row[name]) for name in (*COLUMNS, "mask") if name in row}


def inline_images(row: Row) -> Row:
    """The columns that the images inside a source's messages would fill."""
    if has_images(row) or not any(isinstance(row.get(n), list) for n in ("messages", *_TEXTS)):
        return {}
    with contextlib.suppress(InputError):  # Reading the row itself will say what is wrong.
        row = _without_parts(with_prompt(row))
    return {name: row[name] for name in COLUMNS if name in row}


def prompt_from(template: Template, row: Row) -> str:
    """The filled template, in which `{image}` is a placeholder, and not the file's name."""
    counts = {name: len(_stills({name: row[name]})) for name in ("image", "images") if name in row}
    stills = {name: "<image>" * count for name, count in counts.items()}
    video = {} if _is_blank(row.get("video")) else {"video": "<video>"}
    return template.fill(row | stills | video)


def detached(row: Row) -> Row:
    """Without its images. Placeholders stay where they were."""
    row = row | {
        n: map_texts(lambda x: MARKER.sub("<image>", x), row[n]) for n in _TEXTS if n in row
    }
    return {name: value for name, value in row.items() if name not in COLUMNS}


def attach(
    row: Row, settings: ImageSettings | None = None, frame: Callable[[Size], Size] | None = None
) -> Row:
    """The row with each image's marker in its texts, and all their sources in `images`.

    It also gets the first one's `image_size`, and its `image_frame` in the model's coordinates.
    Attaching it again only checks it.
    """
    texts = _texts(row := _without_parts(row))
    marked = {found[0] for text in texts for found in MARKER.finditer(text)}
    if not marked and not has_images(row):
        return row
    # A marked row has met its run's limit, which may be above the default.
    settings = settings or ImageSettings(max_pixels=2**62 if marked else images.MAX_PIXELS)
    stills = [images.picture(each, settings.max_pixels) for each in _stills(row)]
    clip = [] if marked or _is_blank(row.get("video")) else _clip(row["video"], settings)
    if clip and stills[-len(clip) :] == clip:  # It was attached before, and has a new prompt.
        del stills[-len(clip) :]
    if lost := marked - set(map(str, stills)):
        raise InputError(f"The row shows {min(lost)}, which is not among its `images`.")
    row = row if marked else _placed(row, texts, stills, clip)
    every = [*stills, *clip]
    first = next((own for text in _texts(row) for own in images.pictures_in(text)), every[0])
    row = {name: value for name, value in row.items() if name != "image"}
    row |= {"images": [own.source for own in every], "image_size": list(first.size)}
    if clip and not isinstance(row["video"], str):
        row["video"] = list(map(images.as_source, images.frames(structured(row["video"]))))
    return row | ({"image_frame": list(frame(first.size))} if frame else {})


def check_filled(row: Row) -> None:
    """Of an attached row. A model that sees would take a bare placeholder for an image's token."""
    if any(map(_PLACEHOLDER.search, texts_in(row.get("prompt")))):
        raise InputError(
            "The prompt has a placeholder for an image, but the row has nothing in "
            f"{', '.join(COLUMNS)}. Its columns: {', '.join(row)}."
        )


def _located(folder: str, value: Any) -> Any:
    if isinstance(value := structured(value), list):
        return [_located(folder, each) for each in value]
    if isinstance(value, dict) and not value.get("bytes") and value.get("path"):
        value = value["path"]
    if not isinstance(value, str) or re.match(r"data:|\w+://|~|$", value := value.strip()):
        return value
    path = os.path.join(os.path.expanduser(folder), value)
    return value if not os.path.exists(path) and os.path.exists(value) else path


def _stills(row: Row) -> list[Any]:
    found = []
    for name in ("image", "images"):
        if not _is_blank(value := structured(row.get(name))):
            found += value if isinstance(value, list) else [value]
    return found


def _clip(video: Any, settings: ImageSettings) -> list[Picture]:
    every = images.frames(structured(video), settings.max_pixels)
    count = min(settings.frames, len(every))
    chosen = ((np.arange(count) + 0.5) * len(every) / count).astype(int)
    return [images.picture(every[n], settings.max_pixels) for n in chosen]


def _placed(row: Row, texts: list[str], stills: list[Picture], clip: list[Picture]) -> Row:
    """Images without a placeholder go before the user's first words."""
    wanted = {"<image>": list(map(str, stills)), "<video>": ["".join(map(str, clip))] * bool(clip)}
    before = ""
    for name, own in wanted.items():
        if (count := sum(text.count(name) for text in texts)) == 0:
            before += "".join(own)
        elif count != len(own):
            raise InputError(
                f"The row has {len(own)} {name[1:-1]}(s), but {count} {name} for them."
            )

    def fill(text: str) -> str:
        return _PLACEHOLDER.sub(lambda found: wanted[found[0]].pop(0), text)

    row = row | {name: map_texts(fill, row[name]) for name in _TEXTS if name in row}
    if not isinstance(prompt := row.get("prompt") or "", list):
        return row | {"prompt": before + as_text(prompt)}
    n = next((n for n, turn in enumerate(prompt) if turn.get("role") == "user"), 0)
    first = prompt[n] | {"content": before + as_text(prompt[n].get("content"))}
    return row | {"prompt": [*prompt[:n], first, *prompt[n + 1 :]]}


def _without_parts(row: Row, names: Sequence[str] = _TEXTS) -> Row:
    """A message of typed parts becomes text with placeholders, if the row has any image."""
    inline, shown = list[Any](), 0

    def part(own: Any) -> str:
        nonlocal shown
        kind = own.get("type") if isinstance(own, dict) else None
        if kind not in ("image", "image_url", "video"):
            return as_text(own.get("text") if kind == "text" else own)
        given = next((own[key] for key in (kind, "url", "path") if own.get(key) is not None), None)
        given = given.get("url", given) if isinstance(given, dict) else given
        inline.extend([] if given is None else [(kind, given)])
        shown += 1
        return "<video>" if kind == "video" else "<image>"

    changed = row | {name: _join_parts(part, row[name]) for name in names if name in row}
    if inline and has_images(row):
        raise InputError("The row has images both inside its messages and in a column.")
    for kind, given in inline:
        own = {"video": given} if kind == "video" else {"images": [*_stills(changed), given]}
        changed |= own
    if shown and not has_images(changed):
        raise InputError("A message has an image part, but the row has no `images`.")
    return changed if has_images(changed) else row


def _join_parts(text_of: Callable[[Any], str], value: Any) -> Any:
    if isinstance(value, dict) and isinstance(value.get("content"), list):
        return value | {"content": "".join(map(text_of, value["content"]))}
    return [_join_parts(text_of, each) for each in value] if isinstance(value, list) else value


def _texts(row: Row) -> list[str]:
    return texts_in([row.get(name) for name in _TEXTS])


def _is_file(text: str) -> bool:
    return bool(re.fullmatch(r".+\.(png|jpe?g|gif|bmp|tiff?|webp)\s*", text, re.IGNORECASE))


def _is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip() in ("", "[]")
    return value is None or (isinstance(value, list | float) and (not value or value != value))
