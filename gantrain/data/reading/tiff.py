"""TIFFs. Pillow reads the plain ones, and tifffile those with deep samples or more bands."""

import importlib.util
from typing import IO, Any

import numpy as np

from gantrain.data.reading import pillow
from gantrain.data.reading.deep import Samples
from gantrain.data.reading.picture import Page, Picture, check_bytes, check_size
from gantrain.data.sources.base import MAX_FILE_BYTES, NOT_A_PICTURE, MissingExtra, Unusable

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_WHITE_IS_ZERO, _RGB, _SENSOR_MOSAIC = 0, 2, 32803  # photometric interpretations
_PREMULTIPLIED, _ALPHA = 1, 2  # kinds of extra sample
_BUILT_IN_CODECS = (1, 8, 32773, 32946, 34925)  # none, Deflate, PackBits and LZMA


def read(file: IO[bytes], wanted: Page) -> Picture:
    import tifffile

    number, parsed = wanted
    if not parsed:
        file.seek(0)
        parsed["tiff"] = tifffile.TiffFile(file, is_lsm=False, is_ndpi=False, is_scanimage=False)
    pages = parsed["tiff"].pages
    is_thumbnail = pages.first.is_reduced and pages.first.subifds
    if (
        is_thumbnail
        or "DNGVersion" in pages.first.tags
        or pages.first.photometric == _SENSOR_MOSAIC
    ):
        raise Unusable("a camera's raw file. Export it as JPEG or TIFF")
    start = next((index for index in range(len(pages)) if not pages.get(index).is_reduced), 0)
    page = pages.get(start + number)
    if number and _is_auxiliary(page, pages.get(start)):
        raise Unusable(NOT_A_PICTURE)
    check_size(page.imagewidth, page.imagelength)

    colours, alpha, dropped = _bands(page)
    if _is_for_pillow(page, dropped) and (image := parsed.get("image") or pillow.open_image(file)):
        parsed["image"] = image
        image.seek(start + number)
        picture = pillow.read(image, max(image.size), file)
    elif page.photometric > _RGB:
        raise Unusable("its colour model cannot be read. Save it as RGB")
    else:
        picture = _read_bands(page, colours, alpha)
    if isinstance(picture.pixels, Samples) and (filler := page.tags.valueof("GDAL_NODATA")):
        picture = picture._replace(pixels=_with_gaps(picture.pixels, filler))
    return picture._replace(pages=len(pages) - start, dropped_bands=dropped)


def _is_auxiliary(page: Any, main: Any) -> bool:
    """A mask, a thumbnail, or a smaller level of a pyramid, marked as one or not."""
    scale = main.imagewidth / page.imagewidth
    is_level = scale > 1.9 and abs(main.imagelength / scale - page.imagelength) < 2
    return page.is_reduced or page.is_mask or is_level


def _bands(page: Any) -> tuple[list[int], int | None, int]:
    """Which bands are shown, which is alpha, and how many others there are, such as infrared."""
    count = page.samplesperpixel
    extras = list(page.extrasamples) or [_ALPHA] * (count == (4 if page.photometric == _RGB else 2))
    kinds = [0] * (count - len(extras)) + extras
    alpha = next((band for band in range(count) if kinds[band] in (_PREMULTIPLIED, _ALPHA)), None)
    bands = [band for band in range(count) if band != alpha]
    colours = bands if page.photometric > _RGB else bands[: 3 if len(bands) >= 3 else 1]
    return colours, alpha, len(bands) - len(colours)


def _is_for_pillow(page: Any, dropped: int) -> bool:
    """Pillow also opens many that it reads wrongly."""
    is_unsigned, is_single = page.sampleformat == 1, page.samplesperpixel == 1
    is_interleaved = is_single or page.planarconfig == 1
    is_shallow = is_unsigned and np.max(page.bitspersample) <= 8
    is_plain = page.photometric == _RGB or page.samplesperpixel <= 2
    if page.photometric > _RGB or (is_shallow and is_interleaved and is_plain and not dropped):
        return True
    if not _lacks_codec(page) and page.nbytes <= MAX_FILE_BYTES:
        return False
    if is_single:
        return is_unsigned or (page.bitspersample > 8 and page.parent.byteorder == "<")
    return is_unsigned and page.photometric == _RGB and (is_interleaved or is_shallow)


def _lacks_codec(page: Any) -> bool:
    is_built_in = page.compression in _BUILT_IN_CODECS and page.predictor <= 2
    is_built_in &= page.bitspersample in (1, 8, 16, 32, 64)
    return not is_built_in and not importlib.util.find_spec("imagecodecs")


def _read_bands(page: Any, colours: list[int], alpha: int | None) -> Picture:
    check_bytes(page.nbytes)
    if _lacks_codec(page):
        raise MissingExtra("tiff")
    planes = page.asarray(maxworkers=1, squeeze=False)[:, 0]  # [planes, H, W, interleaved]
    array = np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
    if (bands := colours + [alpha] * (alpha is not None)) != list(range(array.shape[2])):
        array = array[..., bands]
    if alpha is not None and _PREMULTIPLIED in page.extrasamples:
        opaque = 1 if array.dtype.kind == "f" else np.iinfo(array.dtype).max
        opacity = np.maximum(array[..., -1:] / np.float32(opaque), 1e-6)
        straight = array[..., :-1] / opacity
        array[..., :-1] = straight if opaque == 1 else np.minimum(straight + 0.5, opaque)
    picture = Picture.of(array, inverted=page.photometric == _WHITE_IS_ZERO)
    if isinstance(picture.pixels, Samples) and page.bitspersample == 12:
        picture = picture._replace(pixels=picture.pixels._replace(kind="uint12"))
    orientation = int(page.tags.valueof("Orientation", 1))
    return picture._replace(orientation=orientation, profile=page.iccprofile)


def _with_gaps(samples: Samples, filler: str) -> Samples:
    try:
        value = np.float32(filler.strip("\0 ").replace(",", "."))
    except ValueError:
        return samples
    values = samples.values.astype(np.float32)
    values[(values == value).all(2)] = np.nan
    return samples._replace(values=values)
