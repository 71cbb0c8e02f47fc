"""Tools that make new images from a row's, and the environment in which a policy calls them.

Images are numbered from 1 as they appear. Coordinates are those that the model uses for the image
in question: see `config.prompts.images.coordinates`.
"""

import dataclasses
from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float
from PIL import Image, ImageDraw
from pydantic import Field, FiniteFloat, PositiveInt

from rlx.data import images
from rlx.data.columns import structured
from rlx.data.image_rows import attach
from rlx.data.images import Picture, Size, markers
from rlx.data.prompts import Prompt
from rlx.data.rows import Row
from rlx.envs.protocol import Step
from rlx.envs.tool_use import Tools
from rlx.errors import InputError

__all__ = ["View", "Workspace", "crop", "draw", "flip", "rotate", "select_frames"]

Box = Annotated[list[FiniteFloat], Field(min_length=4, max_length=4)]
Point = Annotated[list[FiniteFloat], Field(min_length=2, max_length=2)]
Affine = Float[np.ndarray, "3 3"]


class View(NamedTuple):
    """An image in a workspace, and how it lies on the given image that it was made from."""

    picture: Picture
    origin: int  # The number of the given image that it was made from.
    to_origin: Affine  # From its pixels to those of that image.
    drawn: tuple[tuple[float, ...], ...] = ()  # The points marked on it, in the origin's pixels.

    @property
    def facts(self) -> dict[str, Any]:
        """As a turn's `info` has them. `box` is the part of the origin that it shows."""
        corners = self.to_origin @ np.array([[0, 0, 1], [*self.picture.size, 1]]).T
        box = [*corners[:2].min(1).tolist(), *corners[:2].max(1).tolist()]
        axes = np.sign(self.to_origin[:2, :2]).astype(int).tolist()
        return {"origin": self.origin, "box": box, "axes": axes, "drawn": [*map(list, self.drawn)]}


@dataclasses.dataclass
class Workspace:
    """An episode's images. A tool of your own gets it as `*, workspace`."""

    views: list[View]
    frame: Callable[[Size], Size]
    video: Any = None

    def __getitem__(self, number: int) -> View:
        if not 1 <= number <= len(self.views):
            raise ValueError(f"the images are numbered from 1 to {len(self.views)}")
        return self.views[number - 1]

    def pixels(self, number: int, coordinates: list[float]) -> list[float]:
        """From the model's x, y, x, y ..., and kept within the image."""
        size = np.array(self[number].picture.size)
        scaled = np.reshape(coordinates, (-1, 2)) * size / self.frame(self[number].picture.size)
        return np.clip(scaled, 0, size).ravel().tolist()

    def add(self, image: Any, parent: int | None = None, to_parent: Any = None, **more: Any) -> str:
        """Keeps a new image, and gives the text that shows it."""
        picture, same = images.picture(image), np.eye(3)
        old = self[parent] if parent else View(picture, len(self.views) + 1, same)
        onward = old.to_origin @ (same if to_parent is None else np.array([*to_parent, [0, 0, 1]]))
        self.views.append(old._replace(picture=picture, to_origin=onward, **more))
        return f"{len(self.views)}:{picture}"


@dataclasses.dataclass
class ImageTools(Tools):
    """`Tools` with a workspace. A turn's `info["views"]` describes the images that it made."""

    def prompt(self, row: Row) -> Prompt:
        if not markers(row := attach(row)):
            raise InputError("Image tools need a row with an image.")
        if any(tool.fn is select_frames for tool in self.tools.values()) and not row.get("video"):
            raise InputError("The tool select_frames needs the column 'video'.")
        return super().prompt(row | {"workspace": ()})

    def reset(self, row: Row, seed: int) -> None:
        shown = enumerate(images.pictures_in(markers(row := attach(row))), start=1)
        views = [View(picture, n, np.eye(3)) for n, picture in shown]
        stated: Any = row.get("image_frame") and tuple(row["image_frame"])
        frame = self.frame or (lambda size: stated or size)
        self.workspace = Workspace(views, frame, structured(row.get("video")))
        super().reset(row, seed)

    def step(self, action: str) -> Step:
        known, step = len(self.workspace.views), super().step(action)
        made = [view.facts for view in self.workspace.views[known:]]
        return dataclasses.replace(step, info={"views": made}) if made else step

    def given(self) -> Row:
        return self.row | {"workspace": self.workspace}


