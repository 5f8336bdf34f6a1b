"""What goes with each picture besides its pixels: its class, and its guide map."""

import posixpath
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from gantrain.data.catalog import Catalog
from gantrain.data.text import abbreviate
from gantrain.errors import UsageError, setting

UNPAIRED = -1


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


def pair(pictures: Sequence[str], maps: Sequence[str]) -> list[int]:
    """For each picture's path, the index of its map's path, or UNPAIRED.

    Suffixes and letter case don't count, and folders only where they tell two files apart.
    """
    ours, theirs = _keys(pictures), _keys(maps)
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
