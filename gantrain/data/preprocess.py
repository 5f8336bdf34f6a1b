"""From a picture of any shape to the square that the networks see."""

import hashlib
import math
import struct
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from gantrain.config.data import DataSettings, Size, stored_data_settings
from gantrain.data.decode import decode
from gantrain.data.resize import centred, largest_crop, on_white
from gantrain.data.sources import Entry, Source
from gantrain.runtime.hashing import uniform

_SMALLEST_CROP_AREA = 0.5  # of the largest square that fits
_LONGEST_CROPPED_SHAPE = 4  # Random crops of a panorama come from its middle.
_SIZE = struct.Struct("<II")


@dataclass(frozen=True)
class Preprocessing:
    """Everything that decides a picture's pixels."""

    image_size: int | str | tuple[int, int]
    fit: str = "crop"
    greyscale: bool = False
    transparent: bool = False
    random_crops: bool = False
    is_guide: bool = False

    @classmethod
    def of(cls, settings: DataSettings) -> "Preprocessing":
        return cls(
            settings.image_size,
            settings.fit,
            settings.greyscale,
            settings.transparent,
            random_crops=settings.dataset_aug_prob > 0,
        )

    @classmethod
    def of_checkpoint(
        cls, stored: Mapping[str, Any], size: int | tuple[int, int], channels: int
    ) -> "Preprocessing":
        """For whole pictures, from a header's settings and its generator's size and channels."""
        settings = stored_data_settings(
            stored,
            image_size=Size.of(size).stored,
            greyscale=channels < 3,
            transparent=channels in (2, 4),
            crop_size=None,
            cut=None,
            dataset_aug_prob=0.0,
        )
        return cls.of(settings)

    def of_guides(self) -> "Preprocessing":
        return replace(self, greyscale=True, transparent=False, is_guide=True)

    @property
    def key(self) -> str:
        """Names the pixels in caches and in stored scores, so old settings keep their old text."""
        return (
            f"Framing(size={self.size}, fit={self.fit!r}, greyscale={self.greyscale}, "
            f"transparent={self.transparent}, random_crops={self.random_crops}, "
            f"is_guide={self.is_guide})"
        )

    @property
    def size(self) -> Size:
        return Size.of(self.image_size)

    @property
    def mode(self) -> str:
        return ("L" if self.greyscale else "RGB") + ("A" if self.transparent else "")

    @property
    def square_bytes(self) -> int:
        return self.size.area * len(self.mode)


class Prepared(NamedTuple):
    """A picture ready for the cache."""

    digest: int  # of the file's bytes: it names the picture wherever the file is moved
    short_side: int  # in the file
    pixels: bytes  # the square; then, for random crops, a size and the uncropped picture


def prepare(source: Source, entry: Entry, preprocessing: Preprocessing) -> Prepared:
    crop_side = math.ceil(max(preprocessing.size) / math.sqrt(_SMALLEST_CROP_AREA))
    with source.open(entry) as file:
        # The same reduction with or without crops, so that they leave the plain square as it is.
        image, size = decode(file, entry.name, max(preprocessing.size))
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
        image = on_white(image)
    return image.convert(mode)


def _square(image: Image.Image, preprocessing: Preprocessing) -> Image.Image:
    size = preprocessing.size
    if preprocessing.fit == "stretch":
        return _middle(image, image.size, size)
    if preprocessing.fit == "crop":
        return _middle(image, largest_crop(image.size, size), size)
    width, height = (max(1, round(side)) for side in largest_crop(size, Size(*image.size)))
    background = 0 if preprocessing.transparent or preprocessing.is_guide else "white"
    return centred(_middle(image, image.size, (width, height)), size, background)


def _loosely_framed(image: Image.Image, short_side: int) -> Image.Image:
    shortest = min(image.size)
    width, height = (min(side, _LONGEST_CROPPED_SHAPE * shortest) for side in image.size)
    scale = min(1.0, short_side / shortest)
    return _middle(image, (width, height), (round(width * scale), round(height * scale)))


def _middle(image: Image.Image, part: tuple[float, float], size: tuple[int, int]) -> Image.Image:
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
        width, height = (side * math.sqrt(area) for side in largest_crop(shape, size))
        left = (loose.width - width) * uniform(*position, "left")
        top = (loose.height - height) * uniform(*position, "top")
        box = (left, top, left + width, top + height)
        square = loose.resize(size, Image.Resampling.LANCZOS, box).tobytes()
    shown = np.frombuffer(square, np.uint8).reshape(size.height, size.width, -1)
    if preprocessing.transparent:  # Colour that nobody sees must not be learned.
        shown = shown * (shown[..., -1:] > 0)
    return shown[:, ::-1] if mirror and uniform(*position, "mirror") < 0.5 else shown
