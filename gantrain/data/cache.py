"""Decoded pictures on disk, shared among runs and ranks.

Each source and framing has a store: pixels that are only ever appended, and an index of what
became of each file. Pixels are written before the index speaks of them, and are checked when
they are read. So neither a kill nor a reader can meet half a picture.
"""

import hashlib
import math
import mmap
import os
import shutil
import sqlite3
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

import PIL

from gantrain.data.preprocess import Prepared, Preprocessing
from gantrain.data.sources import CACHE_TAG, Entry, Source
from gantrain.runtime import console
from gantrain.runtime.files import Locked, locked

_VERSION = 1  # Raise it whenever decoding or framing would give other pixels.
NOT_STORED = -1
_SCHEMA = """
    CREATE TABLE IF NOT EXISTS files (
        name BLOB, stamp TEXT, problem TEXT, digest, short_side, start, length, crc,
        PRIMARY KEY (name, stamp)
    ) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS listing (archive_stamp TEXT, name BLOB, stamp TEXT, size, offset);
"""


class Record(NamedTuple):
    """What became of a file: a problem, or a picture and where its pixels lie."""

    problem: str = ""
    digest: int = 0
    short_side: int = 0
    start: int = NOT_STORED
    length: int = 0
    crc: int = 0


def default_folder() -> Path:
    if chosen := os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA"):
        return Path(chosen) / "gantrain"
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 (Path.home raises where there is none)
    return home / ("Library/Caches" if sys.platform == "darwin" else ".cache") / "gantrain"


class Cache:
    def __init__(self, folder: Path, budget_bytes: float) -> None:
        self.folder = folder / "pictures"
        self.budget_bytes = budget_bytes
        self._in_use: set[Path] = set()

    def reserve(self, source: Source, preprocessing: Preprocessing) -> Path:
        """The store's folder, which this run will not evict."""
        key = ascii((_VERSION, PIL.__version__, str(source.path), preprocessing))
        folder = self.folder / hashlib.sha256(key.encode()).hexdigest()[:24]
        self._in_use.add(folder)
        return folder

    @contextmanager
    def store(self, source: Source, preprocessing: Preprocessing) -> Iterator["Store"]:
        """The source's store, locked. Without a usable disk, one that keeps nothing."""
        folder = self.reserve(source, preprocessing)
        with ExitStack() as stack:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                (self.folder / CACHE_TAG).write_text("Signature: 8a477f597d28d172789f06886806bc55")
                try:
                    stack.enter_context(locked(folder / "lock", wait_seconds=1))
                except Locked:
                    console.info(f"Waiting for another process that is reading {source.path}.")
                    stack.enter_context(locked(folder / "lock", wait_seconds=math.inf))
                os.utime(folder)
                index = stack.enter_context(closing(_open_index(folder / "index.sqlite")))
                store = Store(index, stack.enter_context((folder / "pixels").open("a+b", 0)))
            except (OSError, sqlite3.Error) as error:
                console.warn(
                    f"Cannot use the cache in {self.folder} ({error}), so pictures are decoded "
                    "as they are needed. Choose another place with --cache-dir."
                )
                store = Store(stack.enter_context(closing(_open_index(":memory:"))), None)
            yield store

    def make_room(self, wanted_bytes: int) -> int:
        """Evict the stalest stores until `wanted_bytes` fit. Returns the room there is."""
        try:
            sizes = {path.parent: path.stat().st_size for path in self.folder.glob("*/pixels")}
            for folder in sorted(set(sizes) - self._in_use, key=os.path.getmtime):
                if sum(sizes.values()) + wanted_bytes <= self.budget_bytes or not self.budget_bytes:
                    break
                with suppress(Locked, OSError), locked(folder / "lock", wait_seconds=0):
                    # A run that has these pixels mapped keeps them until it ends.
                    (folder / "pixels").unlink()
                    (folder / "index.sqlite").unlink()
                    del sizes[folder]
            free = shutil.disk_usage(self.folder).free
        except OSError:
            return 0
        # Checkpoints matter more than the cache, so it leaves as much free as it takes.
        used = sum(sizes.values())
        return int(max(0, min(self.budget_bytes, (free + used) / 2) - used))


