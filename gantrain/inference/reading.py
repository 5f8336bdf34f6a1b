"""The user's pictures and guide maps, read and framed as training does it."""

import hashlib
import posixpath
import re
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gantrain.data.decode import NEEDS_HEIC, NOT_A_PICTURE
from gantrain.data.preprocess import Preprocessing, prepare, view
from gantrain.data.sources import Entry, Source, Unusable
from gantrain.errors import UsageError, install_command
from gantrain.runtime import console


class Picture(NamedTuple):
    """Where a picture is. Its pixels are read when they are needed, as there may be very many."""

    source: Source
    entry: Entry
    preprocessing: Preprocessing
    name: str = ""  # safe to write under, and no other picture's
    digest: str = ""

    def pixels(self) -> np.ndarray:
        try:
            return _pixels(self.source, self.entry, self.preprocessing)
        except Unusable as reason:
            raise UsageError(f"Cannot use {_described(self.source, self.entry, reason)}") from None


def one_picture(location: str, preprocessing: Preprocessing) -> np.ndarray:
    path = Path(location)
    if not path.is_file():
        raise UsageError(f"{path} is no file. Give the path of one picture.")
    return Picture(Source(path, "picture"), Entry(path.name, "", 0), preprocessing).pixels()


def guide_maps(location: str, preprocessing: Preprocessing) -> list[Picture]:
    """The maps in a folder, an archive or a file, by name."""
    try:
        source = Source.at(location)
    except UsageError as error:
        raise UsageError(str(error).replace("--data", "--attn-data", 1)) from None
    preprocessing, found = preprocessing.of_guides(), []
    trouble: list[str] = []
    entries = source.listing(trouble)
    for entry in console.progress_bar("Reading", None, " maps", iterable=entries, delay=1):
        try:
            digest = hashlib.sha256(_pixels(source, entry, preprocessing).tobytes()).hexdigest()
            found.append(Picture(source, entry, preprocessing, digest=digest[:16]))
        except Unusable as reason:
            if str(reason) != NOT_A_PICTURE:
                trouble.append(_described(source, entry, reason))
    for line in trouble:
        console.warn(f"Skipping {line}")
    if not found:
        raise UsageError(
            f"--attn-data: {location} has no picture that can be read. Give grey maps."
        )
    found.sort(key=lambda picture: picture.entry.name)
    names = output_names([picture.entry.name for picture in found])
    return [picture._replace(name=name) for picture, name in zip(found, names, strict=True)]


def output_names(paths: list[str]) -> list[str]:
    """Relative paths without suffixes, that stay in their folder and differ on any file system."""
    names, uses = [], Counter[str]()
    for path in paths:
        # An archive's member may be named `../x`, `/x` or `C:x`.
        parts = re.sub(r'[\\:*?"<>|\x00-\x1f]', "_", posixpath.splitext(path)[0]).split("/")
        stem = name = "/".join(part for part in parts if part.strip(". ")) or "_"
        while uses[name.casefold()]:
            uses[stem.casefold()] += 1
            name = f"{stem}-{uses[stem.casefold()]}"
        uses[name.casefold()] += 1
        names.append(name)
    return names


def _pixels(source: Source, entry: Entry, preprocessing: Preprocessing) -> np.ndarray:
    try:
        prepared = prepare(source, entry, preprocessing)
    except OSError as error:
        raise Unusable(f"cannot be read ({error.strerror})") from None
    return view(prepared.pixels, preprocessing, crop_prob=0, mirror=False, position=())


def _described(source: Source, entry: Entry, reason: Unusable) -> str:
    why = f"for HEIC, {install_command('heic')}" if str(reason) == NEEDS_HEIC else reason
    return f"{source.describe(entry.name)}: {why}."
