"""The features of real pictures, cached on disk one picture at a time.

A data set that grows, or a pass that was interrupted, then costs only the missing pictures.
"""

import dataclasses
import hashlib
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import PIL
import torch
from torch import Tensor

from gantrain.data.cache import default_folder
from gantrain.data.catalog import Catalog, References
from gantrain.errors import UsageError
from gantrain.evaluation.distances import MIN_PICTURES, compare
from gantrain.evaluation.extractors import Extractor
from gantrain.evaluation.picture_sets import reals_of
from gantrain.runtime import console

_VERSION = 2  # Increase it whenever the same picture would give other features.
_SCHEMA = "CREATE TABLE IF NOT EXISTS features (digest INTEGER PRIMARY KEY, floats BLOB, crc)"


class RealFeatures:
    def __init__(
        self, catalog: Catalog, extractor: Extractor, cache_dir: str | None, protocol: str | None
    ) -> None:
        """A `protocol` has a cache of its own, as it computes in another precision."""
        references = catalog.references()
        if protocol and not catalog.preprocessing.crop_size:  # It counts duplicates too.
            references = References(np.arange(len(catalog)), catalog.digests, catalog.picture)
        self.positions = references.indices  # each row's picture in the catalog
        self.pictures, self._digests = reals_of(references), references.digests
        if self.pictures.size < MIN_PICTURES:
            raise UsageError(f"A score needs at least {MIN_PICTURES} different real pictures.")
        self.extractor, self._cache_dir, self._protocol = extractor, cache_dir, protocol
        self._preprocessing = dataclasses.replace(catalog.preprocessing, random_crops=False).key
        key = ascii((_VERSION, PIL.__version__, extractor.name, self._preprocessing, protocol))
        name = hashlib.sha256(key.encode()).hexdigest()[:24]
        self._path = _folder(cache_dir) / f"{name}.sqlite"
        self._loaded: dict[int, bytes] = {}  # by index; the only cache where the disk fails
        self._yardsticks: dict[tuple[int, int], dict[str, float]] = {}

    def of(self, catalog: Catalog) -> "RealFeatures":
        """Other pictures' features, computed alike."""
        return RealFeatures(catalog, self.extractor, self._cache_dir, self._protocol)

    def fingerprint(self, count: int) -> str:
        """A hash of the first `count` pictures and their preprocessing."""
        content = self._digests[:count].tobytes() + self._preprocessing.encode()
        return hashlib.sha256(content).hexdigest()[:16]

    def uncached(self, count: int) -> list[int]:
        """Which of the first `count` have yet to be computed."""
        indices = range(min(count, self.pictures.size))
        with _transaction(self._path) as database:
            for index in set(indices) - self._loaded.keys():
                query = "SELECT floats, crc FROM features WHERE digest = ?"
                row = database.execute(query, (int(self._digests[index]),)).fetchone()
                if row and zlib.crc32(row[0]) == row[1]:
                    self._loaded[index] = row[0]
        return [index for index in indices if index not in self._loaded]

    def first(self, count: int) -> Tensor:
        """[count, dim], on the extractor's device."""
        missing, done = self.uncached(count), 0
        with console.progress_bar("Reals", len(missing), " pictures", delay=1, leave=False) as bar:
            for batch in self.extractor.features(self.pictures.take(missing)):
                self._store(missing[done : done + len(batch)], batch.numpy())
                done += len(batch)
                bar.update(len(batch))
        rows = [self._loaded[index] for index in range(min(count, self.pictures.size))]
        features = torch.frombuffer(bytearray().join(rows), dtype=torch.float32)
        return features.view(len(rows), -1).to(self.extractor.device)

    def against_each_other(self, real_count: int, fake_count: int) -> dict[str, float] | None:
        """What other real pictures score in the samples' place, at these counts if they suffice."""
        total = min(real_count + fake_count, self.pictures.size)
        others = min(fake_count, max(total - real_count, total // 2))
        counts = {"real_count": total - others, "fake_count": others}
        if others >= MIN_PICTURES and (total, others) not in self._yardsticks:
            reals, rest = self.first(total).split(list(counts.values()))
            self._yardsticks[total, others] = compare(reals, rest) | counts
        return self._yardsticks.get((total, others))

    def _store(self, indices: list[int], features: np.ndarray) -> None:
        new = dict(zip(indices, map(np.ndarray.tobytes, features), strict=True))
        self._loaded |= new
        rows = [(int(self._digests[i]), floats, zlib.crc32(floats)) for i, floats in new.items()]
        with _transaction(self._path) as database:
            database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", rows)


def clear_features(catalog: Catalog, cache_dir: str | None) -> None:
    """Drop these pictures' features, for every extractor. Those of other data stay."""
    digests = catalog.references().digests.tolist()
    for path in _folder(cache_dir).glob("*.sqlite"):
        with _transaction(path) as database:
            database.executemany("DELETE FROM features WHERE digest = ?", zip(digests))


def _folder(cache_dir: str | None) -> Path:
    return Path(cache_dir or default_folder()) / "features"


@contextmanager
def _transaction(path: Path) -> Iterator[sqlite3.Connection]:
    """A cache that fails only costs time, so its errors are swallowed."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(path)
    except (OSError, sqlite3.Error):
        connection = sqlite3.connect(":memory:")
    try:
        with closing(connection), connection:
            with suppress(sqlite3.Error):  # The caller's query will hit the same error.
                connection.execute("PRAGMA synchronous = OFF")  # Each row has a checksum.
                connection.execute(_SCHEMA)
            yield connection
    except sqlite3.OperationalError:
        pass  # busy, full or read-only
    except sqlite3.DatabaseError:
        with suppress(OSError):
            path.unlink()
