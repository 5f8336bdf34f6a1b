"""From a decoded video frame to what a player would show."""

from typing import Any

import numpy as np

from gantrain.data.sources.base import Corrected, content_hash

_UNSPECIFIED, _PQ, _HLG = 2, 16, 18  # as ITU-T H.273 numbers them
_REFERENCE_WHITE = 203  # in cd/m², by ITU-R BT.2408
_KNEE = 0.75  # Brighter light is compressed, so that highlights keep some detail.
_BT2020_TO_709 = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]], "f4"
)


def shown(frame: Any, width: int) -> np.ndarray | Corrected:
    """Upright uint8 [H, W, 3 or 4] in sRGB, stretched to `width`."""
    size = {"width": width, "height": frame.height}
    pixels = plain = frame.to_ndarray(format="rgb24", **size)
    is_hd = max(frame.width, frame.height) >= 1280 or min(frame.width, frame.height) > 576
    is_untagged_hd = is_hd and frame.colorspace == _UNSPECIFIED  # Players take that for BT.709.
    matrix = {"src_colorspace": "ITU709"} if is_untagged_hd else {}
    if frame.color_trc in (_PQ, _HLG):
        pixels = _tone_mapped(frame.to_ndarray(format="rgb48le", **size), frame.color_trc)
    elif frame.format.has_palette or any(part.is_alpha for part in frame.format.components):
        pixels = frame.to_ndarray(format="rgba", **size, **matrix)
    elif is_untagged_hd:
        pixels = frame.to_ndarray(format="rgb24", **size, **matrix)

    transform = frame.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d = (
        np.frombuffer(transform, np.int32)[:5].tolist() if transform else (1, 0, 0, 0, 1)
    )
    rotated = np.rot90(plain, round(frame.rotation / 90))
    if pixels is plain and a * d > b * c:
        return rotated
    if abs(b) > abs(a):
        pixels, a, d = pixels.swapaxes(0, 1), c, b
    return Corrected(pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1], content_hash(rotated))


def _tone_mapped(samples: np.ndarray, transfer: int) -> np.ndarray:
    """From HDR, by ITU-R BT.2100, so that its reference white is about white."""
    signal = np.linspace(0, 1, 1 << 16, dtype=np.float32)
    if transfer == _PQ:
        root = signal ** (1 / 78.84375)
        ratio = np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)
        light = (10_000 * ratio ** (1 / 0.1593017578125))[samples]
    else:
        upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        scene = np.where(signal <= 0.5, signal**2 / 3, upper)[samples]
        light = 1000 * scene * (scene @ np.array([0.2627, 0.678, 0.0593], "f4"))[..., None] ** 0.2
    light = np.maximum(light @ _BT2020_TO_709.T / _REFERENCE_WHITE, 0)
    excess = np.maximum(light - _KNEE, 0)
    light += (1 - _KNEE) * np.tanh(excess / (1 - _KNEE)) - excess
    encoded = np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return np.rint(255 * encoded).astype(np.uint8)
