"""Undoing a data set's `Normalize`, which gives each channel a scale of its own."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np


class Normalization(NamedTuple):
    mean: Sequence[float]
    std: Sequence[float]

    def levels(self, values: np.ndarray) -> np.ndarray:
        return 255 * (values * np.ravel(self.std) + np.ravel(self.mean))

    def undo(self, values: np.ndarray) -> np.ndarray:
        return np.rint(np.nan_to_num(self.levels(values)).clip(0, 255)).astype(np.uint8)


# For transforms that hide in a function: ImageNet's, CLIP's, and CIFAR-10's two.
_USUAL = (
    Normalization((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    Normalization((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
    Normalization((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)),
    Normalization((0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)),
)


def find_normalization(dataset: Any, pictures: Iterable[Any]) -> Normalization | None:
    """The one that brings these of its pictures back to 0 to 255."""
    samples = []
    for picture in pictures:
        if not isinstance(picture, np.ndarray) or picture.dtype.kind != "f":
            return None
        samples.append(picture.reshape(-1, picture.shape[2])[:: picture.size // 30_000 + 1].copy())
    if len({sample.shape[1] for sample in samples}) != 1:
        return None
    values, declared = np.concatenate(samples), list(_declared(dataset))
    for number, candidate in enumerate([*declared, *_USUAL]):
        if {np.size(part) for part in candidate} <= {1, values.shape[1]}:
            levels = candidate.levels(values)
            are_whole = np.abs(levels - np.rint(levels)).max() < 0.05
            is_likely = number < len(declared) or (values.min() < 0 and are_whole)
            if -3 < levels.min() <= levels.max() < 258 and (is_likely or levels.min() < 2):
                return candidate
    return None


def _declared(holder: Any, depth: int = 6) -> Iterator[Normalization]:
    """Among the transforms of a data set, or of those that it wraps."""
    if "Normalize" in type(holder).__name__ and hasattr(holder, "mean") and hasattr(holder, "std"):
        yield Normalization(holder.mean, holder.std)
    for name in ("dataset", "datasets", "transform", "transforms") if depth else ():
        if (inner := getattr(holder, name, None)) is not None:
            for part in inner[:32] if isinstance(inner, list | tuple) else [inner]:
                yield from _declared(part, depth - 1)
