"""Reading an image as a person sees it, and the marker that stands for it in a text.

A marker names a picture by its content, so any text can show one. This process remembers the
pictures that are in use, and those that it has met lately.
"""

import base64
import binascii
import contextlib
import dataclasses
import hashlib
import io
import os
import re
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import cachetools
import numpy as np
from jaxtyping import Bool
from PIL import ExifTags, Image, ImageCms, ImageOps, ImageSequence

from rlx.data import files
from rlx.data.rows import Row
from rlx.errors import InputError

__all__ = ["Picture", "markers", "picture", "pictures_in", "reshown"]

Size = tuple[int, int]
"""Width and height."""

MARKER = re.compile(r"<image ([0-9a-f]{15})>")
MAX_PIXELS = 64_000_000

# Pillow would hand some other formats to outside programs.
_FORMATS = ("PNG", "JPEG", "GIF", "WEBP", "BMP", "TIFF", "PPM", "AVIF")
_DATA_URI = re.compile(r"data:[^,]*;base64,")

_lock = threading.Lock()  # Tools make pictures in threads.
_known: "weakref.WeakValueDictionary[int, Picture]" = weakref.WeakValueDictionary()
_recent: "cachetools.LRUCache[int, Picture]" = cachetools.LRUCache(
    2**29, getsizeof=lambda picture: min(len(picture.source) + 512, 2**29)
)


@dataclasses.dataclass(frozen=True)
class Picture:
    """An image that is known by its content, and whose string is the marker that shows it.

    It holds no pixels: `open` reads them.
    """

    digest: int  # 60 bits.
    size: Size  # Once it is upright.
    source: str = dataclasses.field(compare=False, repr=False)  # A path, or a `data:` address.

    def __str__(self) -> str:
        return f"<image {self.digest:015x}>"

    def __reduce__(self) -> Any:
        return _remember, (self.digest, self.size, self.source)

    def open(self) -> Image.Image:
        """Upright, in RGB, and on white where it is transparent."""
        data = _read(self.source)
        if _digest(data) != self.digest:
            raise InputError(f"The image {self.source} has changed since it was first read.")
        with _decoding(self.source, data) as image:
            return _as_seen(image)


def picture(value: Any, max_pixels: int = MAX_PIXELS) -> Picture:
    """The `Picture` of a path, a `data:` address, bytes, an array or a Pillow image.

    The image is decoded whole, so a damaged one is refused here.
    """
    if isinstance(value, Picture):
        return value
    data = _read(source := as_source(value))
    if (size := getattr(_known.get(digest := _digest(data)), "size", None)) is None:
        with _decoding(source, data) as image:
            _check_size(source, image.size, max_pixels)
            size = _as_seen(image).size
    _check_size(source, size, max_pixels)
    return _remember(digest, size, source)


def mask(value: Any) -> Bool[np.ndarray, "H W"]:
    """Where an image is opaque, or if it is so all over, where it is not black."""
    with contextlib.ExitStack() as cleanup:
        if not isinstance(image := value, Image.Image):
            source = as_source(value)
            image = cleanup.enter_context(_decoding(source, _read(source)))
        _check_size("mask", image.size, MAX_PIXELS)
        is_lossy, upright = image.format in ("JPEG", "WEBP", "AVIF"), ImageOps.exif_transpose(image)
        if upright.mode.startswith(("I", "F")):
            return np.asarray(upright) > 0
        pixels = np.asarray(upright.convert("RGBA"))
    if not (opaque := pixels[..., 3] > 127).all():
        return opaque
    brightest = pixels[..., :3].max(-1)
    return brightest > is_lossy * brightest.max() / 2


def known(digest: int) -> Picture | None:
    return _known.get(digest)


def split(text: str) -> list[str | Picture]:
    """The text's pieces and pictures. A marker of no known picture is just text."""
    parts, start = list[str | Picture](), 0
    for found in MARKER.finditer(text):
        if shown := known(int(found[1], 16)):
            parts += [text[start : found.start()], shown]
            start = found.end()
    return [part for part in (*parts, text[start:]) if part != ""]


def pictures_in(text: str) -> list[Picture]:
    """The pictures whose markers are in a text, in order."""
    return [part for part in split(text) if isinstance(part, Picture)]


def markers(row: Row) -> str:
    """The markers of the images in a row's prompt, as one text that shows them all.

    The row is as a job hands it to a reward or an environment, with its images in their places.
    """
    texts = texts_in(row.get("prompt"))
    return "".join(found[0] for text in texts for found in MARKER.finditer(text))


def reshown(prompt: Any, change: Callable[[list[Picture]], list[Any]]) -> Any:
    """A prompt with other images in the places of its own.

    `change` gets the prompt's pictures and gives as many images, with None to remove one.
    """
    shown = [own for text in texts_in(prompt) for own in pictures_in(text)]
    others = iter(["" if own is None else str(picture(own)) for own in change(shown)])
    return map_texts(lambda text: MARKER.sub(lambda _: next(others), text), prompt)


