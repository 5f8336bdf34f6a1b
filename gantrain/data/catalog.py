"""The pictures of a run, found and decoded once, in an order that depends only on their content."""

import hashlib
import mmap
import posixpath
import time
import unicodedata
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gantrain import console
from gantrain.data.cache import NOT_STORED, Cache, Record, Store
from gantrain.data.decode import NEEDS_HEIC, NOT_A_PICTURE
from gantrain.data.framing import Framing, Prepared
from gantrain.data.sources import Entry, Source, Unusable
from gantrain.data.survey import Survey
from gantrain.data.workers import Workers
from gantrain.errors import GantrainError

_COMMIT_SECONDS = 2.0  # The most decoding that a kill wastes.
_ROW = np.dtype([(name, "<i8") for name in ("source", "entry", "label", *Record._fields[1:])])


@dataclass
class _Shelf:
    source: Source
    entries: list[Entry]
    pixels: mmap.mmap | bytes
    rows: np.ndarray
    labels: list[str] = field(default_factory=list)


class Catalog:
    def __init__(
        self, locations: Iterable[str], framing: Framing, cache: Cache, workers: Workers
    ) -> None:
        sources = list(dict.fromkeys(Source.at(location) for location in locations))
        self.framing, self._workers = framing, workers
        self.survey = Survey([str(source.path) for source in sources], framing.size)
        for source in sources:
            cache.reserve(source, framing)
        try:
            self._shelves = [self._shelve(source, cache, len(sources) > 1) for source in sources]
        finally:
            workers.rest()

        self.classes = sorted({label for shelf in self._shelves for label in shelf.labels} - {""})
        numbers = {label: number for number, label in enumerate(self.classes)}
        for index, shelf in enumerate(self._shelves):
            shelf.rows["source"] = index
            shelf.rows["label"] = [numbers.get(label, -1) for label in shelf.labels]
            shelf.labels.clear()
        rows = np.concatenate([shelf.rows for shelf in self._shelves])
        # By content, so that moving, renaming or zipping the data leaves the order as it is.
        self._rows = rows[np.lexsort((rows["label"], rows["digest"]))]
        self.survey.conclude(
            short_sides=rows["short_side"],
            streamed=int((rows["start"] == NOT_STORED).sum()),
            classes=len(self.classes),
        )

    def __len__(self) -> int:
        return len(self._rows)

    @property
    def digests(self) -> np.ndarray:
        return np.ascontiguousarray(self._rows["digest"])

    @property
    def labels(self) -> np.ndarray:
        """Each picture's place in `classes`, or -1."""
        return self._rows["label"]

    @property
    def fingerprint(self) -> dict[str, Any]:
        return {"pictures": len(self), "sha256": hashlib.sha256(self.digests.data).hexdigest()}

    def pixels(self, index: int) -> bytes:
        """A prepared picture: from the cache, or else decoded anew to the very same bytes."""
        source, entry, _, digest, _, start, length, crc = self._rows[index].item()
        shelf = self._shelves[source]
        if (
            start != NOT_STORED
            and zlib.crc32(cached := shelf.pixels[start : start + length]) == crc
        ):
            return cached
        outcome = self._try(shelf.source, shelf.entries[entry])
        if isinstance(outcome, Prepared) and outcome.digest == digest:
            return outcome.pixels
        reason = "it has changed" if isinstance(outcome, Prepared) else _in_words(outcome)
        raise GantrainError(
            f"{shelf.source.describe(shelf.entries[entry].name)} was there when the run started, "
            f"but now: {reason}.\nPut it back, or run the command again to go on without it."
        )

    def _try(self, source: Source, entry: Entry) -> Prepared | Exception:
        try:
            return self._workers.prepare(source, entry, self.framing)
        except (Unusable, OSError) as problem:
            return problem

    def _shelve(self, source: Source, cache: Cache, is_one_of_many: bool) -> _Shelf:
        # A folder is walked before the store is locked, so that ranks do not queue for that.
        entries = [] if source.is_archive else source.listing(self.survey.skipped)
        with cache.store(source, self.framing) as store:
            if source.is_archive:
                entries = store.archive_listing(source, self.survey.skipped)
            rows = np.zeros(len(entries), _ROW)
            usable = np.zeros(len(entries), bool)
            for index, record in self._records(source, entries, store, cache):
                if record.problem == NOT_A_PICTURE:
                    self.survey.note_other_file(entries[index].name)
                elif record.problem == NEEDS_HEIC:
                    self.survey.heic_count += 1
                elif record.problem:
                    name = source.describe(entries[index].name)
                    self.survey.skipped.append(f"{name}: {record.problem}")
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
        listed = source.labels(entries, self.survey.skipped)
        if listed is not None:
            labels = [listed.get(name, "") for name in names]
        else:
            alone = source.path.stem if is_one_of_many and source.kind != "picture" else ""
            labels = [label or alone for label in _subfolders(names)]
        return _Shelf(source, entries, pixels, rows, labels)

    def _records(
        self, source: Source, entries: list[Entry], store: Store, cache: Cache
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

        lengths = np.where(known["length"] > 0, known["length"], self.framing.square_bytes)
        # A picture's size is not known before it is decoded; most take four squares with crops.
        wanted = int(lengths[lacking].sum()) * (4 if self.framing.random_crops else 1)
        store.room_bytes = cache.make_room(wanted) if lacking else 0
        if store.room_bytes < wanted and store.size_bytes > 2 * stored_bytes:
            store.start_afresh()  # Most of it is the pixels of files that have changed or gone.
            store.room_bytes = cache.make_room(wanted + stored_bytes)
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
            self.survey.decoded += 1
            if isinstance(outcome, Prepared):
                yield index, store.add(entries[index], outcome)
            elif str(outcome) == NOT_A_PICTURE:
                yield index, store.add(entries[index], NOT_A_PICTURE)
            else:  # Not remembered: a permission, an install or a better day can mend it.
                yield index, Record(problem=_in_words(outcome))
            if time.monotonic() - committed > _COMMIT_SECONDS:
                store.commit()
                committed = time.monotonic()

    def _in_parallel(
        self, source: Source, entries: Iterator[Entry]
    ) -> Iterator[Prepared | Exception]:
        """As Executor.map, but with a bounded number of pictures in flight."""
        pending: deque[Future[Prepared | Exception]] = deque()
        threads = ThreadPoolExecutor(self._workers.threads)
        try:
            for entry in entries:
                pending.append(threads.submit(self._try, source, entry))
                if len(pending) >= 8 * self._workers.threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            threads.shutdown(cancel_futures=True)


def _in_words(problem: Exception) -> str:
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
