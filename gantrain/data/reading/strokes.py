"""Line drawings: bringing any to black strokes on white, and drawing one from a picture."""

import numpy as np
from PIL import Image, ImageFilter

from gantrain.data.reading.deep import to_array
from gantrain.data.resize import on_white

_FAINTEST = 6  # grey levels between a stroke and its paper
_PAPER_SIDE = 32  # at which the paper's own brightness is estimated
_EDGE_SIDES = 128, 256  # the least and most at which edges are drawn
_NEIGHBOURS = ((0, 1), (1, 1), (1, 0), (1, -1))  # across an edge, by the gradient's direction


def on_paper(image: Image.Image) -> Image.Image:
    """Whatever the ink, and whether the ground is white, black, clear or unevenly lit."""
    ink = _ink(image)
    top = ink.max() if ink.max() >= _FAINTEST else np.inf
    return _as_image((ink / top - 0.15) / 0.85)


def darkened(drawing: np.ndarray) -> np.ndarray:
    """Reducing a drawing fades its strokes. This makes them black again."""
    ink = 255 - drawing.astype(np.float32)
    if (top := ink.max()) < _FAINTEST:
        return drawing
    return (255.5 - 255 * (ink / np.quantile(ink[ink > top / 8], 0.8)).clip(0, 1)).astype(np.uint8)


def is_drawing(image: Image.Image) -> bool:
    """Whether it has thin, clear strokes on an otherwise empty ground."""
    ink = _ink(image)
    strokes, width = ink > ink.max() / 4, 2 * max(1, min(image.size) // 64) + 1
    if ink.max() < 48 or (ink < ink.max() / 16).mean() < 0.55:
        return False
    grey = np.asarray(on_white(image).convert("L"), np.float32)
    filled = Image.fromarray(np.uint8(255 * (np.abs(grey - np.median(grey)) > ink.max() / 4)))
    thick = np.asarray(filled.filter(ImageFilter.MinFilter(width + 2))) > 0
    return bool(thick.sum() < 0.05 * strokes.sum())


def _ink(image: Image.Image) -> np.ndarray:
    grey = on_white(image).convert("L")
    if image.mode == "RGBA" and np.ptp(np.asarray(grey)) < _FAINTEST:
        grey = image.getchannel("A")  # white strokes on a clear ground
    values = np.asarray(grey, np.float32)
    if np.median(values) < values.mean():
        values = 255 - values
    small = Image.fromarray(values).resize((_PAPER_SIDE,) * 2, Image.Resampling.BOX)
    paper = small.filter(ImageFilter.MaxFilter(5)).resize(image.size, Image.Resampling.BILINEAR)
    return (np.asarray(paper) - values).clip(0)


def _as_image(ink: np.ndarray) -> Image.Image:
    return Image.fromarray(np.uint8(255.5 - 255 * ink.clip(0, 1)))


def edges(picture: Image.Image, seed: int | None = None) -> np.ndarray:
    """Its edges as a drawing, uint8 [H, W, 1].

    With a seed they are drawn as people might: with more or less detail, gaps, an unsteady hand
    and another pen. A model that has seen only exact edges fails on a sketch.
    """
    random = np.random.RandomState(seed or 0)
    side = int(np.clip(max(picture.size), *_EDGE_SIDES))
    size = (
        round(side * picture.width / max(picture.size)),
        round(side * picture.height / max(picture.size)),
    )
    blur, threshold, gaps, wobble, pen = 1.2, 0.3, 0.0, 0.0, 0.4
    if seed is not None:
        blur, threshold = 0.8 * 4 ** random.uniform(), random.uniform(0.2, 0.55)
        gaps, wobble, pen = (most * random.uniform() ** 2 for most in (0.35, 0.015 * side, 1.2))

    def smooth_noise() -> np.ndarray:
        coarse = Image.fromarray(random.uniform(-1, 1, (9, 9)).astype(np.float32))
        return np.asarray(coarse.resize(size, Image.Resampling.BICUBIC))

    canvas = on_white(picture).resize(size, Image.Resampling.BICUBIC)
    lines = _canny(np.asarray(canvas.filter(ImageFilter.GaussianBlur(blur))), threshold)
    noise = smooth_noise()
    lines &= noise >= np.quantile(noise, gaps)
    rows, columns = (
        (place + wobble * smooth_noise()).round().astype(int).clip(0, length - 1)
        for place, length in zip(np.indices(lines.shape), lines.shape, strict=True)
    )
    soft = Image.fromarray(np.uint8(255 * lines[rows, columns])).filter(
        ImageFilter.GaussianBlur(pen)
    )
    drawing = _as_image(np.asarray(soft) / 255 * (1 + 3 * pen))
    return darkened(to_array(drawing.resize(picture.size, Image.Resampling.LANCZOS)))


def _canny(rgb: np.ndarray, threshold: float) -> np.ndarray:
    """Canny's edges (1986). `threshold` is a share of the picture's strongest gradients."""
    down, across = np.gradient(rgb.astype(np.float32), axis=(0, 1))
    # The structure tensor finds an edge between two colours of equal brightness too.
    xx, yy, xy = (
        np.einsum("hwc,hwc->hw", *pair) for pair in ((across, across), (down, down), (across, down))
    )
    strength = np.sqrt(xx + yy)
    direction = np.round(np.arctan2(2 * xy, xx - yy) / (np.pi / 2)).astype(int) % 4
    ridges = np.zeros(strength.shape, bool)
    for number, step in enumerate(_NEIGHBOURS):
        before, after = (np.roll(strength, np.multiply(step, sign), (0, 1)) for sign in (1, -1))
        ridges |= (direction == number) & (strength > before) & (strength >= after)
    level = max(threshold * np.quantile(strength, 0.99), 3.0)
    lines, weak = ridges & (strength > level), ridges & (strength > 0.6 * level)
    for _ in range(6):  # A strong edge may go on as a weak one.
        for axis in (0, 1):
            lines = lines | np.roll(lines, 1, axis) | np.roll(lines, -1, axis)
        lines &= weak
    return lines