def _open_index(path: Path | str) -> sqlite3.Connection:
    index = sqlite3.connect(path)
    try:
        index.executescript(_SCHEMA)
        if index.execute("PRAGMA quick_check").fetchone() == ("ok",):
            return index
    except sqlite3.OperationalError:
        index.close()
        raise
    except sqlite3.DatabaseError:
        pass
    index.close()
    for damaged in (Path(path), Path(path).with_name("pixels")):
        damaged.unlink(missing_ok=True)
    return _open_index(path)


def _key(name: str) -> bytes:
    return name.encode(errors="surrogatepass")  # SQLite takes no text that isn't UTF-8.


class Store:
    def __init__(self, index: sqlite3.Connection, pixels: IO[bytes] | None) -> None:
        self._index, self._pixels = index, pixels
        self.size_bytes = pixels.seek(0, os.SEEK_END) if pixels else 0
        self.room_bytes = 0
        with suppress(sqlite3.OperationalError):  # Should the pixels have been cut short.
            index.execute(
                "UPDATE files SET start = ? WHERE start >= 0 AND start + length > ?",
                (NOT_STORED, self.size_bytes),
            )

    def find(self, entry: Entry) -> Record | None:
        row = self._index.execute(
            "SELECT * FROM files WHERE name = ? AND stamp = ?", (_key(entry.name), entry.stamp)
        ).fetchone()
        return Record(*row[2:]) if row else None

    def add(self, entry: Entry, outcome: Prepared | str) -> Record:
        """Remember a problem, or a picture; with its pixels if there is room for them."""
        if isinstance(outcome, str):
            record = Record(problem=outcome)
        else:
            digest, short_side, pixels = outcome
            start = self._append(pixels)
            record = Record("", digest, short_side, start, len(pixels), zlib.crc32(pixels))
        with suppress(sqlite3.OperationalError):  # A full disk only costs the next start its time.
            self._index.execute("DELETE FROM files WHERE name = ?", (_key(entry.name),))
            self._index.execute(
                "INSERT INTO files VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (_key(entry.name), entry.stamp, *record),
            )
        return record

    def _append(self, pixels: bytes) -> int:
        if self._pixels is None or len(pixels) > self.room_bytes:
            return NOT_STORED
        with suppress(OSError):
            if self._pixels.write(pixels) == len(pixels):
                self.room_bytes -= len(pixels)
                self.size_bytes += len(pixels)
                return self.size_bytes - len(pixels)
        self.room_bytes = 0
        return NOT_STORED

    def commit(self) -> None:
        with suppress(OSError, sqlite3.OperationalError):
            if self._pixels and self._index.in_transaction:
                os.fsync(self._pixels.fileno())
            self._index.commit()

    def start_afresh(self) -> None:
        """Drop all pixels. The file is unlinked, not cut: other runs may be reading it."""
        if self._pixels:
            with suppress(OSError, sqlite3.OperationalError):
                self._index.execute("UPDATE files SET start = ?", (NOT_STORED,))
                self._index.commit()
                Path(self._pixels.name).unlink()
                with Path(self._pixels.name).open("a+b") as empty:
                    os.dup2(empty.fileno(), self._pixels.fileno(), inheritable=False)
                self.size_bytes = 0

    def archive_listing(self, source: Source, trouble: list[str]) -> list[Entry]:
        """Kept in the index, since listing an archive can mean inflating all of it."""
        stamp = source.stamp
        rows = self._index.execute("SELECT * FROM listing WHERE archive_stamp = ?", (stamp,))
        entries = [Entry(row[1].decode(errors="surrogatepass"), *row[2:]) for row in rows]
        if not entries:
            known_trouble = len(trouble)
            entries = source.listing(trouble)
            with suppress(sqlite3.OperationalError), self._index:
                self._index.execute("DELETE FROM listing")
                if len(trouble) == known_trouble:
                    self._index.executemany(
                        "INSERT INTO listing VALUES (?, ?, ?, ?, ?)",
                        ((stamp, _key(entry.name), *entry[1:]) for entry in entries),
                    )
        return entries

    def mapped(self) -> mmap.mmap | bytes:
        if self._pixels and self.size_bytes:
            with suppress(OSError):
                return mmap.mmap(self._pixels.fileno(), self.size_bytes, access=mmap.ACCESS_READ)
        return b""
