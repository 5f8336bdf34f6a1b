"""Training pictures that need no download: sunsets over mountains and a lake."""

import io
import math
import random
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor

from gantrain.runtime.files import write_atomically

# The top of the sky, its middle, the horizon, the sun, and the nearest mountains
_PALETTES = (
    ("#2b1a5e", "#c8477f", "#ffb36b", "#fff3c4", "#1d1038"),
    ("#0d3b66", "#3f9fb5", "#ffe0a3", "#fffbe8", "#07243a"),
    ("#7a1f3d", "#f0603c", "#ffd166", "#fff8d6", "#2e0d21"),
    ("#4a5fc1", "#d79be0", "#ffd9c7", "#ffffff", "#23275c"),
    ("#070d33", "#27418f", "#7fc4e0", "#f2f8ff", "#050a20"),
    ("#14525c", "#6fbf9a", "#fbf0a8", "#fffff0", "#0a2a2e"),
)
_RIDGES = 3


def draw_demo_pictures(folder: Path, count: int, size: int) -> None:
    for index in range(count):
        path = folder / f"sunset_{index:04d}.png"
        if not path.exists():
            content = io.BytesIO()
            _sunset(random.Random(index), size).save(content, "PNG")
            write_atomically(path, content.getvalue(), durable=False)


def _sunset(rng: random.Random, size: int) -> Image.Image:
    """Coordinates run from 0 to 1. Edges are blended over one pixel."""
    palettes = np.array([list(map(ImageColor.getrgb, colours)) for colours in _PALETTES], float)
    first, second = (palettes[rng.randrange(len(palettes))] for _ in range(2))
    top, middle, horizon, sun, land = _mix(first, second, rng.uniform(0, 0.25))
    centres = (np.arange(size) + 0.5) / size
    x, y = centres[None, :, None], centres[:, None, None]
    shore = round(rng.uniform(0.64, 0.72) * size) / size
    depth = np.maximum(y - shore, 0) / (1 - shore)  # 0 at the shore, 1 at the bottom edge
    y = np.where(y < shore, y, shore - 1.5 * (y - shore))  # The lake mirrors what is above it.

    height = y / shore
    picture = _mix(_mix(top, middle, height / 0.45), horizon, (height - 0.35) / 0.4)
    radius = rng.uniform(0.08, 0.12)
    distance = np.hypot(x - rng.uniform(0.25, 0.75), y - shore * rng.uniform(0.35, 0.52))
    picture = _mix(picture, horizon, 0.9 * np.exp(-((distance / (2.3 * radius)) ** 2)))
    picture = _mix(picture, sun, (radius - distance) * size + 0.5)

    for ridge in range(_RIDGES):
        nearness = (ridge + 1) / _RIDGES
        peaks = 0.07 * _peaks(x, rng.uniform(1.2, 2.2), rng) + 0.025 * _peaks(x, 4, rng)
        line = shore - 0.29 + 0.21 * nearness - peaks * (1.2 - 0.4 * nearness)
        colour = _mix(middle, land, 0.05 + 0.95 * nearness**1.4)
        hazy = _mix(colour, horizon, (y - line) * 2.5 * (1 - nearness))
        picture = _mix(picture, hazy, (y - line) * size + 0.5)

    picture = _mix(picture, _mix(middle, top, depth), (depth > 0) * (0.35 + 0.15 * depth))
    return Image.fromarray(picture.round().astype(np.uint8))


def _peaks(x: np.ndarray, count: float, rng: random.Random) -> np.ndarray:
    """A triangle wave with slightly rounded tips, from -1 to 1."""
    return np.arcsin(0.98 * np.sin(math.tau * (count * x + rng.random()))) * 2 / math.pi


def _mix(one: np.ndarray, other: np.ndarray, weight: float | np.ndarray) -> np.ndarray:
    return one + (other - one) * np.clip(weight, 0, 1)
