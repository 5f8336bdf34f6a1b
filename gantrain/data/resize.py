"""Cropping, padding and resizing."""

from PIL import Image

from gantrain.config.size import Size
from gantrain.data.reading import pixel_art

Box = tuple[float, float, float, float]  # left, top, right, bottom


def on_white(image: Image.Image) -> Image.Image:
    """As RGB, with any transparency composited on white."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def resize(
    image: Image.Image, size: tuple[int, int], box: Box | None = None, *, hard: bool
) -> Image.Image:
    """`hard` keeps the edges and colours of pixel art."""
    box = box or (0, 0, *image.size)
    if hard:
        return pixel_art.resize(image, size, box)
    return image.resize(size, Image.Resampling.LANCZOS, box)


def largest_crop(size: tuple[int, int], shape: tuple[int, int]) -> tuple[float, float]:
    """The largest width and height in the proportions of `shape` that fit into `size`."""
    width, height = size
    return min(width, height * shape[0] / shape[1]), min(height, width * shape[1] / shape[0])


def centre_box(size: tuple[int, int], part: tuple[float, float]) -> Box:
    left, top = (size[0] - part[0]) / 2, (size[1] - part[1]) / 2
    return left, top, left + part[0], top + part[1]


def centred(
    image: Image.Image, size: Size, background: float | str | tuple[int, ...] | None
) -> Image.Image:
    """Padded or cropped to `size`."""
    canvas = Image.new(image.mode, size, background)
    canvas.paste(image, ((size.width - image.width) // 2, (size.height - image.height) // 2))
    return canvas
