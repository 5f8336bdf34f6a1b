"""From a prepared picture's bytes to what the networks see: uint8 [H, W, C]."""

import math
from typing import Protocol

import numpy as np

from gantrain.config.guides import LINES
from gantrain.data.preprocess import Preprocessing
from gantrain.data.reading import pixel_art, strokes
from gantrain.data.reading.deep import from_array, to_array
from gantrain.data.reading.prepare import MIN_CROP_AREA, SIZE_HEADER
from gantrain.data.resize import Box, largest_crop, resize
from gantrain.runtime.hashing import uniform


class Pixels(Protocol):
    """Bytes, or a large picture of which only the slices are read."""

    def __getitem__(self, part: slice, /) -> bytes: ...


def plain_view(pixels: Pixels, preprocessing: Preprocessing) -> np.ndarray:
    """With nothing random. With --crop-size, the crop at the centre."""
    if preprocessing.crop_size:
        (width, height), window = uncropped_size(pixels, preprocessing), preprocessing.window
        left, top = (width - window.width) // 2, (height - window.height) // 2
        return crop_view(
            pixels, preprocessing, (left, top, left + window.width, top + window.height)
        )
    size, content = preprocessing.size, pixels[0 : preprocessing.picture_bytes]
    picture = np.frombuffer(content, np.uint8).reshape(size.height, size.width, -1)
    return _finished(picture, preprocessing)


def zoomed_view(
    pixels: Pixels, preprocessing: Preprocessing, position: tuple[int, ...]
) -> np.ndarray:
    box = random_box(uncropped_size(pixels, preprocessing), preprocessing, position, zoom=True)
    return crop_view(pixels, preprocessing, box)


def uncropped_size(pixels: Pixels, preprocessing: Preprocessing) -> tuple[int, int]:
    start = _header_start(preprocessing)
    return SIZE_HEADER.unpack(pixels[start : start + SIZE_HEADER.size])


def random_box(
    size: tuple[int, int], preprocessing: Preprocessing, position: tuple[int, ...], *, zoom: bool
) -> Box:
    """A crop of an uncropped picture of `size`, as a function of the position in the run."""
    width, height = largest_crop(size, preprocessing.size)
    if preprocessing.crop_size:
        width, height = preprocessing.window
    if zoom:
        scale = math.sqrt(1 - (1 - MIN_CROP_AREA) * uniform(*position, "area"))
        width, height = width * scale, height * scale
        left = (size[0] - width) * uniform(*position, "left")
        top = (size[1] - height) * uniform(*position, "top")
    else:  # On whole pixels, so that nothing is resampled.
        left = int((size[0] - width + 1) * uniform(*position, "left"))
        top = int((size[1] - height + 1) * uniform(*position, "top"))
    return left, top, left + width, top + height


def crop_view(
    pixels: Pixels, preprocessing: Preprocessing, box: Box, box_of: tuple[int, int] | None = None
) -> np.ndarray:
    """`box_of` is the size that `box` refers to, where a guide map's differs from its picture's."""
    width, height = uncropped_size(pixels, preprocessing)
    left, top, right, bottom = box
    if box_of and box_of != (width, height):
        left, right = (min(x * width / box_of[0], width) for x in (left, right))
        top, bottom = (min(y * height / box_of[1], height) for y in (top, bottom))
    x0, y0, x1, y1 = 0, 0, width, height
    if preprocessing.crop_size:  # The picture may be huge, so only the crop's rows are read.
        x0, y0 = int(left), int(top)
        x1, y1 = min(math.ceil(right), width), min(math.ceil(bottom), height)
    start = _header_start(preprocessing) + SIZE_HEADER.size
    row_bytes = width * len(preprocessing.mode)
    rows = np.frombuffer(pixels[start + y0 * row_bytes : start + y1 * row_bytes], np.uint8)
    image = from_array(rows.reshape(y1 - y0, width, -1)[:, x0:x1])
    box = (left - x0, top - y0, right - x0, bottom - y0)
    image = resize(image, preprocessing.size, box, hard=preprocessing.is_hard)
    return _finished(to_array(image), preprocessing)


def whole_view(pixels: Pixels, preprocessing: Preprocessing) -> np.ndarray:
    """The uncropped picture, at the scale at which it is stored."""
    width, height = uncropped_size(pixels, preprocessing)
    start = _header_start(preprocessing) + SIZE_HEADER.size
    content = pixels[start : start + width * height * len(preprocessing.mode)]
    return _finished(np.frombuffer(content, np.uint8).reshape(height, width, -1), preprocessing)


def _header_start(preprocessing: Preprocessing) -> int:
    return 0 if preprocessing.crop_size else preprocessing.picture_bytes


def _finished(picture: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    if preprocessing.transparent:  # Invisible colours must not be learned.
        picture = picture * (picture[..., -1:] > 0)
    if preprocessing.is_guide and preprocessing.guide_kind == LINES:
        picture = strokes.darkened(picture)
    if preprocessing.palette:
        picture = pixel_art.snap(picture, np.array(preprocessing.palette, np.uint8))
    return picture
