"""Pixel art: resizing that never blends colours, and palettes."""

from collections.abc import Iterable

import numpy as np
from PIL import Image

from gantrain.data.reading.deep import from_array, to_array

_MIN_EDGES = 4  # Fewer say nothing about a grid.
_MIN_UNEVEN_EDGES = 10  # Fewer could fit an uneven grid by chance.
_MAX_GRID_SIDE = 1024
_MAX_CANDIDATES = 1 << 14
_KMEANS_ROUNDS = 4


def binary_alpha(image: Image.Image) -> Image.Image:
    """Each pixel is opaque, or else transparent black."""
    if not image.has_transparency_data:
        return image
    pixels = np.array(image)
    pixels[..., -1] = np.where(pixels[..., -1] >= 128, 255, 0)
    return from_array(pixels * (pixels[..., -1:] > 0))


def on_native_grid(image: Image.Image, *, allow_uneven: bool) -> Image.Image:
    """Art that was saved enlarged, at one pixel for each block. Anything else is unchanged."""
    pixels = to_array(image)
    columns = np.flatnonzero((pixels[:, 1:] != pixels[:, :-1]).any((0, 2))) + 1
    rows = np.flatnonzero((pixels[1:] != pixels[:-1]).any((1, 2))) + 1
    if len(columns) + len(rows) < _MIN_EDGES:
        return image
    factor = int(np.gcd.reduce([*columns, *rows, *image.size]))
    size = (image.width // factor, image.height // factor)
    if factor < 3 and allow_uneven and len({*columns, *rows}) >= _MIN_UNEVEN_EDGES:
        # Enlarged by a fraction, as from 16 to 100 px, so that blocks differ by a pixel.
        for width in range(max(len(columns) + 1, 8), min(image.width // 3, _MAX_GRID_SIDE) + 1):
            height = max(1, round(width * image.height / image.width))
            if _fits(columns, image.width / width) and _fits(rows, image.height / height):
                size = (width, height)
                break
    return image.resize(size, Image.Resampling.NEAREST)


def _fits(edges: np.ndarray, block: float) -> bool:
    return bool((np.abs(edges - np.rint(edges / block) * block) <= 0.5001).all())


def resize(
    image: Image.Image, size: tuple[int, int], box: tuple[float, float, float, float]
) -> Image.Image:
    """Each new pixel takes the most typical of the colours that it covers, never a blend."""
    width, height = size
    if box[2] - box[0] <= width and box[3] - box[1] <= height:
        return image.resize(size, Image.Resampling.NEAREST, box)
    taps = 5 if width * height <= 128**2 else 3
    sampled = image.resize((width * taps, height * taps), Image.Resampling.NEAREST, box)
    samples = to_array(sampled).reshape(height, taps, width, taps, -1).swapaxes(1, 2)
    samples = samples.reshape(height * width, taps**2, -1).astype(np.int16)  # [pixel, tap, C]
    opaque = np.ones(samples.shape[:2], bool)
    if image.has_transparency_data:
        opaque = samples[..., -1] > 0
        samples[~opaque] = 2000  # They sort last, and are far from every colour.
    pixels, count = np.arange(len(samples)), opaque.sum(1)
    median = np.sort(samples, 1)[pixels, (count - 1) // 2]
    nearest = np.abs(samples - median[:, None]).sum(2).argmin(1)
    chosen = samples[pixels, nearest] * (2 * count > taps**2)[:, None]
    return from_array(chosen.astype(np.uint8).reshape(height, width, -1))


def extract_palette(pictures: Iterable[np.ndarray], max_colours: int) -> tuple[str, ...]:
    """The opaque colours as hex, or if there are too many, frequent ones that cover the rest."""
    packed = np.concatenate([_pack(_opaque_rgb(picture)) for picture in pictures])
    codes, counts = np.unique(packed, return_counts=True)
    if len(codes) > max_colours:
        # Ties go by a hash, since going by value would prefer dark colours.
        order = np.lexsort((codes * 2654435761 % (1 << 32), -counts))[:_MAX_CANDIDATES]
        codes, counts = codes[order], counts[order]
        codes = np.sort(codes[_cluster(_unpack(codes, 3), counts, max_colours)])
    return tuple(f"#{code:06x}" for code in codes) or ("#000000",)


def _opaque_rgb(picture: np.ndarray) -> np.ndarray:
    pixels = picture.reshape(-1, picture.shape[-1])
    if pixels.shape[1] in (2, 4):
        pixels = pixels[pixels[:, -1] > 0, :-1]
    return np.broadcast_to(pixels, (len(pixels), 3))


def _cluster(colours: np.ndarray, counts: np.ndarray, clusters: int) -> np.ndarray:
    """K-means whose centres are colours of the data. In integers, so every rank agrees."""
    centres, distances = [0], _distances(colours, colours[:1])[:, 0]
    while len(centres) < clusters:
        centres.append(int((counts * distances).argmax()))
        distances = np.minimum(distances, _distances(colours, colours[centres[-1:]])[:, 0])
    for _ in range(_KMEANS_ROUNDS):
        nearest = _distances(colours, colours[centres]).argmin(1)
        for cluster in range(clusters):
            members = np.flatnonzero(nearest == cluster)
            mean = counts[members] @ colours[members] // counts[members].sum()
            # A flat fill beats the rare edge colour that happens to lie nearer the mean.
            cost = 256 + _distances(colours[members], mean[None])[:, 0]
            centres[cluster] = members[((counts[members] << 20) // cost).argmax()]
    return np.array(centres)


def snap(picture: np.ndarray, palette: np.ndarray) -> np.ndarray:
    """[H, W, C] in the nearest colours of `palette` [colours, C]. Alpha stays as it is."""
    return palette[nearest(picture, palette)]


def nearest(picture: np.ndarray, palette: np.ndarray) -> np.ndarray:
    """Each pixel's index in the palette: [H, W]."""
    codes, inverse = np.unique(_pack(picture).ravel(), return_inverse=True)
    colours, entries = _unpack(codes, picture.shape[-1]), palette.astype(np.int64)
    if picture.shape[-1] in (2, 4):
        colours[:, -1] *= 4
        entries[:, -1] *= 4
    indices = [
        _distances(colours[start : start + _MAX_CANDIDATES], entries).argmin(1)
        for start in range(0, len(colours), _MAX_CANDIDATES)
    ]
    return np.concatenate(indices)[inverse].reshape(picture.shape[:2])


def _distances(colours: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Squared: [len(colours), len(others)]."""
    return (colours**2).sum(1)[:, None] - 2 * colours @ others.T + (others**2).sum(1)


def _pack(pixels: np.ndarray) -> np.ndarray:
    return pixels @ 256 ** np.arange(pixels.shape[-1], dtype=np.int64)[::-1]


def _unpack(codes: np.ndarray, channels: int) -> np.ndarray:
    return codes[:, None] >> 8 * np.arange(channels)[::-1] & 255
