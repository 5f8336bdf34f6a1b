"""Each picture's class: from a table, a file beside it, its container, or its folder."""

import json
import os
import posixpath
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from gantrain.config.data import AUTO, FOLDERS
from gantrain.data.cache.scan import Scan
from gantrain.data.labels import spelling
from gantrain.data.labels.folders import folder_classes
from gantrain.data.labels.name_index import Finder, NameIndex
from gantrain.data.labels.splits import TRAIN
from gantrain.data.labels.tables import NoLabelColumn, read_labels
from gantrain.data.labels.values import class_name, pick_column
from gantrain.data.sources.archives import Archive, TarArchive
from gantrain.data.sources.base import MAX_FILE_BYTES, Entry, FileSource, Unusable
from gantrain.data.sources.folders import SingleFile
from gantrain.data.text import abbreviate, shorten
from gantrain.errors import UsageError, setting

_TABLE_NAMES = ("dataset.json", "metadata.csv", "metadata.jsonl", "metadata.parquet")
_IGNORE = f"Or ignore this file with {setting('labels', FOLDERS)}."


class Labeller:
    def __init__(
        self, labels: str = AUTO, column: str | None = None, known: Collection[str] = ()
    ) -> None:
        """`known` are a model's classes, which are never merged or taken for something else."""
        self._labels, self._column, self._known = labels, column, set(known)
        self.notes: list[str] = []  # for runs that use the classes

    def label(self, scans: Sequence[Scan], *, sources_are_classes: bool) -> list[str]:
        """For all the pictures in order; "" for no class. Raises UsageError for unusable labels."""
        if self._labels not in (AUTO, FOLDERS):
            labels = self._typed(self._from_file(Path(self._labels), scans))
        else:
            series = {re.sub("[0-9]{3,}", "", scan.source.path.name) for scan in scans}
            are_shards = len(series) == 1 and isinstance(scans[0].source, Archive)
            labels = []
            for scan in scans:
                stem, is_file = scan.source.path.stem, isinstance(scan.source, SingleFile)
                is_class = sources_are_classes and (stem in self._known or not are_shards)
                labels += self._own_labels(scan, stem if is_class and not is_file else "")
                scan.source.close()
        merges = spelling.merges(labels, self._known)
        if merges:
            pairs = [f"{name!r} as {usual!r}" for name, usual in merges.items()]
            self.notes.append(f"Merged the spellings of classes, and read {abbreviate(pairs)}.")
        return [merges.get(label, label) for label in labels]

    def _own_labels(self, scan: Scan, source_class: str) -> list[str]:
        source, count = scan.source, len(scan.pictures)
        folders = [source_class] * count
        if isinstance(source, FileSource):
            names = [entry.name for entry in scan.pictures] + scan.left_out
            folders = [name or source_class for name in folder_classes(names, self._known)[:count]]
        if self._labels == FOLDERS or not count:
            return folders
        if not isinstance(source, FileSource):
            stored = source.labels(scan.pictures, self._column)
            self._known |= set(source.class_names)
        else:
            stored = self._from_tables(source, scan)
            if stored is None and not self._known.issuperset(folders):
                stored = self._from_sidecars(source, scan)
            if stored is None and self._column:
                raise UsageError(
                    f"{setting('label_column')} needs a table, and {source.path} has no "
                    f"metadata.csv. Name one with {setting('labels')}."
                )
        return folders if stored is None else self._typed(stored)

    def _typed(self, labels: list[str]) -> list[str]:
        empty = spelling.placeholders(set(labels)) - self._known
        return ["" if label in empty else label for label in labels]

    def _from_tables(self, source: FileSource, scan: Scan) -> list[str] | None:
        tables = [e for e in scan.other_files if posixpath.basename(e.name).lower() in _TABLE_NAMES]
        index = NameIndex([entry.name for entry in scan.pictures] + scan.left_out)
        labels, is_labelled = [""] * len(scan.pictures), False
        for entry in tables:
            name = source.describe(entry.name)
            find = Finder(index, posixpath.dirname(entry.name), only_below=len(tables) > 1)
            try:
                self._apply(_read(source, entry, name), name, find, labels, scan.split)
                is_labelled = True
            except NoLabelColumn as problem:  # Captions beside class folders are common.
                self.notes.append(problem.message)
            except UsageError as problem:
                raise UsageError(f"{problem.message}\n{_IGNORE}") from None
        return labels if is_labelled else None

    def _from_sidecars(self, source: FileSource, scan: Scan) -> list[str] | None:
        """As WebDataset has them: 1.cls, or in a tar 1.json, beside 1.jpg."""
        files = {entry.name: entry for entry in scan.other_files}

        def label(entry: Entry) -> str | None:
            name = source.describe(entry.name)
            text = _read(source, entry, name).decode("utf-8-sig", "replace")
            if entry.name.endswith(".cls"):
                return class_name(text, name)
            try:
                fields = dict(json.loads(text))
            except (TypeError, ValueError, RecursionError):
                return None
            column = pick_column(list(map(str, fields)), self._column, name)
            return column and class_name(fields.get(column), name)

        suffixes = [".cls"] * (not self._column) + [".json"] * isinstance(source, TarArchive)
        for suffix in suffixes:
            beside = [files.get(posixpath.splitext(e.name)[0] + suffix) for e in scan.pictures]
            if (first := next(filter(None, beside), None)) and label(first) is not None:
                return [(entry and label(entry)) or "" for entry in beside]
        return None

    def _from_file(self, path: Path, scans: Sequence[Scan]) -> list[str]:
        names = [f"{s.source.path.name}/{entry.name}" for s in scans for entry in s.pictures]
        left_out = [f"{s.source.path.name}/{name}" for s in scans for name in s.left_out]
        labels = [""] * len(names)
        content = _read(SingleFile(path), Entry(path.name, ""), setting("labels", path))
        find = Finder(NameIndex(names + left_out), scans[0].source.path.name * (len(scans) == 1))
        self._apply(content, str(path), find, labels, scans[0].split)
        return labels

    def _apply(
        self, content: bytes, table: str, find: Finder, labels: list[str], split: str
    ) -> None:
        """Fill in `labels` from one table. Past their end, `find` has other splits' pictures."""
        rows = read_labels(content, table, self._column, lambda file: bool(find(file).indices))
        missing, looseness = [], dict[int, int]()
        matches = sorted(((find(row.file), row) for row in rows), key=lambda m: m[0].looseness)
        for match, (file, label) in matches:
            ours = [index for index in match.indices if index < len(labels)]
            # A name that several splits have means the one in the training split.
            if len(ours) < len(match.indices) and (split != TRAIN or not ours):
                continue
            # A picture that one row names exactly is not the one that a similar row means.
            found = [i for i in ours if looseness.get(i) in (None, match.looseness)]
            if len(names := {find.names[index] for index in found}) > 1:
                raise UsageError(
                    f"{table}: {shorten(file)} could be any of {abbreviate(sorted(names), 3)}. "
                    "Give its path, with the suffix."
                )
            if not found:
                missing.append(file)
            for index in found:
                if (
                    len({spelling.spelling_key(name) for name in (label, labels[index]) if name})
                    > 1
                ):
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
