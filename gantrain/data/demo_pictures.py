"""Training pictures that need no download: small landscapes with a sun and hills."""

import colorsys
import io
import math
import random
from pathlib import Path

from PIL import Image, ImageDraw

from gantrain.runtime.files import write_atomically

_CANVAS = 256  # Drawn large and reduced, for smooth edges.


def draw_demo_pictures(folder: Path, count: int, size: int) -> None:
    for index in range(count):
        path = folder / f"landscape_{index:04d}.png"
        if not path.exists():
            content = io.BytesIO()
            _landscape(random.Random(index)).reduce(_CANVAS // size).save(content, "PNG")
            write_atomically(path, content.getvalue(), durable=False)


def _landscape(rng: random.Random) -> Image.Image:
    sky_hue, land_hue = rng.uniform(0.5, 1.1), rng.uniform(0.2, 0.7)
    zenith = Image.new("RGB", (_CANVAS, _CANVAS), _colour(sky_hue, 0.7, 0.8))
    horizon = Image.new("RGB", (_CANVAS, _CANVAS), _colour(sky_hue + 0.12, 0.2, 1.0))
    image = Image.composite(horizon, zenith, Image.linear_gradient("L").resize(zenith.size))
    pen = ImageDraw.Draw(image)
    centre = (rng.uniform(0.2, 0.8) * _CANVAS, rng.uniform(0.2, 0.35) * _CANVAS)
    pen.circle(centre, rng.uniform(0.1, 0.15) * _CANVAS, _colour(rng.uniform(0.1, 0.16), 0.6, 1))
    for height, brightness in ((0.6, 0.65), (0.8, 0.35)):
        phase, waves = rng.uniform(0, math.tau), rng.uniform(0.6, 1.4)
        ridge = [
            (x, _CANVAS * (height + 0.07 * math.sin(phase + math.tau * waves * x / _CANVAS)))
            for x in range(0, _CANVAS + 1, 8)
        ]
        pen.polygon([*ridge, (_CANVAS, _CANVAS), (0, _CANVAS)], _colour(land_hue, 0.6, brightness))
    return image


def _colour(hue: float, saturation: float, value: float) -> tuple[int, ...]:
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue % 1, saturation, value))
