"""The user's pictures and guide maps, read and preprocessed as in training."""

import hashlib
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import Tensor

from gantrain.data import read
from gantrain.data.preprocess import Preprocessing
from gantrain.data.sources import Unusable, open_source
from gantrain.data.sources.base import NOT_A_PICTURE
from gantrain.errors import UsageError, setting
from gantrain.inference.outputs import output_names
from gantrain.inference.sampler import from_uint8
from gantrain.runtime import console

_MAX_WARNINGS = 5


class Listed(NamedTuple):
    name: str  # safe to write under, and unique
    path: str  # within its folder or archive
    digest: str
    pixels: Callable[[], np.ndarray]  # read on demand, as there may be very many


class GuideMap(NamedTuple):
    name: str
    path: str
    digest: str
    tensor: Callable[[], Tensor]  # [channels, height, width]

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
    def tensor(found: Listed) -> Tensor:
        return from_uint8(found.pixels())

    maps = list_pictures(str(Path(location).expanduser()), preprocessing.of_guides(), "guides")
    return [GuideMap(each.name, each.path, each.digest, partial(tensor, each)) for each in maps]


def list_pictures(location: str, preprocessing: Preprocessing, given_as: str) -> list[Listed]:
    """Those in a folder, an archive or a file that can be read, sorted by name."""
    source, found = open_source(location, setting(given_as)), {}
    skipped: list[str] = []
    entries = source.listing(skipped)
    for entry in console.progress_bar("Reading", None, " pictures", iterable=entries, delay=1):
        try:
            found[entry.name] = entry, _digest(read.read_picture(source, entry, preprocessing))
        except Unusable as reason:
            if str(reason) != NOT_A_PICTURE:
                skipped.append(f"{source.describe(entry.name)}: {reason}.")
    for line in skipped[:_MAX_WARNINGS]:
        console.warn(f"Skipping {line}")
    if len(skipped) > _MAX_WARNINGS:
        console.warn(f"Skipping {len(skipped) - _MAX_WARNINGS:,} more that cannot be read.")
    if not found:
        raise UsageError(f"{setting(given_as)}: {location} has no picture that can be read.")

    @lru_cache(1)  # Many seeds in a row share a map.
    def pixels(path: str) -> np.ndarray:
        try:
            return read.read_picture(source, found[path][0], preprocessing)
        except Unusable as reason:
            raise UsageError(f"Cannot use {source.describe(path)}: {reason}.") from None

    names = zip(output_names(sorted(found)), sorted(found), strict=True)
    return [Listed(name, path, found[path][1], partial(pixels, path)) for name, path in names]
