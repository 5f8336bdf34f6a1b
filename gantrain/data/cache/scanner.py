"""Going through a source's items, and decoding those that the cache lacks."""

import time
from collections import deque
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

import numpy as np
from PIL import Image

from gantrain.config.size import Size
from gantrain.data.cache import Cache
from gantrain.data.cache.scan import Scan
from gantrain.data.cache.store import (
    CORRUPT,
    EMPTY,
    NOT_STORED,
    OTHER_FILE,
    PICTURE,
    UNKNOWN,
    Store,
    keys_of,
)
from gantrain.data.cache.workers import Workers
from gantrain.data.preprocess import Preprocessing
from gantrain.data.reading.deep import FULL_SCALES, Depth
from gantrain.data.reading.prepare import Prepared
from gantrain.data.reading.sheets import EMPTY_CELL
from gantrain.data.sources import open_source, suffixes
from gantrain.data.sources.base import (
    NOT_A_PICTURE,
    Corrected,
    CorruptItem,
    Entry,
    NoPictures,
    Payload,
    Source,
    Unusable,
)
from gantrain.data.sources.folders import Folder
from gantrain.runtime import console

_COMMIT_SECONDS = 2.0  # the most decoding that a kill wastes
_MAX_OPEN_STORES = 32  # Data in hundreds of shards must not exhaust the open files.
_MAX_QUEUED_BYTES = 128 << 20
_STATUSES = {NOT_A_PICTURE: OTHER_FILE, EMPTY_CELL: EMPTY}

Outcome = Prepared | Exception


