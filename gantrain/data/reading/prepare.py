"""From a source's item to the bytes that the cache stores. This is what workers run."""

import hashlib
import io
import math
import struct
from typing import IO, Any, NamedTuple

from PIL import Image

from gantrain.config.size import Size
from gantrain.data.preprocess import Preprocessing
from gantrain.data.reading import guides, pixel_art
from gantrain.data.reading.decode import Decoded, Options, decode
from gantrain.data.reading.deep import Depth
from gantrain.data.reading.picture import Page
from gantrain.data.reading.sheets import EMPTY_CELL, Sheet
from gantrain.data.resize import centre_box, centred, largest_crop, on_white, resize
from gantrain.data.sources.base import Corrected, Entry, File, Payload, Unusable, content_hash

MIN_CROP_AREA = 0.5  # for --dataset-aug-prob, as a share of the largest crop
SIZE_HEADER = struct.Struct("<II")
_MAX_CROPPED_ASPECT = 4  # Random crops of a panorama come from its middle.
_PAIR_ASPECT = 1.7  # A picture so many times as wide as the model's is taken for a pair.

# Cells and pages are prepared one after another, so each process keeps the last sheet and stack.
_last_sheet: dict[tuple, tuple[Sheet, Depth]] = {}
_last_stack: dict[tuple, tuple[IO[bytes], dict[str, Any]]] = {}


class Prepared(NamedTuple):
    """`pixels` holds the picture at the training size, unless there is a --crop-size.

    For random crops of either kind, a SIZE_HEADER and the uncropped picture follow.
    """

    digest: int  # of the content, so it identifies the picture wherever it is moved
    size: tuple[int, int]  # before resizing
    depth: Depth
    pages: int
    dropped_bands: int
    pixels: bytes


def prepare(payload: Payload, entry: Entry, preprocessing: Preprocessing) -> Prepared:
    """Raises Unusable or OSError. With --cut, a whole sheet gives only its size."""
    if entry.cell is not None:
        decoded = _cell(payload, entry, preprocessing)
        digest = content_hash(decoded.image)  # Editing one sprite leaves the others the same.
    else:
        decoded, digest = _decode(payload, entry, preprocessing)
    image, size = _own_half(decoded.image, decoded.size, preprocessing)
    if preprocessing.cut and entry.cell is None:
        pixels = b""
    elif preprocessing.surveys:
        pixels = guides.survey(image, is_exact=not decoded.depth.kind)
    else:
        image = _in_mode(image, preprocessing)
        if preprocessing.find_grid:
            is_larger = max(size) > max(preprocessing.size)
            image = pixel_art.on_native_grid(image, allow_uneven=is_larger)
            size = image.size
        pixels = _stored(image, size, preprocessing)
    number = int.from_bytes(digest[:8], "little", signed=True)
    return Prepared(number, size, decoded.depth, decoded.pages, decoded.dropped_bands, pixels)


