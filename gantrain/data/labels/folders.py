"""Classes from the names of folders."""

import posixpath
import unicodedata
from collections.abc import Collection, Mapping, Sequence

from gantrain.data.labels.splits import find_places, folder_of


def folder_classes(names: Sequence[str], known: Collection[str] = ()) -> list[str]:
    """Each file's first folder, below those that all share and below any split's folder.

    A model's `known` classes are classes, even if they are named like splits.
    """
    places = find_places(names)
    classes = _first_unshared({folder: folder.split("/") for folder in places})
    if not set(classes.values()) - {""} <= set(known):
        # Loose pictures in test/ say nothing about the depth of the classes in train/.
        paths = {folder: p.path for folder, p in places.items() if p.path or not p.name}
        classes = _first_unshared(paths)
    return [classes.get(folder_of(name), "") for name in names]


def _first_unshared(paths: Mapping[str, Sequence[str]]) -> dict[str, str]:
    shared = len(posixpath.commonprefix([list(path) for path in paths.values()]))
    # macOS decomposes accents, and a class must keep its name when the data moves.
    return {
        folder: unicodedata.normalize("NFC", "".join(path[shared : shared + 1]))
        for folder, path in paths.items()
    }