def map_texts(change: Callable[[str], Any], value: Any) -> Any:
    """Changes a text, a message's content, or each of those in a list."""
    if isinstance(value, list):
        return [map_texts(change, each) for each in value]
    if isinstance(value, dict) and "content" in value:
        return value | {"content": map_texts(change, value["content"])}
    return change(value) if isinstance(value, str) else value


def texts_in(value: Any) -> list[str]:
    found: list[str] = []
    map_texts(found.append, value)
    return found


def frames(video: Any, max_pixels: int = MAX_PIXELS) -> list[Any]:
    """Of a list of images, a folder of them in natural order, or an animated GIF, PNG or WebP."""
    if isinstance(video, list | tuple) or np.ndim(video) == 4:
        found = list(video)
    elif os.path.isdir(source := as_source(video)):
        suffixes = Image.registered_extensions()
        names = (n for n in os.listdir(source) if n[0] != ".")
        names = (n for n in names if suffixes.get(os.path.splitext(n)[1].lower()) in _FORMATS)
        found = [os.path.join(source, name) for name in sorted(names, key=_natural)]
    elif (data := _read(source))[4:8] == b"ftyp" or data.startswith(b"\x1aE\xdf\xa3"):
        raise InputError(f"{_name(source)} is a video file. Give its frames, as a folder or list.")
    else:
        with _decoding(source, data) as clip:
            _check_size(source, clip.size, max_pixels)
            found = list(map(_as_seen, ImageSequence.Iterator(clip)))
    if not found:
        raise InputError("The video has no frames.")
    return found


def as_source(value: Any) -> str:
    """An absolute path or a `data:` address, which JSON can hold."""
    if isinstance(value, dict) and value.keys() & {"bytes", "path"}:  # As `datasets` stores one.
        value = value.get("bytes") or value.get("path")
    if isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim in (2, 3):
        value = Image.fromarray(value)
    if isinstance(value, Image.Image):
        return data_address(_as_seen(value))
    if isinstance(value, bytes):
        return f"data:image/*;base64,{base64.b64encode(value).decode()}"
    if isinstance(value, Picture):
        return value.source
    if not isinstance(value, str | os.PathLike) or not (text := os.fspath(value).strip()):
        raise InputError(f"An image should be a path or bytes, not {value!r:.60}.")
    if text.startswith(("http://", "https://")):
        raise InputError(f"Images are not downloaded. Save {text:.100}, and give its path.")
    is_whole = _DATA_URI.match(text) or text.startswith("gs://")
    return text if is_whole else os.path.abspath(os.path.expanduser(text.removeprefix("file://")))


def data_address(image: Image.Image, kind: str = "png") -> str:
    image.save(stream := io.BytesIO(), kind)
    return f"data:image/{kind};base64,{base64.b64encode(stream.getvalue()).decode()}"


def _remember(digest: int, size: Size, source: str) -> Picture:
    with _lock:
        found = _recent[digest] = _known.setdefault(digest, Picture(digest, size, source))
        # The latest place is the likeliest to hold it still.
        object.__setattr__(found, "source", source)
    return found


def _read(source: str) -> bytes:
    try:
        if start := _DATA_URI.match(source):
            return base64.b64decode(source[start.end() :])
        with files.open_file(source) as file:
            return file.read()
    except FileNotFoundError:
        raise InputError(f"There is no image {_name(source)}.") from None
    except (OSError, binascii.Error, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"The image {_name(source)} cannot be read: {cause}.") from None


def _digest(data: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest()) >> 4


@contextlib.contextmanager
def _decoding(source: str, data: bytes) -> Iterator[Image.Image]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # We have our own.
            image = Image.open(io.BytesIO(data), formats=_FORMATS)
        with image:
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"The image {_name(source)} is too large: {error}") from None
    except Image.UnidentifiedImageError:
        kinds = ", ".join(_FORMATS)
        raise InputError(f"{_name(source)} is damaged, or is none of {kinds}.") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise InputError(f"The image {_name(source)} is damaged: {error}.") from None


def _check_size(source: str, size: Size, max_pixels: int) -> None:
    if size[0] * size[1] > max_pixels:
        raise InputError(
            f"The image {_name(source)} is too large: {size[0]} x {size[1]} pixels are over "
            f"config.prompts.images.max_pixels={max_pixels}."
        )


def _as_seen(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.getexif().get(ExifTags.Base.Orientation, 1) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255.
        values = np.nan_to_num(np.asarray(image, np.float64))
        top = 65535 if image.mode.startswith("I;16") else 1 if values.max() <= 1 else 255
        scaled = np.clip(values, 0, None) * 255 / max(top, values.max())
        image = Image.fromarray(scaled.round().astype(np.uint8))
    if image.mode == "CMYK" and profile:
        with contextlib.suppress(ImageCms.PyCMSError, OSError):  # Viewers too ignore a bad one.
            screen = ImageCms.createProfile("sRGB")
            own: Any = io.BytesIO(profile)
            image = ImageCms.profileToProfile(image, own, screen, outputMode="RGB") or image
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    seen = image.convert("RGB")
    seen.info = {}
    return seen


def _name(source: str) -> str:
    return "given as bytes" if source.startswith("data:") else f"{source:.200}"


def _natural(name: str) -> list[Any]:
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
