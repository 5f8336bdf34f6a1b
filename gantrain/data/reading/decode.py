"""From a file or an array to the picture that a viewer would show, reduced early to save time."""

import io
import logging
import math
import warnings
from collections.abc import Mapping
from functools import lru_cache
from typing import IO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps, PngImagePlugin

from gantrain.data.reading import arrays, deep, dicom, pillow, tiff
from gantrain.data.reading.deep import Depth, Range, Samples
from gantrain.data.reading.picture import MAX_MEGAPIXELS, Page, Picture
from gantrain.data.reading.pillow import patched
from gantrain.data.sources import suffixes
from gantrain.data.sources.base import NOT_A_PICTURE, MissingExtra, Unusable, content_hash

_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF87a", b"GIF89a")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_HEADROOM = 2  # Fast reductions stop at twice the size needed, and a good filter does the rest.
_BAND_PIXELS = 1 << 22


class Decoded(NamedTuple):
    image: Image.Image  # RGB or RGBA, upright and in sRGB
    size: tuple[int, int]  # upright, before any reduction
    depth: Depth
    pages: int = 1
    dropped_bands: int = 0
    digest: bytes = b""  # of a later page, which its file's digest does not identify


class Options(NamedTuple):
    """The picture may be reduced, but not below either minimum."""

    min_side: int = 0
    min_scale: float = 1.0
    # By kind of sample, with "" for all others. A picture that finds none is scaled by itself.
    ranges: Mapping[str, Range] = {}
    page: Page | None = None  # if not the first

    def side_needed(self, size: tuple[int, int]) -> int:
        return max(self.min_side, math.ceil(self.min_scale * min(size)))


def decode(content: IO[bytes] | np.ndarray | Image.Image, name: str, options: Options) -> Decoded:
    """Of an animation, the first frame. Raises Unusable."""
    with (
        warnings.catch_warnings(action="ignore"),
        patched(logging.getLogger("tifffile"), "disabled", True),
        patched(Image, "MAX_IMAGE_PIXELS", MAX_MEGAPIXELS * 10**6),
        patched(PngImagePlugin, "MAX_TEXT_CHUNK", 64 << 20),  # Editors keep their history there.
    ):
        try:
            return _displayed(_read(content, name, options), options)
        except Unusable:
            raise
        except MemoryError:
            raise Unusable("too large for the memory that is free") from None
        except Exception as error:  # Decoders raise all sorts of errors on a corrupt file.
            raise Unusable(f"damaged ({error})") from None


def _read(content: IO[bytes] | np.ndarray | Image.Image, name: str, options: Options) -> Picture:
    if isinstance(content, np.ndarray):
        return Picture.of(content)
    if isinstance(content, Image.Image):
        return pillow.read(content, _HEADROOM * options.side_needed(content.size))
    start, name = content.read(132), name.lower()
    if start.startswith(b"\x93NUMPY") or (start.startswith(b"PK") and name.endswith(".npz")):
        return arrays.read(content, name)
    if start[128:] == b"DICM":
        return dicom.read(content, options.page or Page(0, {}))
    if name.endswith(suffixes.RAW):  # What opens of these is a thumbnail.
        raise Unusable(NOT_A_PICTURE)
    if start.startswith(tiff.SIGNATURES):
        return tiff.read(content, options.page or Page(0, {}))
    if image := pillow.open_image(content, name):
        return pillow.read(image, _HEADROOM * options.side_needed(image.size), content)
    if start[4:8] == b"ftyp" and start[8:12] in _HEIC_BRANDS and "HEIF" not in pillow.readers():
        raise MissingExtra("heic")
    is_known = start.startswith(_SIGNATURES) or start[8:12] in (b"WEBP", b"avif", b"heic")
    if is_known or name.endswith(suffixes.PICTURES):
        raise Unusable("damaged (no readable header)" if start else "empty")
    raise Unusable(NOT_A_PICTURE)


def _displayed(picture: Picture, options: Options) -> Decoded:
    image, size, depth = picture.pixels, picture.size, Depth()
    stored = image.values if isinstance(image, Samples) else image
    digest = content_hash(stored) if options.page else b""
    if isinstance(image, Samples):
        low, high = deep.measure(image.values)
        bounds = options.ranges.get(image.kind) or options.ranges.get("")
        bounds = bounds or deep.choose_range(image.kind, np.array([low]), np.array([high]))
        depth, image = Depth(image.kind, low, high, *bounds), deep.to_8_bits(image, bounds)
    image = _in_srgb(_reduced(image, options.side_needed(size)), picture.profile)
    if picture.orientation in range(2, 9):
        image.getexif()[ExifTags.Base.Orientation] = picture.orientation
        ImageOps.exif_transpose(image, in_place=True)
        size = size if picture.orientation < 5 else (size[1], size[0])
    return Decoded(image, size, depth, picture.pages, picture.dropped_bands, digest)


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
