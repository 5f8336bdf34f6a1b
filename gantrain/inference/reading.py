"""The user's pictures and guide maps, read and preprocessed as in training."""

import hashlib
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from gantrain.data import read
from gantrain.data.decode import NOT_A_PICTURE
from gantrain.data.preprocess import Preprocessing
from gantrain.data.sources import Entry, Source, Unusable, open_source
from gantrain.errors import UsageError
from gantrain.inference.outputs import output_names
from gantrain.runtime import console

_MAX_WARNINGS = 5


@dataclass(frozen=True, eq=False)
class GuideMap:
    """Its pixels are read on demand, as there may be very many maps."""

    source: Source
    entry: Entry
    preprocessing: Preprocessing
    digest: str
    name: str = ""  # safe to write under, and unique

    def pixels(self) -> np.ndarray:
        return _map_pixels(self)


@lru_cache(1)  # Many seeds in a row share a map.
def _map_pixels(guide: GuideMap) -> np.ndarray:
    try:
        return read.read_picture(guide.source, guide.entry, guide.preprocessing)
    except Unusable as reason:
        raise UsageError(
            f"Cannot use {guide.source.describe(guide.entry.name)}: {reason}."
        ) from None


def read_picture(path: Path, preprocessing: Preprocessing) -> np.ndarray:
    if not path.is_file():
        raise UsageError(f"{path} is not a file. Give the path of one picture.")
    try:
        return read.read_file(path, preprocessing)
    except Unusable as reason:
        raise UsageError(f"Cannot use {path}: {reason}.") from None


def guide_maps(location: str, preprocessing: Preprocessing) -> list[GuideMap]:
    """The maps in a folder, an archive or a file, sorted by name."""
    source = open_source(location, "--attn-data")
    preprocessing, maps = preprocessing.of_guides(), []
    skipped: list[str] = []
    entries = source.listing(skipped)
    for entry in console.progress_bar("Reading", None, " maps", iterable=entries, delay=1):
        try:
            pixels = read.read_picture(source, entry, preprocessing)
            digest = hashlib.sha256(pixels.tobytes()).hexdigest()
            maps.append(GuideMap(source, entry, preprocessing, digest[:16]))
        except Unusable as reason:
            if str(reason) != NOT_A_PICTURE:
                skipped.append(f"{source.describe(entry.name)}: {reason}.")
    for line in skipped[:_MAX_WARNINGS]:
        console.warn(f"Skipping {line}")
    if len(skipped) > _MAX_WARNINGS:
        console.warn(f"Skipping {len(skipped) - _MAX_WARNINGS:,} more that cannot be read.")
    if not maps:
        raise UsageError(
            f"--attn-data: {location} has no picture that can be read. Give grey maps."
        )
    maps.sort(key=lambda guide: guide.entry.name)
    names = output_names(guide.entry.name for guide in maps)
    return [replace(guide, name=name) for guide, name in zip(maps, names, strict=True)]
