"""Pictures with more than 8 bits a sample, and the value range that maps them to 8 bits.

The range is chosen for all pictures of one sample type at once, so dark ones stay dark.
"""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image

Range = tuple[float, float]  # the values of black and of white

FULL_SCALES = (1, 255, 65535)
_SENSOR_SCALES = (1023, 4095, 16383, 32767)
_MEASURED_SAMPLES = 1 << 20
_BAND_SAMPLES = 1 << 22


class Samples(NamedTuple):
    values: np.ndarray  # [H, W, 1 or 3]
    kind: str  # pictures of one kind share a range
    alpha: Image.Image | None = None
    inverted: bool = False  # High values are black.

    @classmethod
    def of(cls, array: np.ndarray, *, inverted: bool = False) -> "Samples":
        """From [H, W, C], where a second or fourth channel is alpha."""
        kind = {"f": "float", "i": "int"}.get(array.dtype.kind, array.dtype.name)
        if array.shape[2] not in (2, 4):
            return cls(array, kind, inverted=inverted)
        alpha = np.nan_to_num(array[..., -1:])
        brightest = float(alpha.max())
        opaque = next((scale for scale in FULL_SCALES if brightest <= 1.05 * scale), brightest)
        return cls(array[..., :-1], kind, to_8_bits(cls(alpha, kind), (0, opaque)), inverted)


class Depth(NamedTuple):
    """How a deep picture was scaled."""

    kind: str = ""  # empty for an 8-bit picture
    low: float = 0  # its own values, without outliers
    high: float = 0
    black: float = 0  # the range that was applied
    white: float = 0


def measure(values: np.ndarray) -> Range:
    """The lowest and highest values, ignoring NaN and a few hot or dead pixels."""
    stride = math.ceil(math.sqrt(values.size / _MEASURED_SAMPLES))
    flat = values[::stride, ::stride].astype(np.float64).ravel()
    flat = flat[np.abs(flat) < 1e37]
    if not flat.size:
        return math.nan, math.nan
    outliers = min(max(16 * values.shape[2], flat.size // 1000), flat.size // 16)
    ends = [outliers, flat.size - 1 - outliers]
    low, high = np.partition(flat, ends)[ends]
    if high > low:  # Values just past these are the tails of the picture, and not outliers.
        margin = 0.1 * (high - low)
        flat = flat[(flat >= low - margin) & (flat <= high + margin)]
    return float(flat.min()), float(flat.max())


def choose_range(kind: str, lows: np.ndarray, highs: np.ndarray) -> Range:
    """For pictures with these measures: a usual range if they about fill one, else their own."""
    if kind == "uint12":  # Here the file states its sensor's range.
        return 0, 4095
    if not (is_measured := ~np.isnan(lows)).any():
        return 0, 1
    lows, highs = lows[is_measured], highs[is_measured]
    low = float(np.quantile(lows, 0.01, method="lower"))
    high = float(np.quantile(highs, 0.99, method="higher"))
    if low < -0.05 * abs(high):
        is_unit = low >= -1.05 and 0.55 < high <= 1.05
        return (-1, 1) if is_unit else (low, high if high > low else 0)
    if high > low > 0.8 * high:  # Thermal data lies far from zero.
        return low, max(high, low * (1 + 1e-6))
    for scales, fill in ((FULL_SCALES, 0.55), (_SENSOR_SCALES * (low < 0.1 * high), 0.9)):
        for scale in scales:
            if fill * scale < high <= 1.05 * scale:
                return 0, scale
    return (low if high > low > 0.1 * high else 0), (high if high > 1e-30 else 1)


def to_8_bits(samples: Samples, value_range: Range) -> Image.Image:
    """In bands, so that a huge picture is never held as floats."""
    values, (black, white) = samples.values, value_range
    scaled = np.empty(values.shape, np.uint8)
    rows = max(1, _BAND_SAMPLES // values[0].size)
    for top in range(0, len(values), rows):
        level = (values[top : top + rows] - np.float32(black)) / np.float32(white - black)
        level = np.nan_to_num(1 - level if samples.inverted else level)  # Gaps are black.
        scaled[top : top + rows] = np.rint(255 * level.clip(0, 1))
    image = from_array(scaled)
    if samples.alpha:
        image.putalpha(samples.alpha)
    return image


def to_array(image: Image.Image) -> np.ndarray:
    """[H, W, C], even for grey."""
    return np.atleast_3d(np.asarray(image))


def from_array(pixels: np.ndarray) -> Image.Image:
    """From uint8 [H, W, C]."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
