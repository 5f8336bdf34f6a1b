"""What goes with each picture besides its pixels: its class, and its guide map."""

import posixpath
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from gantrain.data.catalog import Catalog
from gantrain.data.text import abbreviate
from gantrain.errors import UsageError

UNPAIRED = -1


def require_classes(catalog: Catalog) -> None:
    if len(catalog.classes) < 2:
        raise UsageError(
            "--conditional needs two or more classes, and this data has none to tell apart.\n"
            "Put each class in a subfolder of its own, or drop --conditional."
        )
    catalog.leave_out(catalog.labels < 0, "it is in no class")


def require_guides(catalog: Catalog, maps: Catalog) -> np.ndarray:
    """Each picture's place among `maps`. Those that have none are named, and left out."""
    names = catalog.names()
    places = np.array(pair(names, maps.names()))
    if (places == UNPAIRED).all():
        raise UsageError(
            f"No picture has a map of its name in {maps.stats.sources[0]}.\n"
            f"Name the maps as the pictures, with any suffix: {abbreviate(names, 3)}"
        )
    catalog.stats.skipped += maps.stats.skipped
    catalog.leave_out(places == UNPAIRED, "it has no map in --attn-data")
    return places[places != UNPAIRED]


def pair(pictures: Sequence[str], maps: Sequence[str]) -> list[int]:
    """For each picture's path, the place of its map's, or UNPAIRED.

    Suffixes and letter case don't count, and folders only where they tell two files apart.
    """
    ours, theirs = _keys(pictures), _keys(maps)
    by_path = {key: place for place, key in enumerate(theirs)}
    by_name = {posixpath.basename(key): place for key, place in by_path.items()}
    wanted, offered = (Counter(map(posixpath.basename, set(side))) for side in (ours, theirs))

    def place_of(key: str) -> int:
        name = posixpath.basename(key)
        return by_name[name] if wanted[name] == offered[name] == 1 else by_path.get(key, UNPAIRED)

    return list(map(place_of, ours))


def _keys(paths: Sequence[str]) -> list[str]:
    """Without suffixes, and without the folders that all share, as a zipped folder's files do."""
    plain = (unicodedata.normalize("NFC", posixpath.splitext(path)[0]) for path in paths)
    parts = [path.casefold().split("/") for path in plain]
    shared = len(posixpath.commonprefix([path[:-1] for path in parts]))
    return ["/".join(path[shared:]) for path in parts]
