"""What goes with each picture besides its pixels: its class, and its guide map."""

import itertools
import posixpath
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from gantrain.data.catalog import Catalog
from gantrain.data.text import abbreviate
from gantrain.errors import UsageError, setting
from gantrain.runtime import console
from gantrain.runtime.console import pluralize

UNPAIRED = -1
_PART = r"(?=(?:#page[0-9]+)?(?:#[0-9]+)?$)"  # what a page or a cell adds to its file's name
_ENDING = re.compile(rf"(?:[-_. ]+[a-z][a-z0-9]*|(?<=[0-9])[a-z]+){_PART}")
_BEGINNING = re.compile(r"(?<![^/])(?:mask|map|seg|label|gt|image|img|photo)s?[-_. ]*(?=[^/]+$)")


def require_classes(catalog: Catalog) -> None:
    if catalog.label_error:
        raise catalog.label_error
    if len(catalog.classes) < 2:
        found = f"only {abbreviate(catalog.classes)}" if catalog.classes else "none"
        lines = [
            f"{setting('conditional')} needs two or more classes, and this data has {found}.",
            *catalog.label_notes[:2],
            f"Put each class in a subfolder of its own, pass a table as {setting('labels')}, "
            f"or drop {setting('conditional')}.",
        ]
        raise UsageError("\n".join(lines))
    catalog.leave_out(catalog.labels < 0, "it is in no class")


def require_guides(catalog: Catalog, maps: Catalog) -> np.ndarray:
    """Each picture's index in `maps`. Pictures without a map are skipped."""
    names = catalog.names()
    indices = np.array(pair(names, maps.names()))
    if (indices == UNPAIRED).all():
        raise UsageError(
            f"No picture has a map of its name in {maps.stats.sources[0]}.\n"
            f"Name the maps as the pictures, with any suffix: {abbreviate(names, 3)}"
        )
    catalog.stats.skipped += maps.stats.skipped
    catalog.leave_out(indices == UNPAIRED, "it has no map")
    return indices[indices != UNPAIRED]


def check_shapes(catalog: Catalog, maps: Catalog, indices: np.ndarray, *, refuse: bool) -> None:
    """Fitting a map of another shape would move it against its picture."""
    if catalog.preprocessing.fit == "stretch":
        return
    ours, theirs = catalog.records, maps.records[indices]
    aspects = [side["width"] / side["height"] for side in (ours, theirs)]
    rounding = 1 / np.minimum(theirs["width"], theirs["height"])
    differing = np.flatnonzero(np.abs(np.log(aspects[0] / aspects[1])) > 0.02 + rounding)
    if differing.size:
        first = differing[0]
        own, other = ("{width}x{height}".format_map(side[first]) for side in (ours, theirs))
        message = (
            f"{pluralize(differing.size, 'map has', 'maps have')} another shape than the picture, "
            f"and would not line up: {maps.describe(indices[first])} is {other}, and its picture "
            f"{own}.\nGive each map its picture's shape, or pass {setting('fit', 'stretch')} if "
            "both show the same scene."
        )
        if refuse and 2 * differing.size > len(catalog):
            raise UsageError(message)
        console.warn(message)


def pair(pictures: Sequence[str], maps: Sequence[str]) -> list[int]:
    """For each picture's path, the index of its map's path, or UNPAIRED.

    Suffixes and letter case don't count, and folders only where they tell two files apart.
    Nor does an ending that most names share, as in 1_mask.png.
    """
    pairings = itertools.product(_shortened(_keys(pictures)), _shortened(_keys(maps)))
    best: list[int] = []
    for ours, theirs in pairings:
        indices = _pair_keys(ours, theirs)
        if not best or indices.count(UNPAIRED) < best.count(UNPAIRED):
            best = indices
        if 2 * best.count(UNPAIRED) <= len(best):
            break
    return best


def _shortened(keys: list[str]) -> Iterator[list[str]]:
    """The keys, and then without more and more of what says only what kind of file each is."""
    yield keys
    for _ in range(3):
        endings = Counter(match[0] for key in keys if (match := _ENDING.search(key)))
        if 2 * max(endings.values(), default=0) <= len(keys):
            break
        usual = re.compile(re.escape(endings.most_common(1)[0][0]) + _PART)
        yield (keys := [usual.sub("", key, 1) for key in keys])
    yield [_BEGINNING.sub("", key, 1) for key in keys]


def _pair_keys(ours: list[str], theirs: list[str]) -> list[int]:
    by_path = {key: index for index, key in enumerate(theirs)}
    by_name = {posixpath.basename(key): index for key, index in by_path.items()}
    wanted, offered = (Counter(map(posixpath.basename, set(side))) for side in (ours, theirs))

    def index_of(key: str) -> int:
        name = posixpath.basename(key)
        return by_name[name] if wanted[name] == offered[name] == 1 else by_path.get(key, UNPAIRED)

    return list(map(index_of, ours))


def _keys(paths: Sequence[str]) -> list[str]:
    """Without suffixes, and without the folders that all share, as a zipped folder's files do."""
    plain = (unicodedata.normalize("NFC", posixpath.splitext(path)[0]) for path in paths)
    parts = [path.casefold().split("/") for path in plain]
    shared = len(posixpath.commonprefix([path[:-1] for path in parts]))
    return ["/".join(path[shared:]) for path in parts]
