"""The pictures of a run, found and decoded once, in an order that depends only on their content."""

import copy
import hashlib
import posixpath
import threading
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gantrain.data import crops, view
from gantrain.data.cache.scan import Scan
from gantrain.data.cache.scanner import Scanner
from gantrain.data.cache.store import NOT_STORED
from gantrain.data.labels.classes import Classes, match_classes
from gantrain.data.labels.labeller import Labeller
from gantrain.data.labels.spelling import spelling_key
from gantrain.data.preprocess import Preprocessing
from gantrain.data.reading import deep, pixel_art
from gantrain.data.reading.prepare import Prepared
from gantrain.data.resize import Box
from gantrain.data.sources import Entry, Source, Unusable
from gantrain.data.sources.base import FileSource
from gantrain.data.stats import DatasetStats
from gantrain.data.text import reason
from gantrain.errors import GantrainError, UsageError

_PALETTE_PIXELS = 1 << 23  # the most that are read to choose a palette
_PALETTE_CROPS = 256
_UNCACHED_PICTURES_KEPT = 8


class References(NamedTuple):
    """The distinct real pictures to score against. Any prefix is a fair sample."""

    indices: np.ndarray  # of the catalog's pictures that they show
    digests: np.ndarray
    picture: Callable[[int], np.ndarray]  # by row, uint8 [H, W, C]


