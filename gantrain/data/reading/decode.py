"""From a file or an array to the picture that a viewer would show, reduced early to save time."""

import importlib.util
import io
import logging
import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageFile, PngImagePlugin, UnidentifiedImageError

from gantrain.data.reading import deep, deep_formats
from gantrain.data.reading.deep import Depth, Range, Samples
from gantrain.data.sources.base import MissingExtra, Unusable

MAX_MEGAPIXELS = 250
NOT_A_PICTURE = "not a picture"

# Listed one by one, because some of Pillow's other readers start programs (EPS: Ghostscript).
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF", "JPEG2000", "PPM", "QOI")
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF87a", b"GIF89a", *_TIFF_SIGNATURES)
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".heic", ".heif"),
    *(".tif", ".tiff", ".bmp", ".gif", ".jp2", ".dcm"),
)
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_HEADROOM = 2  # Fast reductions stop at twice the size needed, and a good filter does the rest.
_BAND_PIXELS = 1 << 22
_EXIF_TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Decoded(NamedTuple):
    image: Image.Image  # RGB or RGBA, upright and in sRGB
    size: tuple[int, int]  # upright, before any reduction
    depth: Depth


class Options(NamedTuple):
    """The picture may be reduced, but not below either minimum."""

    min_side: int = 0
    min_scale: float = 1.0
    # By kind of sample, with "" for all others. A picture that finds none is scaled by itself.
    ranges: Mapping[str, Range] = {}
    legacy: bool = False  # Read what runs read before --value-range existed, as they did.

    def side_needed(self, size: tuple[int, int]) -> int:
        return max(self.min_side, math.ceil(self.min_scale * min(size)))


def decode(content: IO[bytes] | np.ndarray | Image.Image, name: str, options: Options) -> Decoded:
    """Of several frames or pages, the first. Raises Unusable."""
    with (
        warnings.catch_warnings(action="ignore"),
        _patched(logging.getLogger("tifffile"), "disabled", True),
        _patched(Image, "MAX_IMAGE_PIXELS", MAX_MEGAPIXELS * 10**6),
        _patched(PngImagePlugin, "MAX_TEXT_CHUNK", 64 << 20),  # Editors keep their history there.
    ):
        try:
            if isinstance(content, np.ndarray):
                return _finish(deep_formats.from_samples(content), options)
            if isinstance(content, Image.Image):
                return _decode_image(content, None, options)
            return _decode_file(content, name, options)
        except Unusable:
            raise
        except MemoryError:
            raise Unusable("too large for the memory that is free") from None
        except Exception as error:  # Decoders raise all sorts of errors on a corrupt file.
            raise Unusable(f"damaged ({error})") from None


def _decode_file(file: IO[bytes], name: str, options: Options) -> Decoded:
    start = file.read(132)
    if start[128:] == b"DICM" and not options.legacy:
        if (picture := deep_formats.read_dicom(file)) is None:
            raise Unusable(NOT_A_PICTURE)
        return _finish(picture, options)
    image = _open(file)
    needs_tifffile = image is None or deep_formats.is_misread_tiff(image)
    if start.startswith(_TIFF_SIGNATURES) and needs_tifffile and not options.legacy:
        file.seek(0)
        picture, orientation = deep_formats.read_tiff(file)
        return _finish(picture, options, orientation)
    if image is not None:
        return _decode_image(image, file, options)
    if start[4:8] == b"ftyp" and start[8:12] in _HEIC_BRANDS and "HEIF" not in _readers():
        raise MissingExtra("heic")
    is_known = start.startswith(_SIGNATURES) or start[8:12] in (b"WEBP", b"avif", b"heic")
    if is_known or (name.lower().endswith(_SUFFIXES) and start[128:] != b"DICM"):
        raise Unusable("damaged (no readable header)" if start else "empty")
    raise Unusable(NOT_A_PICTURE)


def _decode_image(image: Image.Image, file: IO[bytes] | None, options: Options) -> Decoded:
    size = image.size
    if size[0] * size[1] > MAX_MEGAPIXELS * 1e6:
        raise Unusable(f"{size[0]} x {size[1]} is past the limit of {MAX_MEGAPIXELS} megapixels")
    is_deep_colour = deep_formats.is_deep_colour(image)
    image.draft(None, (_HEADROOM * options.side_needed(size),) * 2)
    _correct_colour_key(image)
    image.load()
    if image.format != "JPEG":
        size = image.size  # Loading turns a TIFF upright.
    orientation, profile, depth = _orientation(image), image.info.get("icc_profile"), Depth()
    if deep_formats.is_deep_grey(image):
        fixed = (0, deep_formats.legacy_white(image)) if options.legacy else None
        samples = deep_formats.grey_samples(image)
        depth = _depth(samples, options, fixed)
        image = deep.to_8_bits(samples, (depth.black, depth.white))
    elif is_deep_colour and file:
        samples = deep_formats.colour_samples(image, lambda: _open(file))
        depth = _depth(samples, options, (0, 65535) if options.legacy else None)
        if (depth.black, depth.white) != (0, 65535):  # That is how Pillow has scaled it.
            image = deep.to_8_bits(samples, (depth.black, depth.white))
    return _displayed(Decoded(image, size, depth), options, orientation, profile)


