"""Pictures as bytes [height, width, channels], and as PNG files."""

import io
import math
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, PngImagePlugin


def grid_side(image_size: int) -> int:
    """Tiles along a side, for a grid that stays light to write and to open."""
    return 8 if image_size <= 256 else 4


def grid(pictures: Sequence[np.ndarray] | np.ndarray, columns: int | None = None) -> np.ndarray:
    columns = columns or math.ceil(math.sqrt(len(pictures)))
    rows = math.ceil(len(pictures) / columns)
    size, _, channels = pictures[0].shape
    tiles = np.zeros((rows * columns, size, size, channels), np.uint8)
    tiles[: len(pictures)] = pictures
    by_row = tiles.reshape(rows, columns, size, size, channels).swapaxes(1, 2)
    return by_row.reshape(rows * size, columns * size, channels)


def as_image(picture: np.ndarray) -> Image.Image:
    return Image.fromarray(picture[..., 0] if picture.shape[2] == 1 else picture)


def png(picture: np.ndarray, notes: Mapping[str, str] | None = None) -> bytes:
    text = PngImagePlugin.PngInfo()
    for key, value in (notes or {}).items():
        text.add_text(key, value)
    content = io.BytesIO()
    as_image(picture).save(content, "PNG", pnginfo=text, compress_level=3)
    return content.getvalue()
