"""The features of real pictures, kept on disk picture by picture.

So a set that grows, or a pass that was interrupted, costs only the pictures that are new.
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
from gantrain.data.catalog import Catalog
from gantrain.errors import UsageError
from gantrain.evaluation.distances import FEWEST
from gantrain.evaluation.extractors import Extractor
from gantrain.evaluation.picture_sets import distinct_pictures_of
from gantrain.runtime import console

_VERSION = 1  # Raise it whenever the same picture would give other features.
_SCHEMA = "CREATE TABLE IF NOT EXISTS features (digest INTEGER PRIMARY KEY, floats BLOB, crc)"


class RealFeatures:
    def __init__(self, catalog: Catalog, extractor: Extractor, cache_dir: str | None) -> None:
        self.pictures, self._digests = distinct_pictures_of(catalog)
        if self.pictures.size < FEWEST:
            raise UsageError(f"A score needs at least {FEWEST} different real pictures.")
        self.extractor = extractor
        self._preprocessing = dataclasses.replace(catalog.preprocessing, random_crops=False)
        key = ascii((_VERSION, PIL.__version__, extractor.name, self._preprocessing)).encode()
        self._path = _folder(cache_dir) / f"{hashlib.sha256(key).hexdigest()[:24]}.sqlite"
        self._known: dict[int, bytes] = {}  # by number; it also serves where there is no disk

    def fingerprint(self, count: int) -> str:
        """Of the first `count` pictures, as they are framed."""
        content = self._digests[:count].tobytes() + ascii(self._preprocessing).encode()
        return hashlib.sha256(content).hexdigest()[:16]

    def lacking(self, count: int) -> list[int]:
        """Which of the first `count` have yet to be computed."""
        numbers = range(min(count, self.pictures.size))
        with _store(self._path) as store:
            for number in set(numbers) - self._known.keys():
                query = "SELECT floats, crc FROM features WHERE digest = ?"
                row = store.execute(query, (int(self._digests[number]),)).fetchone()
                if row and zlib.crc32(row[0]) == row[1]:
                    self._known[number] = row[0]
        return [number for number in numbers if number not in self._known]

    def first(self, count: int) -> Tensor:
        lacking, done = self.lacking(count), 0
        with console.progress_bar("Reals", len(lacking), " pictures", delay=1, leave=False) as bar:
            for batch in self.extractor.features(self.pictures.take(lacking)):
                self._keep(lacking[done : done + len(batch)], batch.numpy())
                done += len(batch)
                bar.update(len(batch))
        rows = [self._known[number] for number in range(min(count, self.pictures.size))]
        return torch.frombuffer(bytearray().join(rows), dtype=torch.float32).view(len(rows), -1)

    def _keep(self, numbers: list[int], features: np.ndarray) -> None:
        fresh = dict(zip(numbers, map(np.ndarray.tobytes, features), strict=True))
        self._known |= fresh
        with _store(self._path) as store:
            store.executemany(
                "INSERT OR REPLACE INTO features VALUES (?, ?, ?)",
                [
                    (int(self._digests[n]), floats, zlib.crc32(floats))
                    for n, floats in fresh.items()
                ],
            )


def forget_features(catalog: Catalog, cache_dir: str | None) -> None:
    """Drop the features of these pictures, by every extractor. Those of other data stay."""
    for path in _folder(cache_dir).glob("*.sqlite"):
        with _store(path) as store:
            digests = zip(catalog.digests.tolist(), strict=True)
            store.executemany("DELETE FROM features WHERE digest = ?", digests)


def _folder(cache_dir: str | None) -> Path:
    return Path(cache_dir or default_folder()) / "features"


@contextmanager
def _store(path: Path) -> Iterator[sqlite3.Connection]:
    """A transaction. A cache that fails only costs time, so its failures go no further."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(path)
    except (OSError, sqlite3.Error):
        connection = sqlite3.connect(":memory:")
    try:
        with closing(connection), connection:
            with suppress(sqlite3.Error):  # Whatever is wrong, the caller will meet it too.
                connection.execute("PRAGMA synchronous = OFF")  # Each row has a checksum.
                connection.execute(_SCHEMA)
            yield connection
    except sqlite3.OperationalError:
        pass  # busy, full or read-only
    except sqlite3.DatabaseError:
        with suppress(OSError):
            path.unlink()