class Scanner:
    def __init__(self, cache: Cache, workers: Workers) -> None:
        self.cache, self.workers = cache, workers
        self.decoded = 0
        self._scans = 0

    def scan_all(
        self, sources: Sequence[Source], preprocessing: Preprocessing, split: str
    ) -> list[Scan]:
        """A scan of each source, and of the shards in it, if those hold its pictures."""
        for source in sources:
            self.cache.reserve(source, preprocessing)
        scans = []
        for source in sources:
            scans.append(scan := self._scan(source, preprocessing, split))
            if isinstance(source, Folder) and len(scan.pictures) <= suffixes.MAX_ILLUSTRATIONS:
                scans += self._scan_shards(scan, preprocessing)
        return scans

    def _scan_shards(self, folder: Scan, preprocessing: Preprocessing) -> list[Scan]:
        shards = {name: open_source(str(folder.source.path / name)) for name in folder.shards}
        for shard in shards.values():
            self.cache.reserve(shard, preprocessing)
        scans, tables = [], []
        for name, shard in shards.items():
            try:
                scans.append(self._scan(shard, preprocessing, folder.shards[name]))
            except NoPictures as problem:  # Tars often come with Parquet files of metadata.
                tables.append(problem)
        if tables and not scans and not folder.pictures:
            raise tables[0]
        if sum(len(scan.pictures) for scan in scans) <= len(folder.pictures):
            return []
        folder.other_files = [entry for entry in folder.other_files if entry.name not in shards]
        folder.failures += [(e, Unusable("the data is in the shards")) for e in folder.pictures]
        folder.pictures, folder.records = [], folder.records[:0]
        return scans

    def _scan(self, source: Source, preprocessing: Preprocessing, split: str) -> Scan:
        scan = Scan(source, split)
        self._scans += 1
        # A folder is walked before the store is locked, so that ranks don't queue for that.
        entries = [] if source.is_slow_to_list else source.listing(scan.problems)
        with closing(source), self.cache.store(source, preprocessing) as store:
            if source.is_slow_to_list:
                entries = store.listing(source, scan.problems)
            self._fill(scan, scan.select(entries), store, preprocessing)
            if (scan.records["pages"] > 1).any():
                self._fill(scan, scan.pages(), store, preprocessing)
            if preprocessing.cut:
                self._fill(scan, scan.cells(Size.of(preprocessing.cut)), store, preprocessing)
            scan.reader = store.reader(keep_open=self._scans <= _MAX_OPEN_STORES)
        return scan

    def _fill(
        self, scan: Scan, entries: list[Entry], store: Store, preprocessing: Preprocessing
    ) -> None:
        records = store.find(keys_of(entries))
        indices = self._plan(records, entries, store, preprocessing)
        outcomes = self._in_parallel(scan.source, (entries[i] for i in indices), preprocessing)
        description, committed = f"Reading {scan.source.path.name}", time.monotonic()
        bar = console.progress_bar(description, len(indices), " items", iterable=indices, delay=1)
        with closing(outcomes):
            for index, outcome in zip(bar, outcomes, strict=True):
                self.decoded += 1
                key = records["key"][index]
                if isinstance(outcome, Prepared):
                    is_final = _is_likely_final(outcome.depth, preprocessing)
                    records[index] = store.add(key, outcome, keep_pixels=is_final)
                elif isinstance(outcome, CorruptItem) or str(outcome) in _STATUSES:
                    records[index] = store.add(key, _STATUSES.get(str(outcome), CORRUPT))
                else:  # Not cached, as a permission, an install or more memory can cure it.
                    records["status"][index] = UNKNOWN
                    scan.failures.append((entries[index], outcome))
                if time.monotonic() - committed > _COMMIT_SECONDS:
                    store.commit()
                    committed = time.monotonic()
        store.commit()

        def having(status: int) -> list[Entry]:
            return [entries[index] for index in np.flatnonzero(records["status"] == status)]

        scan.pictures, scan.records = having(PICTURE), records[records["status"] == PICTURE]
        scan.other_files += having(OTHER_FILE)
        scan.failures += [(entry, Unusable("damaged or missing")) for entry in having(CORRUPT)]
        scan.empty_cells = len(having(EMPTY))

    def _plan(
        self, records: np.ndarray, entries: list[Entry], store: Store, preprocessing: Preprocessing
    ) -> list[int]:
        """Which entries to decode: unknown ones, and known ones whose pixels would now fit."""
        has_pixels = records["length"] > 0
        for kind in set(np.unique(records["kind"])) - {b""}:
            of_kind, ranges = records["kind"] == kind, preprocessing.ranges
            if bounds := ranges.get(kind.decode()) or ranges.get(""):
                differs = (records["black"] != bounds[0]) | (records["white"] != bounds[1])
                records["status"][of_kind & differs] = UNKNOWN
            else:
                has_pixels &= ~of_kind  # Their measures are enough until the range is chosen.
        is_unknown = records["status"] == UNKNOWN
        records["start"][is_unknown] = NOT_STORED
        is_stored = records["start"] != NOT_STORED
        is_lacking = is_unknown | (has_pixels & ~is_stored)
        if not is_lacking.any():
            return []

        lengths = records["length"].copy()
        for index in np.flatnonzero(is_unknown & (lengths == 0)).tolist():
            lengths[index] = _estimated_length(entries[index], preprocessing)
        wanted, stored_bytes = int(lengths[is_lacking].sum()), int(lengths[is_stored].sum())
        store.room_bytes = self.cache.make_room(wanted)
        is_mostly_stale = store.size_bytes > 2 * stored_bytes  # from files that changed or went
        if store.room_bytes < wanted and is_mostly_stale and store.drop_pixels():
            store.room_bytes = self.cache.make_room(wanted + stored_bytes)
            records["start"] = NOT_STORED
            is_lacking |= has_pixels

        room, indices = store.room_bytes, []
        for index in np.flatnonzero(is_lacking).tolist():
            if is_unknown[index] or lengths[index] <= room:
                room -= lengths[index]
                indices.append(index)
        return indices

    def attempt(self, payload: Payload, entry: Entry, preprocessing: Preprocessing) -> Outcome:
        try:
            return self.workers.prepare(payload, entry, preprocessing)
        except (Unusable, OSError) as problem:
            return problem.with_traceback(None)  # Its frames would keep the picture in memory.

    def _in_parallel(
        self, source: Source, entries: Iterable[Entry], preprocessing: Preprocessing
    ) -> Generator[Outcome, None, None]:
        """Like Executor.map, with bounded memory. Items are loaded in order, by this thread."""
        pending: deque[Future[Outcome]] = deque()
        threads = ThreadPoolExecutor(self.workers.threads)
        # With --crop-size, the results are whole pictures.
        max_pending = self.workers.threads * (1 if preprocessing.crop_size else 8)
        loaded = None
        try:
            for entry in entries:
                try:
                    if loaded != (entry.name, entry.offset):  # Cells and pages share one load.
                        payload, loaded = source.load(entry), (entry.name, entry.offset)
                except (Unusable, OSError) as problem:
                    pending.append(Future())
                    pending[-1].set_result(problem.with_traceback(None))
                    continue
                pending.append(threads.submit(self.attempt, payload, entry, preprocessing))
                while len(pending) > min(max_pending, _MAX_QUEUED_BYTES // _size_bytes(payload)):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            threads.shutdown(cancel_futures=True)


def _is_likely_final(depth: Depth, preprocessing: Preprocessing) -> bool:
    """False for a deep picture that was scaled by itself, to a range that others won't share."""
    has_range = bool({depth.kind, ""} & preprocessing.ranges.keys())
    return not depth.kind or has_range or (depth.black == 0 and depth.white in FULL_SCALES)


def _estimated_length(entry: Entry, preprocessing: Preprocessing) -> int:
    if preprocessing.cut and entry.cell is None:
        return 0
    if preprocessing.crop_size:  # A JPEG is about a tenth of its pixels.
        return max(
            preprocessing.picture_bytes, int(10 * entry.size * preprocessing.stored_scale**2)
        )
    return preprocessing.picture_bytes * (4 if preprocessing.random_crops else 1)


def _size_bytes(payload: Payload) -> int:
    if isinstance(payload, Corrected):
        payload = payload.pixels
    if isinstance(payload, Image.Image):
        return 1 + 4 * payload.width * payload.height
    return 1 + (payload.nbytes if isinstance(payload, np.ndarray) else len(payload))