def crop(box: Box, image: PositiveInt = 1, *, workspace: Workspace, zoom: bool = True) -> str:
    """Zooms in on the box [left, top, right, bottom] of an image."""
    left, top, right, bottom = map(round, workspace.pixels(image, box))
    if right <= left or bottom <= top:
        raise ValueError("the box holds no pixel of the image")
    whole, size = workspace[image].picture, np.array([right - left, bottom - top])
    if size.max() > 100 * size.min():
        raise ValueError("the box is too thin")
    wanted = np.maximum((size * min(whole.size / size) if zoom else size).round(), 1).astype(int)
    part = whole.open().crop((left, top, right, bottom))
    x, y = size / wanted
    resized = part.resize(tuple(wanted), Image.Resampling.BICUBIC)
    return workspace.add(resized, image, [[x, 0, left], [0, y, top]])


def rotate(degrees: Literal[90, 180, 270], image: PositiveInt = 1, *, workspace: Workspace) -> str:
    """Turns an image clockwise."""
    old = workspace[image].picture
    width, height = old.size
    back = {
        90: [[0, 1, 0], [-1, 0, height]],
        180: [[-1, 0, width], [0, -1, height]],
        270: [[0, -1, width], [1, 0, 0]],
    }
    return workspace.add(old.open().rotate(-degrees, expand=True), image, back[degrees])


def flip(
    direction: Literal["horizontal", "vertical"], image: PositiveInt = 1, *, workspace: Workspace
) -> str:
    """Mirrors an image. Horizontal swaps left and right."""
    old = workspace[image].picture
    if direction == "horizontal":
        how, back = Image.Transpose.FLIP_LEFT_RIGHT, [[-1, 0, old.size[0]], [0, 1, 0]]
    else:
        how, back = Image.Transpose.FLIP_TOP_BOTTOM, [[1, 0, 0], [0, -1, old.size[1]]]
    return workspace.add(old.open().transpose(how), image, back)


def draw(
    shape: Literal["points", "line", "box"],
    points: Annotated[list[Point], Field(min_length=1, max_length=64)],
    image: PositiveInt = 1,
    *,
    workspace: Workspace,
    colour: str = "red",
) -> str:
    """Marks the points [x, y] on an image, joins them by a line, or draws a box around them."""
    view = workspace[image]
    canvas, at = view.picture.open(), np.reshape(workspace.pixels(image, sum(points, [])), (-1, 2))  # noqa: RUF017
    pen, width = ImageDraw.Draw(canvas), max(1, min(canvas.size) // 100)
    if shape == "box":
        pen.rectangle([*at.min(0), *at.max(0)], outline=colour, width=width)
    elif shape == "line":
        pen.line(at.ravel().tolist(), colour, width)
    else:
        for point in at.tolist():
            pen.circle(point, 2 * width, colour)
    drawn = (view.to_origin @ np.c_[at, np.ones(len(at))].T)[:2].T.tolist()
    return workspace.add(canvas, image, drawn=(*view.drawn, *map(tuple, drawn)))


def select_frames(frames: list[PositiveInt], *, workspace: Workspace, most: PositiveInt = 4) -> str:
    """Shows some frames of the video, which are numbered from 1."""
    every = images.frames(workspace.video)
    if not 0 < len(frames) <= most or max(frames) > len(every):
        raise ValueError(f"choose 1 to {most} of the frames 1 to {len(every)}")
    return " ".join(workspace.add(every[n - 1]) for n in frames)
