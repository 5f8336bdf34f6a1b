"""The starter's training pictures: photographs, zoomed crops of them, and drawings.

Photographs of objects alone would teach no flat colours, hard edges or textures.
"""

import colorsys
import math
import random
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

SIDE = 128
_CANVAS = 3 * SIDE  # Shapes are drawn larger and then reduced, for smooth edges.


def colour(rng: random.Random) -> tuple[int, ...]:
    hsv = rng.random(), rng.random() ** 0.7, 1 - rng.random() ** 2 * 0.9
    return tuple(round(255 * value) for value in colorsys.hsv_to_rgb(*hsv))


def background(rng: random.Random) -> tuple[int, ...]:
    return rng.choices([(255, 255, 255), (0, 0, 0), colour(rng)], [6, 1, 3])[0]


def outline(rng: random.Random, x: float, y: float, radius: float) -> list[tuple[float, float]]:
    """A polygon, a star, an ellipse or a blob around (x, y)."""
    corners = rng.choice([3, 4, 4, 6, 10, 60, 60, 60])
    lobes, depth = (5, 0.35) if corners == 10 else (rng.randint(2, 5), rng.choice([0, 0, 0.15]))
    turn, stretch = rng.choice([0, math.pi / 4, rng.uniform(0, 7)]), rng.uniform(0.6, 1.4) ** 0.7
    points = []
    for angle in np.linspace(0, 2 * math.pi, corners, endpoint=False):
        reach = radius * (1 + depth * math.cos(lobes * angle))
        across, down = math.cos(angle + turn) * stretch, math.sin(angle + turn) / stretch
        points.append((x + reach * across, y + reach * down))
    return points


def flat_shapes(rng: random.Random) -> Image.Image:
    """Smaller and smaller shapes in a few colours: an icon, a cartoon or a line drawing."""
    picture = Image.new("RGB", (_CANVAS,) * 2, background(rng))
    pen, palette = ImageDraw.Draw(picture), [colour(rng) for _ in range(rng.randint(2, 5))]
    ink = rng.choices([0, rng.randint(3, 10)], [2, 1])[0]
    is_filled, is_symmetric = not ink or rng.random() < 0.7, rng.random() < 0.6
    for number in range(rng.randint(3, 12)):
        radius = _CANVAS * rng.uniform(0.3, 0.45) / (1 + number) ** 0.8
        x, y = (_CANVAS / 2 + rng.uniform(-0.8, 0.8) * (_CANVAS / 2 - radius) for _ in "xy")
        points, fill = outline(rng, x, y, radius), rng.choice(palette)
        for side in [points, [(_CANVAS - x, y) for x, y in points]][: 1 + is_symmetric]:
            pen.polygon(side, fill if is_filled else (255, 255, 255))
            if ink:
                pen.line([*side, *side[:2]], (25, 25, 25), ink, "curve")
    return picture.reduce(_CANVAS // SIDE)


def sprite(rng: random.Random) -> Image.Image:
    small = flat_shapes(rng).resize((rng.choice([16, 32]),) * 2, Image.Resampling.NEAREST)
    return small.quantize(6).convert("RGB").resize((SIDE, SIDE), Image.Resampling.NEAREST)


def texture(rng: random.Random) -> Image.Image:
    """Filtered noise, as clouds, stripes or patches, through a ramp of three colours."""
    across, down = np.meshgrid(*[np.fft.fftfreq(SIDE, 1 / SIDE)] * 2)
    frequency = np.hypot(across * 2 ** rng.uniform(-2, 2), down)
    white = np.random.default_rng(rng.getrandbits(32)).normal(size=(SIDE, SIDE))
    gains = (rng.uniform(1, 6) + frequency) ** -rng.uniform(1.5, 3.5)
    field = np.fft.ifft2(np.fft.fft2(white) * gains).real
    field = (field - field.mean()) / field.std()
    if rng.random() < 0.4:
        field = np.sin(field + np.linspace(0, 2 * math.pi * rng.randint(2, 10), SIDE))
    grey = Image.fromarray(np.uint8(127.5 + 127.5 * np.tanh(field * rng.choice([0.6, 1, 8]))))
    grey = grey.rotate(rng.choice([0, 90]))
    return ImageOps.colorize(grey, colour(rng), colour(rng), colour(rng))


def zoomed(photograph: Image.Image, rng: random.Random) -> Image.Image:
    side = SIDE * rng.uniform(0.5, 0.7)
    left, top = (rng.triangular(0, SIDE - side) for _ in "xy")
    box = left, top, left + side, top + side
    return photograph.resize((SIDE, SIDE), Image.Resampling.BICUBIC, box)


def starter_pictures(photographs: Path) -> np.ndarray:
    """Bytes [N, SIDE, SIDE, 3]: the same ones on every call."""
    rng = random.Random(0)
    paths = sorted(p for p in photographs.rglob("*") if p.suffix in (".jpg", ".png", ".webp"))
    whole = [ImageOps.fit(Image.open(path).convert("RGB"), (SIDE, SIDE)) for path in paths]
    shares = {flat_shapes: 0.4, sprite: 0.06, texture: 0.1}
    drawn = [draw(rng) for draw, share in shares.items() for _ in range(int(share * len(whole)))]
    return np.stack([*whole, *(zoomed(picture, rng) for picture in whole), *drawn])
