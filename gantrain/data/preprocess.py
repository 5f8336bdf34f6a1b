"""From a picture of any shape to the square that the networks see."""

import hashlib
import math
import struct
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from PIL import Image

from gantrain.data.decode import decode
from gantrain.data.sources import Entry, Source
from gantrain.runtime.hashing import uniform

_SMALLEST_CROP_AREA = 0.5  # of the largest square that fits
_LONGEST_CROPPED_SHAPE = 4  # Random crops of a panorama come from its middle.
_SIZE = struct.Struct("<II")


@dataclass(frozen=True)
class Preprocessing:
    """All that decides a picture's pixels."""

    size: int
    fit: str = "crop"
    greyscale: bool = False
    transparent: bool = False
    random_crops: bool = False
    is_guide: bool = False

    def of_guides(self) -> "Preprocessing":
        return replace(self, greyscale=True, transparent=False, is_guide=True)

    @property
    def mode(self) -> str:
        return ("L" if self.greyscale else "RGB") + ("A" if self.transparent else "")

    @property
    def square_bytes(self) -> int:
        return self.size**2 * len(self.mode)


class Prepared(NamedTuple):
    """A picture ready for the cache."""

    digest: int  # of the file's bytes: it names the picture wherever the file is moved
    short_side: int  # in the file
    pixels: bytes  # the square; then, for random crops, a size and the uncropped picture


def prepare(source: Source, entry: Entry, preprocessing: Preprocessing) -> Prepared:
    crop_side = math.ceil(preprocessing.size / math.sqrt(_SMALLEST_CROP_AREA))
    with source.open(entry) as file:
        # The same reduction with or without crops, so that they leave the plain square as it is.
        image, size = decode(file, entry.name, preprocessing.size)
        file.seek(0)
        digest = hashlib.file_digest(file, "sha256").digest()  # type: ignore[arg-type, call-overload]
    if preprocessing.is_guide and image.mode == "RGBA" and np.asarray(image)[..., 3].min() < 255:
        image = image.getchannel("A")  # A cut-out is its own mask.
    image = _in_mode(image, preprocessing.mode)
    pixels = _square(image, preprocessing).tobytes()
    if preprocessing.random_crops:
        loose = _loosely_framed(image, crop_side)
        pixels += _SIZE.pack(*loose.size) + loose.tobytes()
    return Prepared(int.from_bytes(digest[:8], "little", signed=True), min(size), pixels)


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    if image.mode == "RGBA" and not mode.endswith("A"):
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image.convert(mode)


def _square(image: Image.Image, preprocessing: Preprocessing) -> Image.Image:
    size = preprocessing.size
    if preprocessing.fit == "stretch":
        return _middle(image, image.size, (size, size))
    if preprocessing.fit == "crop":
        return _middle(image, (min(image.size),) * 2, (size, size))
    width, height = (max(1, round(side * size / max(image.size))) for side in image.size)
    ground = 0 if preprocessing.transparent or preprocessing.is_guide else "white"
    square = Image.new(image.mode, (size, size), ground)
    square.paste(
        _middle(image, image.size, (width, height)), ((size - width) // 2, (size - height) // 2)
    )
    return square


def _loosely_framed(image: Image.Image, short_side: int) -> Image.Image:
    shortest = min(image.size)
    width, height = (min(side, _LONGEST_CROPPED_SHAPE * shortest) for side in image.size)
    scale = min(1.0, short_side / shortest)
    return _middle(image, (width, height), (round(width * scale), round(height * scale)))


def _middle(image: Image.Image, part: tuple[int, int], size: tuple[int, int]) -> Image.Image:
    left, top = (image.width - part[0]) / 2, (image.height - part[1]) / 2
    return image.resize(size, Image.Resampling.LANCZOS, (left, top, left + part[0], top + part[1]))


def view(
    pixels: bytes,
    preprocessing: Preprocessing,
    *,
    crop_prob: float,
    mirror: bool,
    position: tuple[int, ...],
) -> np.ndarray:
    """A prepared picture as it is shown at `position`: [height, width, channels] bytes."""
    size, square = preprocessing.size, pixels[: preprocessing.square_bytes]
    if uniform(*position, "crop") < crop_prob:
        shape = _SIZE.unpack_from(pixels, len(square))
        loose = Image.frombytes(preprocessing.mode, shape, pixels[len(square) + _SIZE.size :])
        area = 1 - (1 - _SMALLEST_CROP_AREA) * uniform(*position, "area")
        side = min(shape) * math.sqrt(area)
        left = (loose.width - side) * uniform(*position, "left")
        top = (loose.height - side) * uniform(*position, "top")
        box = (left, top, left + side, top + side)
        square = loose.resize((size, size), Image.Resampling.LANCZOS, box).tobytes()
    shown = np.frombuffer(square, np.uint8).reshape(size, size, -1)
    if preprocessing.transparent:  # Colour that nobody sees must not be learned.
        shown = shown * (shown[..., -1:] > 0)
    return shown[:, ::-1] if mirror and uniform(*position, "mirror") < 0.5 else shown
