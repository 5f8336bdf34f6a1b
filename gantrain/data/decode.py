"""From a file's bytes to the picture that a viewer would show, reduced early to save time."""

import importlib.util
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from typing import IO

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageFile, PngImagePlugin, UnidentifiedImageError

from gantrain.data.sources import Unusable

LARGEST_MEGAPIXELS = 250
NOT_A_PICTURE = "not a picture"
NEEDS_HEIC = "HEIC"

# Named one by one, because some of Pillow's other readers start programs (EPS: Ghostscript).
_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF", "JPEG2000", "PPM", "QOI")
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF87a", b"GIF89a", b"II*\0", b"MM\0*")
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jfif", ".png", ".webp", ".avif", ".heic", ".heif"),
    *(".tif", ".tiff", ".bmp", ".gif", ".jp2"),
)
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_HEADROOM = 2  # Quick reductions stop at twice the size needed, and a good filter does the rest.
_BAND_PIXELS = 1 << 22
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def decode(file: IO[bytes], name: str, needed_side: int) -> tuple[Image.Image, tuple[int, int]]:
    """The picture, upright and in sRGB, as RGB or RGBA; and its size in the file.

    Its shorter side may be reduced, but not below `needed_side`. Of several frames, the first.
    """
    with (
        warnings.catch_warnings(action="ignore"),
        _setting(Image, "MAX_IMAGE_PIXELS", LARGEST_MEGAPIXELS * 10**6),
        _setting(PngImagePlugin, "MAX_TEXT_CHUNK", 64 << 20),  # Editors keep their history there.
    ):
        try:
            image = _open(file, name)
            size = image.size
            if size[0] * size[1] > LARGEST_MEGAPIXELS * 1e6:
                raise Unusable(
                    f"{size[0]} x {size[1]} is past the limit of {LARGEST_MEGAPIXELS} megapixels"
                )
            image.draft(None, (_HEADROOM * needed_side,) * 2)
            _correct_colour_key(image)
            image.load()
            shown = _in_srgb(_reduced(image, needed_side), image.info.get("icc_profile"))
            return _upright(shown, image), size
        except Unusable:
            raise
        except MemoryError:
            raise Unusable("too large for the memory that is free") from None
        except Exception as error:  # Pillow's readers raise all sorts on a damaged file.
            raise Unusable(f"damaged ({error})") from None


@cache
def _readers() -> list[str]:
    if importlib.util.find_spec("pillow_heif"):
        import pillow_heif

        pillow_heif.register_heif_opener()
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


def _open(file: IO[bytes], name: str) -> Image.Image:
    start = file.read(16)
    file.seek(0)
    try:
        # Forgives damaged metadata. The pixels are loaded later, strictly.
        with _setting(ImageFile, "LOAD_TRUNCATED_IMAGES", True):
            return Image.open(file, formats=_readers())
    except Image.DecompressionBombError:
        raise Unusable(f"past the limit of {LARGEST_MEGAPIXELS} megapixels") from None
    except (UnidentifiedImageError, OSError, ValueError):
        if start[4:8] == b"ftyp" and start[8:12] in _HEIC_BRANDS and "HEIF" not in _readers():
            raise Unusable(NEEDS_HEIC) from None
        is_known = start.startswith(_SIGNATURES) or start[8:12] in (b"WEBP", b"avif", b"heic")
        if is_known or name.lower().endswith(_SUFFIXES):
            raise Unusable("damaged (no readable header)" if start else "empty") from None
        raise Unusable(NOT_A_PICTURE) from None


@contextmanager
def _setting(module: object, name: str, value: object) -> Iterator[None]:
    """Pillow's limits are globals, which belong to the program that imports us."""
    before = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, before)


def _correct_colour_key(image: Image.Image) -> None:
    """Pillow brings a PNG's samples to 8 bits, but leaves its transparent colour as it was."""
    key = image.info.get("transparency")
    if image.format != "PNG" or key is None:
        return
    stored_as = image.tile[0].args  # type: ignore[attr-defined]
    if stored_as == "RGB;16B":
        image.info["transparency"] = tuple(value >> 8 for value in key)
    elif (brightest := {"L;2": 3, "L;4": 15}.get(stored_as)) and key <= brightest:
        image.info["transparency"] = key * 255 // brightest


def _reduced(image: Image.Image, needed_side: int) -> Image.Image:
    """In 8 bits, and reduced by a whole factor: in bands, so a huge picture is never copied."""
    factor = max(1, min(image.size) // (_HEADROOM * needed_side))
    rows = factor * max(1, _BAND_PIXELS // (image.width * factor))
    white = _white_level(image)
    reduced = None
    for top in range(0, image.height, rows):
        band = image.crop((0, top, image.width, min(top + rows, image.height)))
        band = _in_8_bits(band, white).reduce(factor)
        reduced = reduced or Image.new(band.mode, (band.width, -(-image.height // factor)))
        reduced.paste(band, (0, top // factor))
    assert reduced is not None
    return reduced


def _white_level(image: Image.Image) -> float | None:
    """For grey of more than 8 bits, the value of white; negative where the scale is reversed."""
    if not image.mode.startswith(("I", "F")):
        return None
    tags = getattr(image, "tag_v2", {})
    white = 2.0 ** min(tags.get(ExifTags.Base.BitsPerSample, (16,))[0], 16) - 1
    if image.mode in ("I", "F"):  # These have no set range, so take the usual one that fits.
        brightest = float(np.nanmax(np.asarray(image.getextrema())))
        white = next((usual for usual in (1, 255, 65535) if brightest <= usual), brightest)
    return -white if tags.get(ExifTags.Base.PhotometricInterpretation) == 0 else white


def _in_8_bits(image: Image.Image, white: float | None) -> Image.Image:
    if white is not None:  # Pillow would clip these samples, not scale them.
        samples = np.asarray(image)
        level = np.nan_to_num(samples / np.float32(abs(white))).clip(0, 1)
        grey = Image.fromarray(np.rint(255 * (level if white > 0 else 1 - level)).astype(np.uint8))
        if (key := image.info.get("transparency")) is not None:
            grey.putalpha(Image.fromarray(np.where(samples == key, 0, 255).astype(np.uint8)))
        return grey
    if image.mode == "CMYK":
        return image
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    return image.convert(mode + "A" if image.has_transparency_data else mode)


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    has_alpha = image.mode in ("LA", "RGBA")
    colour = image.convert(image.mode[:-1]) if has_alpha else image
    transform = _to_srgb(profile, colour.mode) if profile else None
    shown = transform.apply(colour) if transform else colour.convert("RGB")
    if has_alpha:
        shown.putalpha(image.getchannel("A"))
    return shown


@lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        return ImageCms.buildTransform(
            ImageCms.ImageCmsProfile(io.BytesIO(profile)),
            ImageCms.createProfile("sRGB"),
            mode,
            "RGB",
        )
    except (OSError, ImageCms.PyCMSError):
        return None  # A viewer, too, ignores a profile that is broken or does not fit.


def _upright(shown: Image.Image, original: Image.Image) -> Image.Image:
    with suppress(Exception):  # Garbled EXIF is no reason to lose a whole picture.
        return shown.transpose(_UPRIGHT[original.getexif()[ExifTags.Base.Orientation]])
    return shown
