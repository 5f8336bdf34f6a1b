"""Going through a source's files, and decoding those that the cache lacks."""

import mmap
import posixpath
import time
import unicodedata
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from gantrain.data.cache import NOT_STORED, Cache, Record, Store
from gantrain.data.decode import NEEDS_HEIC, NOT_A_PICTURE
from gantrain.data.preprocess import Prepared, Preprocessing
from gantrain.data.sources import Entry, Source, Unusable
from gantrain.data.stats import DatasetStats
from gantrain.data.workers import Workers
from gantrain.runtime import console

_COMMIT_SECONDS = 2.0  # The most decoding that a kill wastes.
_ROW = np.dtype([(name, "<i8") for name in ("source", "entry", "label", *Record._fields[1:])])


@dataclass
class SourceIndex:
    """One source's usable pictures."""

    source: Source
    entries: list[Entry]
    pixels: mmap.mmap | bytes
    rows: np.ndarray
    labels: list[str]


@dataclass
class Scanner:
    preprocessing: Preprocessing
    cache: Cache
    workers: Workers
    stats: DatasetStats

    def attempt(self, source: Source, entry: Entry) -> Prepared | Exception:
        try:
            return self.workers.prepare(source, entry, self.preprocessing)
        except (Unusable, OSError) as problem:
            return problem

    def shelve(self, source: Source, is_one_of_many: bool) -> SourceIndex:
        # A folder is walked before the store is locked, so that ranks do not queue for that.
        entries = [] if source.is_archive else source.listing(self.stats.skipped)
        with self.cache.store(source, self.preprocessing) as store:
            if source.is_archive:
                entries = store.archive_listing(source, self.stats.skipped)
            rows = np.zeros(len(entries), _ROW)
            usable = np.zeros(len(entries), bool)
            for index, record in self._records(source, entries, store):
                if record.problem == NOT_A_PICTURE:
                    self.stats.note_other_file(entries[index].name)
                elif record.problem == NEEDS_HEIC:
                    self.stats.heic_count += 1
                elif record.problem:
                    name = source.describe(entries[index].name)
                    self.stats.skipped.append(f"{name}: {record.problem}")
                else:
                    rows[index], usable[index] = (0, index, 0, *record[1:]), True
            store.commit()
            rows, pixels = rows[usable], store.mapped()

        if (rows["start"] == NOT_STORED).any() and source.reads_only_forwards:
            console.warn(
                f"{source.path} is compressed as a whole and does not fit the cache, so training "
                "will be very slow. Unpack it, or raise --cache-gb."
            )
        names = [entries[index].name for index in rows["entry"]]
        listed = source.labels(entries, self.stats.skipped)
        if listed is not None:
            labels = [listed.get(name, "") for name in names]
        else:
            alone = source.path.stem if is_one_of_many and source.kind != "picture" else ""
            labels = [label or alone for label in _subfolders(names)]
        return SourceIndex(source, entries, pixels, rows, labels)

    def _records(
        self, source: Source, entries: list[Entry], store: Store
    ) -> Iterator[tuple[int, Record]]:
        """What became of each entry, decoding those that the store lacks."""
        lacking, stored, stored_bytes = [], [], 0
        known = np.zeros(len(entries), _ROW)
        for index, entry in enumerate(entries):
            record = store.find(entry)
            if record and record.problem:
                yield index, record
                continue
            if record:
                known[index] = (0, index, 0, *record[1:])
            if record and record.start != NOT_STORED:
                stored.append(index)
                stored_bytes += record.length
            else:
                lacking.append(index)

        lengths = np.where(known["length"] > 0, known["length"], self.preprocessing.square_bytes)
        # A picture's size is not known before it is decoded; most take four squares with crops.
        wanted = int(lengths[lacking].sum()) * (4 if self.preprocessing.random_crops else 1)
        store.room_bytes = self.cache.make_room(wanted) if lacking else 0
        if store.room_bytes < wanted and store.size_bytes > 2 * stored_bytes:
            store.start_afresh()  # Most of it is the pixels of files that have changed or gone.
            store.room_bytes = self.cache.make_room(wanted + stored_bytes)
            lacking, stored = sorted(lacking + stored), []
            known["start"] = NOT_STORED

        room, to_decode = store.room_bytes, []
        for index in lacking:
            if known["length"][index] and lengths[index] > room:
                stored.append(index)  # It is known to be usable, and would not fit.
            else:
                room -= lengths[index]
                to_decode.append(index)
        for index in stored:
            yield index, Record("", *known[index].item()[3:])
        yield from self._decoded(source, entries, to_decode, store)

    def _decoded(
        self, source: Source, entries: list[Entry], indices: list[int], store: Store
    ) -> Iterator[tuple[int, Record]]:
        committed = time.monotonic()
        outcomes = self._in_parallel(source, (entries[index] for index in indices))
        description = f"Reading {source.path.name}"
        bar = console.progress_bar(description, len(indices), " files", iterable=indices, delay=1)
        for index, outcome in zip(bar, outcomes, strict=True):
            self.stats.decoded += 1
            if isinstance(outcome, Prepared):
                yield index, store.add(entries[index], outcome)
            elif str(outcome) == NOT_A_PICTURE:
                yield index, store.add(entries[index], NOT_A_PICTURE)
            else:  # Not remembered: a permission, an install or a better day can mend it.
                yield index, Record(problem=in_words(outcome))
            if time.monotonic() - committed > _COMMIT_SECONDS:
                store.commit()
                committed = time.monotonic()

    def _in_parallel(
        self, source: Source, entries: Iterator[Entry]
    ) -> Iterator[Prepared | Exception]:
        """As Executor.map, but with a bounded number of pictures in flight."""
        pending: deque[Future[Prepared | Exception]] = deque()
        threads = ThreadPoolExecutor(self.workers.threads)
        try:
            for entry in entries:
                pending.append(threads.submit(self.attempt, source, entry))
                if len(pending) >= 8 * self.workers.threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            threads.shutdown(cancel_futures=True)


def in_words(problem: Exception) -> str:
    if isinstance(problem, OSError):
        return f"cannot be read ({problem.strerror or problem})"
    return str(problem)


def _subfolders(names: list[str]) -> list[str]:
    """Each file's first folder, below those that all share (as a zipped folder's files do)."""
    folders = {posixpath.dirname(name) for name in names}
    parts = {folder: folder.split("/") if folder else [] for folder in folders}
    shared = len(posixpath.commonprefix(list(parts.values())))
    # macOS spells accents in its own way, and a class must keep its name when the data moves.
    label = {
        folder: unicodedata.normalize("NFC", "".join(path[shared : shared + 1]))
        for folder, path in parts.items()
    }
    return [label[posixpath.dirname(name)] for name in names]
