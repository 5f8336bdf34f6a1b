"""Grids made light enough to carry in a report or to TensorBoard."""

import io
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TypeVar

from PIL import Image

T = TypeVar("T")


class Thumbnail(NamedTuple):
    jpeg: bytes
    width: int
    height: int


def thumbnail(path: Path, most_pixels: int = 768**2) -> Thumbnail | None:
    """None if the file is gone or damaged."""
    try:
        status = path.stat()
        return _thumbnail(path.absolute(), status.st_mtime_ns, status.st_size, most_pixels)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
        return None


@lru_cache(maxsize=96)  # so that keeping a report current costs only the grids that are new
def _thumbnail(path: Path, changed: int, size_bytes: int, most_pixels: int) -> Thumbnail:
    with Image.open(path, formats=["PNG"]) as opened:
        image = opened.convert("RGBA" if opened.has_transparency_data else "RGB")
    if (scale := (most_pixels / (image.width * image.height)) ** 0.5) < 1:
        image.thumbnail((image.width * scale, image.height * scale))
    if image.mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    content = io.BytesIO()
    image.save(content, "JPEG", quality=88, subsampling=0)
    return Thumbnail(content.getvalue(), *image.size)


def spread(items: Sequence[T], most: int) -> list[T]:
    """The first, the last, and evenly some between. As items are added, the choice mostly stays."""
    stride = 1
    while len(items[:-1:stride]) >= max(2, most):
        stride *= 2
    return [*items[:-1:stride], *items[-1:]]
