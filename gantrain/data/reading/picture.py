"""What every reader returns: pixels, and what they mean."""

from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from gantrain.data.reading.deep import Samples, from_array
from gantrain.data.sources.base import MAX_FILE_BYTES, Unusable

MAX_MEGAPIXELS = 250
MAX_SIDE = 100_000  # Decoders work row by row, so even a thin picture can be slow.


class Page(NamedTuple):
    number: int
    # What a reader has parsed of the file, kept for its next page. Otherwise each page would
    # cost as much as all those before it.
    parsed: dict[str, Any]


class Picture(NamedTuple):
    pixels: Image.Image | Samples
    size: tuple[int, int]  # in the file. A JPEG's pixels may have been reduced.
    orientation: int = 1  # as in EXIF
    profile: bytes | None = None  # ICC
    pages: int = 1  # in its file
    dropped_bands: int = 0  # that are neither colour nor alpha

    @classmethod
    def of(cls, array: np.ndarray, *, inverted: bool = False) -> "Picture":
        """From [H, W, C] of any numeric type, where a second or fourth channel is alpha."""
        if array.dtype == bool:
            array = np.where(array, np.uint8(255), np.uint8(0))
        size = array.shape[1], array.shape[0]
        check_size(*size)
        if array.dtype != np.uint8:
            return cls(Samples.of(array, inverted=inverted), size)
        return cls(from_array(255 - array if inverted else array), size)


def check_size(width: int, height: int) -> None:
    if width * height > MAX_MEGAPIXELS * 1e6:
        raise Unusable(f"{width} x {height} is past the limit of {MAX_MEGAPIXELS} megapixels")
    if max(width, height) > MAX_SIDE:
        raise Unusable(f"{width} x {height} is past the limit of {MAX_SIDE:,} px a side")


def check_bytes(count: int) -> None:
    if count > MAX_FILE_BYTES:
        raise Unusable(f"its samples are past the limit of {MAX_FILE_BYTES >> 20} MiB")
