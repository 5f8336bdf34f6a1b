"""Pictures as uint8 arrays [height, width, channels]: grids, enlarging and PNG files."""

import io
import math
from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from gantrain.config.size import Size

Pictures = Sequence[np.ndarray] | np.ndarray

_PIXEL_ART_DISPLAY_SIDE = 128
_LANCZOS_RADIUS = 3
_CAPTION_HEIGHT = 16


def grid_side(image_size: int | str | tuple[int, int]) -> int:
    """Tiles along a side, for a grid that is quick to write and to open."""
    return 8 if Size.of(image_size).area <= 256**2 else 4


def grid_columns(count: int) -> int:
    return math.ceil(math.sqrt(count))


def grid(
    pictures: Pictures, columns: int | None = None, fill: np.ndarray | int = 0, padding: int = 0
) -> np.ndarray:
    """`fill` is the colour of the cells that are left over, and of the `padding` between cells."""
    columns = columns or grid_columns(len(pictures))
    rows = math.ceil(len(pictures) / columns)
    height, width, channels = pictures[0].shape
    tiles = np.full((rows * columns, height + padding, width + padding, channels), fill, np.uint8)
    tiles[: len(pictures), :height, :width] = pictures
    by_row = tiles.reshape(rows, columns, *tiles.shape[1:]).swapaxes(1, 2)
    whole = by_row.reshape(rows * (height + padding), -1, channels)
    return whole[: -padding or None, : -padding or None]


def scale_to(side: int, width: int, height: int) -> int:
    """The least whole factor that makes the longer side at least `side`."""
    return math.ceil(side / max(width, height))


def enlarge(
    picture: np.ndarray, scale: int, *, pixel_art: bool = False, tileable: bool = False
) -> np.ndarray:
    """Pixel art keeps its hard edges, and a tile still wraps."""
    if scale == 1:
        return picture
    if pixel_art:
        return picture.repeat(scale, 0).repeat(scale, 1)
    height, width, _ = picture.shape
    margin = _LANCZOS_RADIUS * tileable
    padded = to_image(np.pad(picture, ((margin, margin), (margin, margin), (0, 0)), "wrap"))
    box = (margin, margin, margin + width, margin + height)
    return to_array(padded.resize((scale * width, scale * height), Image.Resampling.LANCZOS, box))


def for_display(
    picture: np.ndarray, *, pixel_art: bool = False, tileable: bool = False
) -> np.ndarray:
    """As previews show it: a tile repeated 2x2, and pixel art large enough to see."""
    if tileable:
        picture = np.tile(picture, (2, 2, 1))
    scale = _PIXEL_ART_DISPLAY_SIDE // max(picture.shape[:2]) if pixel_art else 1
    return enlarge(picture, max(1, scale), pixel_art=True)


def with_captions(pictures: Pictures, captions: Sequence[str]) -> list[np.ndarray]:
    """Each picture above its caption, in cells as wide as the longest caption needs."""
    font, (height, width, _) = ImageFont.load_default(11), pictures[0].shape
    cell_width = max(width, *(math.ceil(font.getlength(text)) + 4 for text in captions))
    cells = []
    for picture, text in zip(map(to_image, pictures), captions, strict=True):
        cell = Image.new(picture.mode, (cell_width, height + _CAPTION_HEIGHT), "white")
        cell.paste(picture, ((cell_width - width) // 2, 0))
        middle = (cell_width / 2, height + _CAPTION_HEIGHT / 2)
        ImageDraw.Draw(cell).text(middle, text, "black", font, anchor="mm")
        cells.append(to_array(cell))
    return cells


def to_image(picture: np.ndarray) -> Image.Image:
    return Image.fromarray(picture[..., 0] if picture.shape[2] == 1 else picture)


def to_array(image: Image.Image) -> np.ndarray:
    return np.atleast_3d(np.asarray(image))


def png(picture: np.ndarray, metadata: Mapping[str, str] | None = None) -> bytes:
    text = PngImagePlugin.PngInfo()
    for key, value in (metadata or {}).items():
        text.add_text(key, value)
    content = io.BytesIO()
    to_image(picture).save(content, "PNG", pnginfo=text, compress_level=3)
    return content.getvalue()
