"""The formats that Pillow reads, with the full samples that it would clip or truncate."""

import importlib.util
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from gantrain.data.reading.deep import Samples
from gantrain.data.reading.picture import MAX_MEGAPIXELS, Picture, check_size
from gantrain.data.sources.base import Unusable

# Listed one by one, because some of Pillow's other readers start programs (EPS: Ghostscript).
_FORMATS = (
    "JPEG",
    "PNG",
    "WEBP",
    "AVIF",
    "HEIF",
    "TIFF",
    "BMP",
    "GIF",
    "JPEG2000",
    "PPM",
    "QOI",
    "DDS",
)
_Tags = ExifTags.Base
_BAND_PIXELS = 1 << 22
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


@cache
def readers() -> list[str]:
    if importlib.util.find_spec("pillow_heif"):
        import pillow_heif

        pillow_heif.register_heif_opener()
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


def open_image(file: IO[bytes], name: str = "") -> Image.Image | None:
    by_suffix = ["TGA"] * name.lower().endswith(".tga")  # Much else would pass for one.
    file.seek(0)
    try:
        # Tolerates corrupt metadata. The pixels are loaded later, strictly.
        with patched(ImageFile, "LOAD_TRUNCATED_IMAGES", True):
            return Image.open(file, formats=readers() + by_suffix)
    except Image.DecompressionBombError:
        raise Unusable(f"past the limit of {MAX_MEGAPIXELS} megapixels") from None
    except (UnidentifiedImageError, OSError, SyntaxError, ValueError):
        return None


@contextmanager
def patched(owner: object, name: str, value: object) -> Iterator[None]:
    """Pillow's limits are globals, which belong to the program that imports us."""
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def read(image: Image.Image, side_needed: int, file: IO[bytes] | None = None) -> Picture:
    size, stored_as = image.size, _raw_mode(image)
    check_size(*size)
    image.draft(None, (side_needed, side_needed))
    _correct_colour_key(image, stored_as)
    image.load()
    if image.format == "TIFF":
        size = image.size  # Loading turns a TIFF upright.
    pixels: Image.Image | Samples = image
    if image.mode.startswith(("I", "F")):
        pixels = _grey_samples(image)
    elif file and re.fullmatch(r"(RGB[AX]?|LA);16[BLN]", stored_as):
        pixels = _colour_samples(image, open_image(file), stored_as)
    return Picture(pixels, size, _orientation(image), image.info.get("icc_profile"))


def _raw_mode(image: Any) -> str:
    """How a PNG's or a TIFF's samples are stored. Known only until the image is loaded."""
    if image.format not in ("PNG", "TIFF") or not image.tile:
        return ""
    args = image.tile[0].args
    return args if isinstance(args, str) else args[0]


def _correct_colour_key(image: Image.Image, stored_as: str) -> None:
    """Pillow converts a PNG's samples to 8 bits, but not its transparent colour."""
    key = image.info.get("transparency")
    if image.format != "PNG" or key is None:
        return
    if stored_as == "RGB;16B":
        image.info["transparency"] = tuple(value >> 8 for value in key)
    elif (brightest := {"L;2": 3, "L;4": 15}.get(stored_as)) and key <= brightest:
        image.info["transparency"] = key * 255 // brightest


def _grey_samples(image: Image.Image) -> Samples:
    rows = max(1, _BAND_PIXELS // image.width)
    dtype = np.asarray(image.crop((0, 0, 1, 1))).dtype.newbyteorder("=")
    values = np.empty((image.height, image.width), dtype)
    for top in range(0, image.height, rows):  # np.asarray would make two copies of it all.
        values[top : top + rows] = image.crop((0, top, image.width, min(top + rows, image.height)))
    tags = getattr(image, "tag_v2", {})
    samples = Samples.of(values[..., None], inverted=tags.get(_Tags.PhotometricInterpretation) == 0)
    if tags.get(_Tags.BitsPerSample) == (12,):
        samples = samples._replace(kind="uint12")
    if (key := image.info.get("transparency")) is not None:
        samples = samples._replace(alpha=Image.fromarray(values != key).convert("L"))
    return samples


def _colour_samples(image: Image.Image, low: Any, stored: str) -> Samples:
    """Pillow keeps only each sample's high byte. In the other byte order it keeps the low one."""
    low.seek(image.tell())
    is_grey = stored == "LA;16B"  # Read as 8-bit RGBA, its second channel is the low byte.
    swapped = "RGBA" if is_grey else stored[:-1] + _OTHER_BYTE[stored[-1]]
    low.tile = [
        tile._replace(args=swapped if isinstance(tile.args, str) else (swapped, *tile.args[1:]))
        for tile in low.tile
    ]
    values = np.asarray(image)[..., : 1 if is_grey else 3].astype(np.uint16)
    values <<= 8
    values |= np.asarray(low)[..., slice(1, 2) if is_grey else slice(3)]
    alpha = image.convert("RGBA").getchannel("A") if image.has_transparency_data else None
    return Samples(values, "uint16", alpha)


def _orientation(image: Image.Image) -> int:
    with suppress(Exception):  # Corrupt EXIF is no reason to lose the picture.
        return int(image.getexif()[ExifTags.Base.Orientation])
    return 1
