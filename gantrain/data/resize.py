"""Fitting a picture of any shape to the size that the networks see."""

from PIL import Image

from gantrain.config.data import Size

Box = tuple[float, float, float, float]  # left, top, right, bottom


def on_white(image: Image.Image) -> Image.Image:
    """As RGB, with any transparency composited on white."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def largest_crop(size: tuple[int, int], shape: Size) -> tuple[float, float]:
    """The largest width and height in the proportions of `shape` that fit into `size`."""
    width, height = size
    return (
        min(width, height * shape.width / shape.height),
        min(height, width * shape.height / shape.width),
    )


def centre_box(size: tuple[int, int], part: tuple[float, float]) -> Box:
    left, top = (size[0] - part[0]) / 2, (size[1] - part[1]) / 2
    return left, top, left + part[0], top + part[1]


def centred(image: Image.Image, size: Size, background: int | str) -> Image.Image:
    canvas = Image.new(image.mode, size, background)
    canvas.paste(image, ((size.width - image.width) // 2, (size.height - image.height) // 2))
    return canvas