def _finish(picture: Image.Image | Samples, options: Options, orientation: int = 1) -> Decoded:
    depth = Depth()
    if isinstance(picture, Samples):
        depth = _depth(picture, options)
        picture = deep.to_8_bits(picture, (depth.black, depth.white))
    return _displayed(Decoded(picture, picture.size, depth), options, orientation)


def _depth(samples: Samples, options: Options, fixed: Range | None = None) -> Depth:
    low, high = deep.measure(samples.values)
    value_range = fixed or options.ranges.get(samples.kind) or options.ranges.get("")
    value_range = value_range or deep.choose_range(samples.kind, np.array([low]), np.array([high]))
    return Depth(samples.kind, low, high, *value_range)


def _displayed(
    decoded: Decoded, options: Options, orientation: int, profile: bytes | None = None
) -> Decoded:
    image, size, depth = decoded
    image = _in_srgb(_reduced(image, options.side_needed(size)), profile)
    if orientation in _EXIF_TRANSPOSES:
        image = image.transpose(_EXIF_TRANSPOSES[orientation])
        size = size if orientation < 5 else (size[1], size[0])
    return Decoded(image, size, depth)


@cache
def _readers() -> list[str]:
    if importlib.util.find_spec("pillow_heif"):
        import pillow_heif

        pillow_heif.register_heif_opener()
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


def _open(file: IO[bytes]) -> Image.Image | None:
    file.seek(0)
    try:
        # Tolerates corrupt metadata. The pixels are loaded later, strictly.
        with _patched(ImageFile, "LOAD_TRUNCATED_IMAGES", True):
            return Image.open(file, formats=_readers())
    except Image.DecompressionBombError:
        raise Unusable(f"past the limit of {MAX_MEGAPIXELS} megapixels") from None
    except (UnidentifiedImageError, OSError, ValueError):
        return None


@contextmanager
def _patched(owner: object, name: str, value: object) -> Iterator[None]:
    """Pillow's limits are globals, which belong to the program that imports us."""
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)


def _correct_colour_key(image: Image.Image) -> None:
    """Pillow converts a PNG's samples to 8 bits, but not its transparent colour."""
    key = image.info.get("transparency")
    if image.format != "PNG" or key is None:
        return
    stored_as = deep_formats.raw_mode(image)
    if stored_as == "RGB;16B":
        image.info["transparency"] = tuple(value >> 8 for value in key)
    elif (brightest := {"L;2": 3, "L;4": 15}.get(stored_as)) and key <= brightest:
        image.info["transparency"] = key * 255 // brightest


def _reduced(image: Image.Image, side_needed: int) -> Image.Image:
    """Reduced by an integer factor. In bands, so that a huge picture is never copied."""
    factor = max(1, min(image.size) // (_HEADROOM * side_needed))
    rows = factor * max(1, _BAND_PIXELS // (image.width * factor))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    mode = "CMYK" if image.mode == "CMYK" else mode + "A" * image.has_transparency_data
    reduced = Image.new(mode, (-(-image.width // factor), -(-image.height // factor)))
    for top in range(0, image.height, rows):
        band = image.crop((0, top, image.width, min(top + rows, image.height)))
        reduced.paste(band.convert(mode).reduce(factor), (0, top // factor))
    return reduced


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    has_alpha = image.mode in ("LA", "RGBA")
    colour = image.convert(image.mode[:-1]) if has_alpha else image
    transform = _srgb_transform(profile, colour.mode) if profile else None
    converted = transform.apply(colour) if transform else colour.convert("RGB")
    if has_alpha:
        converted.putalpha(image.getchannel("A"))
    return converted


@lru_cache(maxsize=16)
def _srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        return ImageCms.buildTransform(
            ImageCms.ImageCmsProfile(io.BytesIO(profile)),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
        )
    except (OSError, ImageCms.PyCMSError):
        return None  # Viewers also ignore a profile that is corrupt or for another mode.


def _orientation(image: Image.Image) -> int:
    with suppress(Exception):  # Corrupt EXIF is no reason to lose the picture.
        return int(image.getexif()[ExifTags.Base.Orientation])
    return 1