class Catalog:
    def __init__(
        self,
        sources: Sequence[Source],
        preprocessing: Preprocessing,
        scanner: Scanner,
        labeller: Labeller,
        split: str,
    ) -> None:
        self.preprocessing, self._scanner = preprocessing, scanner
        self._load_lock = threading.Lock()
        self._loaded: Source | None = None  # the last container that a picture was read from
        self._verified: set[int] = set()
        self._recent_pixels = lru_cache(_UNCACHED_PICTURES_KEPT)(self.pixels)
        decoded_before = scanner.decoded
        try:
            self._scans = scanner.scan_all(sources, preprocessing, split)
            if ranges := self._missing_ranges():
                self.preprocessing = preprocessing.with_ranges(ranges)
                self._scans = scanner.scan_all(sources, self.preprocessing, split)
        finally:
            scanner.workers.stop()
        self.stats = DatasetStats.of(sources, self._scans, scanner.decoded - decoded_before)

        self.label_error: UsageError | None = None  # It only matters to a conditional run.
        self.label_notes = labeller.notes
        try:
            names = labeller.label(self._scans, sources_are_classes=len(sources) > 1)
        except UsageError as error:
            names, self.label_error = [""] * self.stats.found, error
        # Numbers keep their numeric order, which is that of a model from NVIDIA's trainer.
        self.classes = sorted(set(names) - {""}, key=lambda n: (n.isdecimal() * len(n), n))
        numbers = {name: number for number, name in enumerate(self.classes)}
        self.labels = np.array([numbers.get(name, -1) for name in names])  # index in `classes`

        counts = [len(scan.pictures) for scan in self._scans]
        self._places = np.column_stack(  # each picture's scan, and its index there
            [np.repeat(range(len(counts)), counts), np.concatenate(list(map(np.arange, counts)))]
        )
        self.digests = np.concatenate([scan.records["digest"] for scan in self._scans])
        # By content, so that moving, renaming or zipping the data leaves the order as it is.
        self._select(np.lexsort((self.labels, self.digests)))

    def _missing_ranges(self) -> dict[str, deep.Range]:
        """A value range for each kind of deep picture that the settings give none."""
        given = self.preprocessing.ranges
        if "" in given:
            return {}
        records = np.concatenate([s.records[s.records["kind"] != b""] for s in self._scans])
        ranges = {}
        for kind in {kind.decode() for kind in np.unique(records["kind"])} - given.keys():
            of_kind = records[records["kind"] == kind.encode()]
            ranges[kind] = deep.choose_range(kind, of_kind["low"], of_kind["high"])
        return ranges

    def _select(self, rows: np.ndarray) -> None:
        self._places, self.labels = self._places[rows], self.labels[rows]
        self.digests = self.digests[rows]

    def __len__(self) -> int:
        return len(self._places)

    @property
    def fingerprint(self) -> dict[str, Any]:
        return {"pictures": len(self), "sha256": hashlib.sha256(self.digests.data).hexdigest()}

    @property
    def records(self) -> np.ndarray:
        """Each picture's size, sample type and place in the cache (`store.RECORD`)."""
        starts = np.cumsum([0, *(len(scan.records) for scan in self._scans)])
        rows = starts[self._places[:, 0]] + self._places[:, 1]
        return np.concatenate([scan.records for scan in self._scans])[rows]

    def class_numbers(
        self,
        known: Sequence[str],
        arrays: Mapping[str, np.ndarray] | None = None,
        new_run_command: str = "",
    ) -> np.ndarray:
        """Each picture's class in a model, given its checkpoint's class names and arrays."""
        data = Classes(self.classes, self.digests, self.labels)
        numbers = match_classes(data, Classes.stored(known, arrays), new_run_command)
        return np.append(numbers, -1)[self.labels]

    def labels_in(self, known: Sequence[str]) -> np.ndarray:
        """By name alone, for pictures that a model never saw. -1 where it has no such class."""
        numbers = {spelling_key(name): number for number, name in enumerate(known)}
        own = [
            known.index(c) if c in known else numbers.get(spelling_key(c), -1) for c in self.classes
        ]
        return np.array([*own, -1])[self.labels]

    def names(self) -> list[str]:
        """Each picture's path within its source."""
        return [_name(self._scans[scan].pictures[row]) for scan, row in self._places.tolist()]

    def describe(self, index: int) -> str:
        scan, row = self._locate(index)
        entry = scan.pictures[row]
        cell = "" if entry.cell is None else f", cell {entry.cell}"
        page = f", page {entry.page + 1}" if entry.page else ""
        return scan.source.describe(entry.name) + page + cell

    def leave_out(self, unwanted: np.ndarray, why: str) -> None:
        for index in np.flatnonzero(unwanted).tolist():
            self.stats.skipped.append(f"{self.describe(index)}: {why}")
        self._select(~unwanted)
        self.stats.found = len(self)

    def split_off(self, chosen: np.ndarray) -> "Catalog":
        """Move these pictures to a catalog of their own, which stays open as long as this one."""
        other = copy.copy(self)
        other._verified, other._recent_pixels = set(), lru_cache(1)(other.pixels)
        other._select(chosen)
        self._select(~chosen)
        self.stats.found = len(self)
        return other

    def choose_palette(self, max_colours: int) -> tuple[str, ...]:
        """The pictures' opaque colours, as hex. In digest order, the first are a fair sample."""
        references = self.references()
        count = max(8, _PALETTE_PIXELS // self.preprocessing.size.area)
        count = min(count, len(references.digests), max(len(self), _PALETTE_CROPS))
        return pixel_art.extract_palette(map(references.picture, range(count)), max_colours)

    def use_palette(self, colours: Sequence[Sequence[int]]) -> None:
        self.preprocessing = replace(self.preprocessing, palette=tuple(map(tuple, colours)))

    def picture(self, index: int) -> np.ndarray:
        """With no random crop or mirror: uint8 [H, W, C]."""
        return view.plain_view(self.lazy_pixels(index), self.preprocessing)

    def whole_picture(self, index: int) -> np.ndarray:
        """With a crop size, the picture that the crops are taken from."""
        return view.whole_view(self.pixels(index), self.preprocessing)

    def uncropped_size(self, index: int) -> tuple[int, int]:
        return view.uncropped_size(self.lazy_pixels(index), self.preprocessing)

    def crop(self, index: int, box: Box) -> np.ndarray:
        """A part of `whole_picture`, at the training size."""
        return view.crop_view(self.lazy_pixels(index), self.preprocessing, box)

    def references(self) -> References:
        digests, indices = np.unique(self.digests, return_index=True)
        if not self.preprocessing.crop_size:
            return References(indices, digests, lambda row: self.picture(indices[row]))
        indices, digests = indices[: crops.MAX_REFERENCES], digests[: crops.MAX_REFERENCES]
        sizes = list(map(self.uncropped_size, indices))
        owners, boxes, digests = crops.reference_crops(sizes, digests, self.preprocessing.window)
        indices = indices[owners]
        return References(indices, digests, lambda row: self.crop(indices[row], boxes[row]))

    def pixels(self, index: int) -> bytes:
        """A prepared picture: from the cache, or else decoded again to the very same bytes."""
        scan, row = self._locate(index)
        record, entry = scan.records[row], scan.pictures[row]
        if (start := int(record["start"])) != NOT_STORED:
            if zlib.crc32(cached := scan.reader.read(start, record["length"])) == record["crc"]:
                return cached
            scan.reader.report_corrupt(scan.records[row : row + 1])
        try:
            with self._load_lock:
                if scan.source is not self._loaded and not isinstance(scan.source, FileSource):
                    if self._loaded:
                        self._loaded.close()
                    self._loaded = scan.source
                payload = scan.source.load(entry)
            outcome = self._scanner.attempt(payload, entry, self.preprocessing)
        except (Unusable, OSError) as problem:
            outcome = problem
        if isinstance(outcome, Prepared) and outcome.digest == record["digest"]:
            return outcome.pixels
        why = "it has changed" if isinstance(outcome, Prepared) else reason(outcome)
        raise GantrainError(
            f"{self.describe(index)} was there when the run started, but now: {why}.\n"
            "Put it back, or run the command again to go on without it."
        )

    def lazy_pixels(self, index: int) -> view.Pixels:
        """With --crop-size pictures are large, so each is verified once and then read in part."""
        return _Slices(self, index) if self.preprocessing.crop_size else self.pixels(index)

    def _read_part(self, index: int, part: slice) -> bytes:
        scan, row = self._locate(index)
        if (start := int(scan.records["start"][row])) == NOT_STORED or not scan.reader.is_open:
            return self._recent_pixels(index)[part]
        if index in self._verified:
            content = scan.reader.read(start + part.start, part.stop - part.start)
            if len(content) == part.stop - part.start:
                return content
        content = self.pixels(index)
        self._verified.add(index)  # A corrupt one is marked as not stored by now.
        return content[part]

    def close(self) -> None:
        for scan in self._scans:
            scan.source.close()

    def _locate(self, index: int) -> tuple[Scan, int]:
        scan, row = self._places[index].tolist()
        return self._scans[scan], row


@dataclass
class _Slices:
    catalog: Catalog
    index: int

    def __getitem__(self, part: slice) -> bytes:
        return self.catalog._read_part(self.index, part)


def _name(entry: Entry) -> str:
    stem, suffix = posixpath.splitext(entry.name)
    page = f"#page{entry.page + 1}" if entry.page else ""
    return stem + page + ("" if entry.cell is None else f"#{entry.cell}") + suffix
