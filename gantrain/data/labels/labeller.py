"""Each picture's class: from a table, from its container, or from its folder."""

import os
import posixpath
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gantrain.config.data import AUTO, FOLDERS
from gantrain.data.labels.name_index import Finder, NameIndex
from gantrain.data.labels.tables import NoLabelColumn, read_labels
from gantrain.data.sources.base import MAX_FILE_BYTES, Entry, FileSource, Source, Unusable
from gantrain.data.sources.folders import SingleFile
from gantrain.data.text import abbreviate, shorten
from gantrain.errors import UsageError, setting

_TABLE_NAMES = ("dataset.json", "metadata.csv", "metadata.jsonl")
_SPLIT = re.compile(
    r"([a-z0-9]+[-_ ])?(train(ing)?|test(ing)?|val(id(ation)?)?|eval(uation)?|dev|trainval|holdout)"
    r"[-_ ]?(set|data|split|images?|imgs?|[0-9]*)"
)


class Listing(NamedTuple):
    source: Source
    pictures: list[Entry]
    other_files: list[Entry]


class Labeller:
    def __init__(self, labels: str = AUTO, column: str | None = None) -> None:
        """`labels` and `column` are --labels and --label-column."""
        self._labels, self._column = labels, column
        self.notes: list[str] = []  # for runs that use the classes

    def label(self, listings: Sequence[Listing], *, sources_are_classes: bool) -> list[str]:
        """For all the pictures in order; "" for no class. Raises UsageError for unusable labels."""
        if self._labels not in (AUTO, FOLDERS):
            return self._from_file(Path(self._labels), listings)
        labels = []
        for listing in listings:
            names, source = [entry.name for entry in listing.pictures], listing.source
            own = self._stored_labels(listing, names)
            if own is None:
                own = [""] * len(names)
                if isinstance(source, FileSource):
                    own = folder_classes(names)
                if sources_are_classes and not isinstance(source, SingleFile):
                    own = [label or source.path.stem for label in own]
            labels += own
        return labels

    def _stored_labels(self, listing: Listing, names: list[str]) -> list[str] | None:
        source = listing.source
        if self._labels == FOLDERS:
            return None
        if not isinstance(source, FileSource):
            return source.labels(listing.pictures, self._column)
        tables = [
            entry
            for entry in listing.other_files
            if posixpath.basename(entry.name).lower() in _TABLE_NAMES
        ]
        if self._column and not tables:
            raise UsageError(
                f"{setting('label_column')} needs a table, and {source.path} has no metadata.csv. "
                f"Name one with {setting('labels')}."
            )
        index, labels, is_labelled = NameIndex(names), [""] * len(names), False
        for entry in tables:
            name = source.describe(entry.name)
            find = Finder(index, posixpath.dirname(entry.name), only_below=len(tables) > 1)
            try:
                self._apply(_read(source, entry, name), name, find, labels)
                is_labelled = True
            except NoLabelColumn as problem:  # Captions beside class folders are common.
                self.notes.append(problem.message)
            except UsageError as problem:
                cure = f"Or ignore this file with {setting('labels', FOLDERS)}."
                raise UsageError(f"{problem.message}\n{cure}") from None
        return labels if is_labelled else None

    def _from_file(self, path: Path, listings: Sequence[Listing]) -> list[str]:
        names = [
            f"{listing.source.path.name}/{entry.name}"
            for listing in listings
            for entry in listing.pictures
        ]
        labels = [""] * len(names)
        content = _read(SingleFile(path), Entry(path.name, ""), setting("labels", path))
        folder = listings[0].source.path.name if len(listings) == 1 else ""
        self._apply(content, str(path), Finder(NameIndex(names), folder), labels)
        return labels

    def _apply(self, content: bytes, table: str, find: Finder, labels: list[str]) -> None:
        """Fill in `labels` from one table."""
        rows = read_labels(content, table, self._column, lambda file: bool(find(file).indices))
        missing, looseness = [], dict[int, int]()
        matches = sorted(((find(row.file), row) for row in rows), key=lambda m: m[0].looseness)
        for match, (file, label) in matches:
            # A picture that one row names exactly is not the one that a similar row means.
            found = [i for i in match.indices if looseness.get(i) in (None, match.looseness)]
            if len(names := {find.names[index] for index in found}) > 1:
                raise UsageError(
                    f"{table}: {shorten(file)} could be any of {abbreviate(sorted(names), 3)}. "
                    "Give its path, with the suffix."
                )
            if not found:
                missing.append(file)
            for index in found:
                if label and labels[index] not in ("", label):
                    raise UsageError(
                        f"{table}: {shorten(file)} is listed twice, as {shorten(labels[index])} "
                        f"and as {shorten(label)}.\nGive each picture one class."
                    )
                labels[index], looseness[index] = label or labels[index], match.looseness
        if rows and len(missing) == len(rows):
            raise UsageError(
                f"{table} names none of the pictures: it lists {abbreviate(missing, 2)}, and the "
                f"data has {abbreviate(find.names, 2)}."
            )
        if missing:
            self.notes.append(f"{table} lists pictures that are missing: {abbreviate(missing, 3)}.")


def _read(source: FileSource, entry: Entry, name: str) -> bytes:
    try:
        with source.open(entry) as file:
            if file.seek(0, os.SEEK_END) <= MAX_FILE_BYTES:
                file.seek(0)
                return file.read()
    except (OSError, Unusable) as error:
        raise UsageError(f"{name}: {getattr(error, 'strerror', None) or error}.") from None
    raise UsageError(f"{name} is past the limit of {MAX_FILE_BYTES >> 20} MiB.")


def folder_classes(names: Sequence[str]) -> list[str]:
    """Each file's first folder, below those that all share and below any train or test folder."""
    folders = {posixpath.dirname(name) for name in names}
    paths = _below_shared({folder: folder.split("/") if folder else [] for folder in folders})
    while _are_splits([path for path in paths.values() if path]):
        paths = {folder: path[1:] for folder, path in paths.items()}
        if len({path[0] for path in paths.values() if path}) == 1:  # as in train/images/cat
            paths |= _below_shared({f: path for f, path in paths.items() if len(path) > 1})
    # macOS decomposes accents, and a class must keep its name when the data moves.
    label = {f: unicodedata.normalize("NFC", "".join(path[:1])) for f, path in paths.items()}
    return [label[posixpath.dirname(name)] for name in names]


def _below_shared(paths: dict[str, list[str]]) -> dict[str, list[str]]:
    shared = len(posixpath.commonprefix(list(paths.values())))
    return {folder: path[shared:] for folder, path in paths.items()}


def _are_splits(paths: list[list[str]]) -> bool:
    """Whether the first folders are splits. A class `train` beside `bus` is not one."""
    tops = {path[0] for path in paths}
    matches = {top: match for top in tops if (match := _SPLIT.fullmatch(top.lower()))}
    roles = {match[2][:3] for match in matches.values()}
    has_subfolders = {path[0] for path in paths if len(path) > 1} & matches.keys()
    if len(matches) == len(tops):
        has_prefix = any(match[1] for match in matches.values())  # as toy_train has
        return len(roles) > 1 or (bool(has_subfolders) and not has_prefix)
    return len(roles) > 1 and bool(has_subfolders)  # such as train, test and unlabelled
