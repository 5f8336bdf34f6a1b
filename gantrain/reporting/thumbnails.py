"""Grids made small enough for a report or for TensorBoard."""

import io
import math
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TypeVar

from PIL import Image

from gantrain.data.resize import on_white

T = TypeVar("T")


class Thumbnail(NamedTuple):
    content: bytes
    format: str  # jpeg or png
    width: int
    height: int


def thumbnail(path: Path, max_pixels: int = 768**2, *, pixel_art: bool = False) -> Thumbnail | None:
    """None if the file is missing or corrupt. Pixel art is never smoothed, and stays lossless."""
    try:
        stat = path.stat()
        return _thumbnail(path.absolute(), (stat.st_mtime_ns, stat.st_size), max_pixels, pixel_art)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None


@lru_cache(maxsize=96)  # Updating a report then costs only the new grids.
def _thumbnail(path: Path, version: object, max_pixels: int, pixel_art: bool) -> Thumbnail:
    with Image.open(path, formats=["PNG"]) as opened:
        image = opened.convert("RGBA" if opened.has_transparency_data else "RGB")
    excess = math.sqrt(image.width * image.height / max_pixels)
    if pixel_art and excess >= 2:
        size = (max(1, image.width // int(excess)), max(1, image.height // int(excess)))
        image = image.resize(size, Image.Resampling.NEAREST)
    elif not pixel_art and excess > 1:
        image.thumbnail((image.width / excess, image.height / excess))
    content, format = io.BytesIO(), "png" if pixel_art else "jpeg"
    on_white(image).save(content, format, quality=88, subsampling=0)
    return Thumbnail(content.getvalue(), format, *image.size)


def subsample(items: Sequence[T], limit: int) -> list[T]:
    """The first, the last, and some evenly between. Appending items rarely changes the choice."""
    stride = 1
    while len(items[:-1:stride]) >= max(2, limit):
        stride *= 2
    return [*items[:-1:stride], *items[-1:]]
