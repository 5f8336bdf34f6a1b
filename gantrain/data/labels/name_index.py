"""Finding the picture that a table's row names: exactly if possible, else more and more loosely."""

import posixpath
import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple


class Match(NamedTuple):
    indices: list[int]  # The cells of a sheet share its name, so one name can have several.
    looseness: int = 0


class NameIndex:
    def __init__(self, names: list[str]) -> None:
        self.names = names

    @cached_property
    def exact(self) -> dict[str, list[int]]:
        index: dict[str, list[int]] = {}
        for number, name in enumerate(self.names):
            index.setdefault(name, []).append(number)
        return index

    @cached_property
    def by_ending(self) -> dict[str, list[int]]:
        """For rows that leave out leading folders."""
        return self._loose_index(slice(None))

    @cached_property
    def by_whole_path(self) -> dict[str, list[int]]:
        """For rows that have more leading folders, such as absolute paths."""
        shared = len(posixpath.commonprefix([name.split("/")[:-1] for name in self.exact]))
        return self._loose_index(slice(shared, shared + 1))

    def _loose_index(self, endings: slice) -> dict[str, list[int]]:
        index: dict[str, list[int]] = {}
        for name, numbers in self.exact.items():
            for key in {ending for form in _forms(name) for ending in _endings(form)[endings]}:
                index.setdefault(key, []).extend(numbers)
        return index


@dataclass(frozen=True)
class Finder:
    index: NameIndex
    folder: str  # the table's, to which its paths are relative
    only_below: bool = False  # where each folder has a table of its own

    @property
    def names(self) -> list[str]:
        return self.index.names

    def __call__(self, file: str) -> Match:
        file = posixpath.normpath(file.strip().replace("\\", "/"))
        path = posixpath.normpath(posixpath.join(self.folder, file))
        if found := self.index.exact.get(path):
            return Match(found)
        lookups = []
        for of_path, of_file in zip(_forms(path), _forms(file), strict=True):
            lookups += [(self.index.by_ending, of_path), (self.index.by_ending, of_file)]
        for form in _forms(file):
            lookups += [(self.index.by_whole_path, ending) for ending in _endings(form)[1:]]
        for looseness, (index, key) in enumerate(lookups, 1):
            found = index.get(key, [])
            if self.only_below and self.folder:
                found = [n for n in found if self.names[n].startswith(f"{self.folder}/")]
            if found:
                return Match(found, min(looseness, 7))  # Paths differ in depth, not in looseness.
        return Match([])


def _forms(path: str) -> tuple[str, str, str]:
    """In lower case; also without the suffix; and as a number, which spreadsheets make of 007."""
    folded = unicodedata.normalize("NFC", path).casefold()
    stem = re.sub(r"\.[a-z][a-z0-9]{1,4}$", "", folded)
    return folded, stem, re.sub(r"(?:^|(?<=/))0*([0-9]+)(?:\.0+)?$", r"\1", stem)


def _endings(path: str) -> list[str]:
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