def _own_half(
    image: Image.Image, size: tuple[int, int], preprocessing: Preprocessing
) -> tuple[Image.Image, tuple[int, int]]:
    """Also returns that half's size before decoding reduced it."""
    wanted = preprocessing.size
    is_wide = size[0] * wanted.height >= _PAIR_ASPECT * size[1] * wanted.width
    if not preprocessing.half or size[0] < 2 or (preprocessing.half_if_wide and not is_wide):
        return image, size
    width = max(1, image.width // 2)
    left = 0 if preprocessing.half == "left" else image.width - width
    return image.crop((left, 0, left + width, image.height)), (size[0] // 2, size[1])


def _stored(image: Image.Image, size: tuple[int, int], preprocessing: Preprocessing) -> bytes:
    if preprocessing.crop_size:
        return _with_size(_for_crops(image, size, preprocessing))
    pixels = _fitted(image, preprocessing).tobytes()
    if preprocessing.random_crops:
        pixels += _with_size(_for_zooms(image, preprocessing))
    return pixels


def forget() -> None:
    _last_sheet.clear()
    _close_stack()


def _close_stack() -> None:
    while _last_stack:
        _, (file, _) = _last_stack.popitem()
        file.close()


def _decode(payload: Payload, entry: Entry, preprocessing: Preprocessing) -> tuple[Decoded, bytes]:
    if preprocessing.needs_exact_pixels:
        min_side, min_scale = 0, 1.0
    else:  # The same with or without --dataset-aug-prob, so that it leaves the plain picture alone.
        min_side = max(preprocessing.size)
        min_scale = preprocessing.stored_scale if preprocessing.crop_size else 0
    options = Options(min_side, min_scale, preprocessing.ranges)
    if not isinstance(payload, File | bytes):
        pixels = payload.pixels if isinstance(payload, Corrected) else payload
        return decode(pixels, "", options), content_hash(payload)

    # The suffix makes unknown bytes count as a damaged picture.
    name = entry.name if isinstance(payload, File) else ".png"
    if not entry.page:
        with _open(payload, entry) as file:
            decoded = decode(file, name, options)
            file.seek(0)
            return decoded, hashlib.file_digest(file, "sha256").digest()  # type: ignore[arg-type, call-overload]
    if (key := (payload, entry._replace(page=0, cell=None))) not in _last_stack:
        _close_stack()
        _last_stack[key] = _open(payload, entry), {}
    file, parsed = _last_stack[key]
    file.seek(0)
    decoded = decode(file, name, options._replace(page=Page(entry.page, parsed)))
    return decoded, decoded.digest


def _open(payload: File | bytes, entry: Entry) -> IO[bytes]:
    return payload.source.open(entry) if isinstance(payload, File) else io.BytesIO(payload)


def _cell(payload: Payload, entry: Entry, preprocessing: Preprocessing) -> Decoded:
    assert entry.cell is not None and preprocessing.cut
    origin = payload.source if isinstance(payload, File) else content_hash(payload)
    key = (origin, entry._replace(cell=None), preprocessing)
    if not (known := _last_sheet.get(key)):
        _last_sheet.clear()
        (image, _, depth, *_), _ = _decode(payload, entry, preprocessing)
        known = _last_sheet[key] = Sheet(image, Size.of(preprocessing.cut)), depth
    sheet, depth = known
    if entry.cell >= len(sheet.is_empty):
        raise Unusable("it has changed")
    if sheet.is_empty[entry.cell] and not preprocessing.is_guide:
        raise Unusable(EMPTY_CELL)
    return Decoded(sheet.cell(entry.cell), Size.of(preprocessing.cut), depth)


def _in_mode(image: Image.Image, preprocessing: Preprocessing) -> Image.Image:
    if preprocessing.pixel_art:
        image = pixel_art.binary_alpha(image)
    if preprocessing.is_guide:
        return guides.as_guide(image, preprocessing.guide_kind, preprocessing.map_colours)
    if image.mode == "RGBA" and not preprocessing.transparent:
        image = on_white(image)
    return image.convert(preprocessing.mode)


def _fitted(image: Image.Image, preprocessing: Preprocessing) -> Image.Image:
    size, fit, hard = preprocessing.size, preprocessing.fit, preprocessing.is_hard
    background = preprocessing.padding
    if fit == "stretch":
        return resize(image, size, hard=hard)
    factor = (max if fit == "crop" else min)(size.width // image.width, size.height // image.height)
    if preprocessing.find_grid and factor:  # Only an integer factor keeps all pixels alike.
        image = resize(image, (image.width * factor, image.height * factor), hard=True)
        return centred(image, size, image.getpixel((0, 0)) if fit == "crop" else background)
    if fit == "crop":
        return resize(
            image, size, centre_box(image.size, largest_crop(image.size, size)), hard=hard
        )
    width, height = (max(1, round(side)) for side in largest_crop(size, image.size))
    return centred(resize(image, (width, height), hard=hard), size, background)


def _for_zooms(image: Image.Image, preprocessing: Preprocessing) -> Image.Image:
    """At the scale where the smallest crop still has the training size."""
    crop_width, crop_height = largest_crop(image.size, preprocessing.size)
    width = min(image.width, _MAX_CROPPED_ASPECT * crop_width)
    height = min(image.height, _MAX_CROPPED_ASPECT * crop_height)
    scale = min(1.0, math.ceil(preprocessing.size.width / math.sqrt(MIN_CROP_AREA)) / crop_width)
    size = (max(1, round(width * scale)), max(1, round(height * scale)))
    return resize(image, size, centre_box(image.size, (width, height)), hard=preprocessing.is_hard)


def _for_crops(
    image: Image.Image, size: tuple[int, int], preprocessing: Preprocessing
) -> Image.Image:
    """`size` is the picture's before decoding reduced it. One that is too small is enlarged."""
    window = preprocessing.window
    scale = max(preprocessing.stored_scale, window.width / size[0], window.height / size[1])
    if preprocessing.pixel_art:
        scale = math.ceil(scale)
    width, height = size
    if scale > 1:  # Enlarging a thin strip as a whole could take any amount of memory.
        width = min(width, math.ceil(_MAX_CROPPED_ASPECT * window.width / scale))
        height = min(height, math.ceil(_MAX_CROPPED_ASPECT * window.height / scale))
    part = (image.width * width / size[0], image.height * height / size[1])
    stored = (max(round(width * scale), window.width), max(round(height * scale), window.height))
    return resize(image, stored, centre_box(image.size, part), hard=preprocessing.is_hard)


def _with_size(image: Image.Image) -> bytes:
    return SIZE_HEADER.pack(*image.size) + image.tobytes()
