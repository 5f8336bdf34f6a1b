"""A picture as a PNG, JPEG or WebP file that records how it was made."""

import hashlib
import io
import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from gantrain.data.resize import on_white
from gantrain.errors import UsageError, setting
from gantrain.inference.pictures import png, to_image

Metadata = Mapping[str, str]

FORMATS = {"png": "PNG", "jpg": "JPEG", "jpeg": "JPEG", "webp": "WEBP"}
_MAX_SIDES = {"JPEG": 65_500, "WEBP": 16_383}
_MAX_EXIF_VALUE = 10_000  # A JPEG's whole Exif must fit in 64 kB.


def format_of(path: Path) -> str | None:
    return FORMATS.get(path.suffix.lower().removeprefix("."))


def encode(
    picture: np.ndarray, suffix: str, metadata: Metadata, *, pixel_art: bool = False
) -> bytes:
    """`suffix` is png, jpg or webp. A JPEG lies on white, and pixel art's WebP is lossless."""
    format = FORMATS[suffix.lower().removeprefix(".")]
    if format == "PNG":
        return png(picture, metadata)
    image, content, exif = to_image(picture), io.BytesIO(), Image.Exif()
    if max(image.size) > _MAX_SIDES[format]:
        raise UsageError(
            f"The image would be {image.width:,} x {image.height:,} px, and {format} allows "
            f"{_MAX_SIDES[format]:,} a side. Write a PNG, or lower {setting('scale')}."
        )
    exif[ExifTags.Base.ImageDescription] = json.dumps(_shortened(metadata))
    if format == "WEBP":
        image.save(content, format, exif=exif, quality=95, lossless=pixel_art)
    else:
        opaque = on_white(image).convert("L" if picture.shape[2] < 3 else "RGB")
        opaque.save(content, format, exif=exif, quality=95, subsampling="4:4:4")
    return content.getvalue()


def records(path: Path, metadata: Metadata) -> bool:
    """Whether that file was written with this metadata."""
    errors = KeyError, OSError, TypeError, ValueError, Image.DecompressionBombError
    with suppress(*errors), Image.open(path, formats=list(FORMATS.values())) as image:
        found = image.info
        if image.format != "PNG":
            found = json.loads(image.getexif()[ExifTags.Base.ImageDescription])
            metadata = _shortened(metadata)
        # The same weights may come from a file of another name.
        return {**found, "checkpoint": ""} == {**metadata, "checkpoint": ""}
    return False


def _shortened(metadata: Metadata) -> Metadata:
    return {
        name: text if len(text) <= _MAX_EXIF_VALUE else hashlib.sha256(text.encode()).hexdigest()
        for name, text in metadata.items()
    }
