"""The pictures of a run, found and decoded once, in an order that depends only on their content."""

import hashlib
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gantrain.data.cache import NOT_STORED, Cache
from gantrain.data.classes import Classes, match_classes
from gantrain.data.preprocess import Prepared, Preprocessing, view
from gantrain.data.scan import Scanner, in_words
from gantrain.data.sources import Source
from gantrain.data.stats import DatasetStats
from gantrain.data.workers import Workers
from gantrain.errors import GantrainError


class References(NamedTuple):
    """The distinct real pictures to score against. Any prefix is a fair sample."""

    indices: np.ndarray  # of the catalog's pictures that they show
    digests: np.ndarray
    picture: Callable[[int], np.ndarray]  # by row, uint8 [H, W, C]


class Catalog:
    def __init__(
        self, locations: Iterable[str], preprocessing: Preprocessing, cache: Cache, workers: Workers
    ) -> None:
        sources = list(dict.fromkeys(Source.at(location) for location in locations))
        self.preprocessing = preprocessing
        self.stats = DatasetStats([str(source.path) for source in sources], min(preprocessing.size))
        self._scanner = Scanner(preprocessing, cache, workers, self.stats)
        for source in sources:
            cache.reserve(source, preprocessing)
        try:
            self._shelves = [self._scanner.shelve(source, len(sources) > 1) for source in sources]
        finally:
            workers.rest()

        named = {label for shelf in self._shelves for label in shelf.labels} - {""}
        # Numbers in their own order, which is that of a model imported from NVIDIA's trainer.
        self.classes = sorted(named, key=lambda name: (name.isdecimal() * len(name), name))
        numbers = {label: number for number, label in enumerate(self.classes)}
        for index, shelf in enumerate(self._shelves):
            shelf.rows["source"] = index
            shelf.rows["label"] = [numbers.get(label, -1) for label in shelf.labels]
            shelf.labels.clear()
        rows = np.concatenate([shelf.rows for shelf in self._shelves])
        # By content, so that moving, renaming or zipping the data leaves the order as it is.
        self._rows = rows[np.lexsort((rows["label"], rows["digest"]))]
        self.stats.conclude(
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

    def names(self) -> list[str]:
        """Each picture's path within its source."""
        places = self._rows[["source", "entry"]].tolist()
        return [self._shelves[source].entries[entry].name for source, entry in places]

    def leave_out(self, unwanted: np.ndarray, reason: str) -> None:
        for source, entry in self._rows[unwanted][["source", "entry"]].tolist():
            shelf = self._shelves[source]
            name = shelf.source.describe(shelf.entries[entry].name)
            self.stats.skipped.append(f"{name}: {reason}")
        self._rows = self._rows[~unwanted]
        self.stats.found = len(self)

    def picture(self, index: int) -> np.ndarray:
        """With no random crop or mirror: uint8 [H, W, C]."""
        return view(self.pixels(index), self.preprocessing, crop_prob=0, mirror=False, position=())

    def references(self) -> References:
        digests, indices = np.unique(self.digests, return_index=True)
        return References(indices, digests, lambda row: self.picture(indices[row]))

    def pixels(self, index: int) -> bytes:
        """A prepared picture: from the cache, or else decoded anew to the very same bytes."""
        source, entry, _, digest, _, start, length, crc = self._rows[index].item()
        shelf = self._shelves[source]
        if (
            start != NOT_STORED
            and zlib.crc32(cached := shelf.pixels[start : start + length]) == crc
        ):
            return cached
        outcome = self._scanner.attempt(shelf.source, shelf.entries[entry])
        if isinstance(outcome, Prepared) and outcome.digest == digest:
            return outcome.pixels
        reason = "it has changed" if isinstance(outcome, Prepared) else in_words(outcome)
        raise GantrainError(
            f"{shelf.source.describe(shelf.entries[entry].name)} was there when the run started, "
            f"but now: {reason}.\nPut it back, or run the command again to go on without it."
        )
