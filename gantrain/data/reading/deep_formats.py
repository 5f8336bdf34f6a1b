"""Reading the full samples of deep pictures, which Pillow would clip, truncate or not open."""

import importlib.util
import re
import sys
from collections.abc import Callable
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image

from gantrain.data.reading.deep import FULL_SCALES, Samples, from_array
from gantrain.data.sources.arrays import channels_last
from gantrain.data.sources.base import MAX_FILE_BYTES, MissingExtra, Unusable

_Tags = ExifTags.Base
_BAND_PIXELS = 1 << 22
_NATIVE_OPPOSITE = "B" if sys.byteorder == "little" else "L"
_OTHER_BYTE = {"B": "L", "L": "B", "N": _NATIVE_OPPOSITE}


def from_samples(array: np.ndarray, *, inverted: bool = False) -> Image.Image | Samples:
    """[H, W, C] of any numeric type."""
    if array.dtype == bool:
        array = np.where(array, np.uint8(255), np.uint8(0))
    if array.dtype != np.uint8:
        return Samples.of(array, inverted=inverted)
    return from_array(255 - array if inverted else array)


def is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def grey_samples(image: Image.Image) -> Samples:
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


def legacy_white(image: Image.Image) -> float:
    """Before --value-range, each deep grey picture was scaled by itself, from 0 to this."""
    if image.mode not in ("I", "F"):
        return 2.0 ** min(getattr(image, "tag_v2", {}).get(_Tags.BitsPerSample, (16,))[0], 16) - 1
    brightest = float(np.nanmax(np.asarray(image.getextrema())))
    return next((scale for scale in FULL_SCALES if brightest <= scale), brightest)


def raw_mode(image: Any) -> str:
    """How a PNG's or a TIFF's samples are stored. Known only until the image is loaded."""
    if image.format not in ("PNG", "TIFF") or not image.tile:
        return ""
    args = image.tile[0].args
    return args if isinstance(args, str) else args[0]


def is_deep_colour(image: Image.Image) -> bool:
    return bool(re.fullmatch(r"(RGB[AX]?|LA);16[BLN]", raw_mode(image)))


def colour_samples(image: Image.Image, reopen: Callable[[], Any]) -> Samples:
    """Pillow keeps only each sample's high byte. In the other byte order it keeps the low one."""
    low = reopen()
    stored = raw_mode(low)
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


def is_misread_tiff(image: Image.Image) -> bool:
    """Pillow opens signed bytes and uncompressed deep colour planes, but reads them wrongly."""
    tags = getattr(image, "tag_v2", {})
    if image.mode == "L" and tags.get(_Tags.SampleFormat) == (2,):
        return True
    is_raw_planar = tags.get(_Tags.PlanarConfiguration) == 2 and tags.get(_Tags.Compression, 1) == 1
    return is_raw_planar and image.mode.startswith("RGB") and tags[_Tags.BitsPerSample][0] > 8


def read_tiff(file: IO[bytes]) -> tuple[Image.Image | Samples, int]:
    """The first page and its EXIF orientation, for sample types that Pillow lacks."""
    import tifffile

    with tifffile.TiffFile(file) as tiff:
        page = tiff.pages.first
        _check_size(page.nbytes)
        array = page.asarray(maxworkers=1)
        if page.axes == "SYX":
            array = np.moveaxis(array, 0, 2)
        if page.samplesperpixel > 4:
            raise Unusable(f"it has {page.samplesperpixel} channels, and the limit is 4")
        picture = from_samples(channels_last(array), inverted=page.photometric == 0)
        return picture, int(page.tags.valueof(_Tags.Orientation.value, 1))


def read_dicom(file: IO[bytes]) -> Image.Image | Samples | None:
    """The first frame, in its modality's units (such as Hounsfield's). None if there is none."""
    if not importlib.util.find_spec("pydicom"):
        raise MissingExtra("dicom")
    import pydicom
    from pydicom import pixels

    _check_size(file.seek(0, 2))
    file.seek(0)
    dicom = pydicom.dcmread(file)
    if "Rows" not in dicom:
        return None  # a report, or an index such as DICOMDIR
    _check_size(4 * dicom.Rows * dicom.Columns * dicom.SamplesPerPixel)
    try:
        stored = pixels.pixel_array(dicom, index=0)
    except RuntimeError:
        name = dicom.file_meta.TransferSyntaxUID.name
        raise Unusable(f"pydicom cannot decode its {name}; it may need python-gdcm") from None
    if dicom.PhotometricInterpretation == "PALETTE COLOR":
        return from_samples(pixels.apply_color_lut(stored, dicom))
    inverted = dicom.PhotometricInterpretation == "MONOCHROME1"
    is_rescaled = (dicom.get("RescaleSlope") or 1, dicom.get("RescaleIntercept") or 0) != (1, 0)
    if stored.dtype == np.uint8 and not is_rescaled:
        return from_samples(channels_last(stored), inverted=inverted)
    values = pixels.apply_modality_lut(stored, dicom).astype(np.float32)
    if (padding := dicom.get("PixelPaddingValue")) is not None:
        values[stored == padding] = np.nan
    modality = re.sub(r"[^a-z]", "", str(dicom.get("Modality", "")).lower())[:6]
    return Samples(channels_last(values), f"dicom_{modality}".rstrip("_"), inverted=inverted)


def _check_size(size_bytes: int) -> None:
    if size_bytes > MAX_FILE_BYTES:
        raise Unusable(f"its samples are past the limit of {MAX_FILE_BYTES >> 20} MiB")
