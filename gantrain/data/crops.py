"""The fixed crops that stand for the data in scores, when a run trains with --crop-size."""

import math
from collections.abc import Sequence

import numpy as np

from gantrain.config.size import Size
from gantrain.data.resize import Box
from gantrain.runtime.hashing import hash_of

MAX_REFERENCES = 10_000
# Steps of the R2 low-discrepancy sequence: any prefix covers a picture evenly.
_STEP_X, _STEP_Y = 0.7548776662466927, 0.5698402909980532


def reference_crops(
    sizes: Sequence[tuple[int, int]], digests: np.ndarray, window: Size
) -> tuple[np.ndarray, list[Box], np.ndarray]:
    """Each distinct crop's picture, box and digest. The pictures take turns, as in training."""
    crops: dict[tuple[int, int, int], None] = {}
    for turn in range(math.ceil(MAX_REFERENCES / len(sizes))):
        for picture, (width, height) in enumerate(sizes):
            left = int((0.5 + turn * _STEP_X) % 1 * (width - window.width + 1))
            top = int((0.5 + turn * _STEP_Y) % 1 * (height - window.height + 1))
            crops[picture, left, top] = None
    chosen = list(crops)[:MAX_REFERENCES]
    return (
        np.array([picture for picture, _, _ in chosen]),
        [(left, top, left + window.width, top + window.height) for _, left, top in chosen],
        np.array([hash_of(int(digests[picture]), left, top) for picture, left, top in chosen]),
    )
