"""The user's pictures and guide maps, read and preprocessed as in training."""

import hashlib
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor

from gantrain.data import read
from gantrain.data.decode import NOT_A_PICTURE
from gantrain.data.preprocess import Preprocessing
from gantrain.data.sources import Unusable, open_source
from gantrain.errors import UsageError, setting
from gantrain.inference.outputs import output_names
from gantrain.inference.sampler import from_uint8
from gantrain.runtime import console

_MAX_WARNINGS = 5


class GuideMap(NamedTuple):
    name: str  # safe to write under, and unique
    path: str  # within its folder or archive
    digest: str
    tensor: Callable[[], Tensor]  # [1, height, width]. It is read on demand: there may be many.

    @classmethod
    def of(cls, tensor: Tensor) -> "GuideMap":
        return cls("", "", _digest(tensor.detach().float().cpu().numpy()), lambda: tensor)


def _digest(pixels: np.ndarray) -> str:
    return hashlib.sha256(pixels.tobytes()).hexdigest()[:16]


def read_picture(path: Path, preprocessing: Preprocessing) -> np.ndarray:
    if not path.is_file():
        raise UsageError(f"{path} is not a file. Give the path of one picture.")
    try:
        return read.read_file(path, preprocessing)
    except Unusable as reason:
        raise UsageError(f"Cannot use {path}: {reason}.") from None


def guide_maps(location: str, preprocessing: Preprocessing) -> list[GuideMap]:
    """The maps in a folder, an archive or a file, sorted by name."""
    source = open_source(location, setting("attn_data"))
    preprocessing, maps = preprocessing.of_guides(), {}
    skipped: list[str] = []
    entries = source.listing(skipped)
    for entry in console.progress_bar("Reading", None, " maps", iterable=entries, delay=1):
        try:
            maps[entry.name] = entry, _digest(read.read_picture(source, entry, preprocessing))
        except Unusable as reason:
            if str(reason) != NOT_A_PICTURE:
                skipped.append(f"{source.describe(entry.name)}: {reason}.")
    for line in skipped[:_MAX_WARNINGS]:
        console.warn(f"Skipping {line}")
    if len(skipped) > _MAX_WARNINGS:
        console.warn(f"Skipping {len(skipped) - _MAX_WARNINGS:,} more that cannot be read.")
    if not maps:
        raise UsageError(
            f"{setting('attn_data')}: {location} has no picture that can be read. Give grey maps."
        )

    @lru_cache(1)  # Many seeds in a row share a map.
    def tensor(name: str) -> Tensor:
        try:
            return from_uint8(read.read_picture(source, maps[name][0], preprocessing))
        except Unusable as reason:
            raise UsageError(f"Cannot use {source.describe(name)}: {reason}.") from None

    names = zip(sorted(maps), output_names(sorted(maps)), strict=True)
    return [GuideMap(safe, name, maps[name][1], partial(tensor, name)) for name, safe in names]
