"""The decoded pictures of one source: a file of pixels and an index, both only appended to.

Pixels are synced before the index mentions them, and every record and picture has a checksum.
So whatever is killed, truncated or corrupted, the worst outcome is decoding again.
"""

import hashlib
import json
import os
import threading
import weakref
import zlib
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

import numpy as np

from gantrain.data.reading.deep import Depth
from gantrain.data.reading.prepare import Prepared
from gantrain.data.sources.base import Entry, Source
from gantrain.errors import GantrainError
from gantrain.runtime import files

# A record's status
UNKNOWN, PICTURE, OTHER_FILE, EMPTY, CORRUPT = range(5)
NOT_STORED = -1  # as a record's start

RECORD = np.dtype(
    [
        *(("key", "<u8"), ("status", "<i4"), ("crc", "<u4"), ("start", "<i8"), ("length", "<i8")),
        *(("digest", "<i8"), ("width", "<i4"), ("height", "<i4")),
        *(("pages", "<i4"), ("dropped_bands", "<i4")),
        *(("kind", "S16"), ("low", "<f8"), ("high", "<f8"), ("black", "<f8"), ("white", "<f8")),
        ("checksum", "<u8"),
    ]
)
_WORDS = RECORD.itemsize // 8
# Odd, so that any change to one word changes the sum.
_MULTIPLIERS = np.frombuffer(hashlib.shake_128().digest(8 * _WORDS), "<u8") | np.uint64(1)
_WRITE_ERRORS = (OSError, GantrainError)  # A full disk only costs the next start some time.


def keys_of(entries: Iterable[Entry]) -> np.ndarray:
    texts = (
        f"{e.name}\0{e.stamp}\0{e.cell}\0{e.page}".encode(errors="surrogatepass") for e in entries
    )
    return np.frombuffer(b"".join(hashlib.blake2b(t, digest_size=8).digest() for t in texts), "<u8")


def _checksums(records: np.ndarray) -> np.ndarray:
    words = records.view("<u8").reshape(-1, _WORDS)
    return words[:, :-1] @ _MULTIPLIERS[:-1] + _MULTIPLIERS[-1]


def _encoded(records: np.ndarray) -> bytes:
    records["checksum"] = _checksums(records)
    return records.tobytes()


class Store:
    """Use it only while holding its lock. Without a folder, it keeps nothing."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._pixels = (folder / "pixels").open("ab", 0) if folder else None
        self.size_bytes = self._pixels.seek(0, os.SEEK_END) if self._pixels else 0
        self.room_bytes = 0
        self._unsaved: list[tuple] = []

    def close(self) -> None:
        if self._pixels:
            self._pixels.close()

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The newest record for each key."""
        found = np.zeros(len(keys), RECORD)
        found["start"] = NOT_STORED
        known = self._read_index()
        if len(known):
            order = np.argsort(known["key"], kind="stable")
            rows = order[np.searchsorted(known["key"][order], keys, side="right") - 1]
            is_known = known["key"][rows] == keys
            found[is_known] = known[rows[is_known]]
        found["key"] = keys
        return found

    def add(self, key: int, outcome: Prepared | int, *, keep_pixels: bool = True) -> tuple:
        """Record a picture, with its pixels if they fit, or else a status. Returns the record."""
        status, start = PICTURE, NOT_STORED
        if not isinstance(outcome, Prepared):
            status, outcome = outcome, Prepared(0, (0, 0), Depth(), 0, 0, b"")
        elif keep_pixels:
            start = self._append(outcome.pixels)
        digest, size, depth, pages, dropped_bands, pixels = outcome
        place = (zlib.crc32(pixels), start, len(pixels))
        record = (key, status, *place, digest, *size, pages, dropped_bands, *depth, 0)
        self._unsaved.append(record)
        return record

    def commit(self) -> None:
        records, self._unsaved = np.array(self._unsaved, RECORD), []
        if self._folder and self._pixels and len(records):
            with suppress(OSError):
                os.fsync(self._pixels.fileno())
                with (self._folder / "index").open("ab") as index:
                    index.write(_encoded(records))

    def drop_pixels(self) -> bool:
        """The file is deleted and not truncated, as other runs may be reading it.

        Returns False on Windows if one is.
        """
        if not self._folder:
            return False
        self.close()
        path, self._pixels, is_deleted = self._folder / "pixels", None, False
        with suppress(OSError):
            is_deleted = files.delete(path)
            self._pixels = path.open("ab", 0)
        if is_deleted:
            self.size_bytes = 0
            self._read_index()  # This clears the records that now point past the end.
        return is_deleted

    def listing(self, source: Source, problems: list[str]) -> list[Entry]:
        """Cached, since listing an archive or a video can mean reading all of it."""
        if not self._folder:
            return source.listing(problems)
        path, stamp = self._folder / "listing", source.stamp
        with suppress(OSError, ValueError, zlib.error):  # zlib has a checksum of its own.
            listed_at, rows = json.loads(zlib.decompress(path.read_bytes()))
            if listed_at == stamp:
                return [Entry(*row) for row in rows]
        known_problems = len(problems)
        entries = source.listing(problems)
        if len(problems) == known_problems:
            with suppress(*_WRITE_ERRORS):
                content = zlib.compress(json.dumps([stamp, entries]).encode(), 1)
                files.write_atomically(path, content, durable=False)
        return entries

    def reader(self, *, keep_open: bool) -> "PixelReader":
        return PixelReader(self._folder if self.size_bytes else None, keep_open=keep_open)

    def _append(self, pixels: bytes) -> int:
        if self._pixels is None or len(pixels) > self.room_bytes:
            return NOT_STORED
        with suppress(OSError):
            if self._pixels.write(pixels) == len(pixels):
                self.room_bytes -= len(pixels)
                self.size_bytes = self._pixels.tell()
                return self.size_bytes - len(pixels)
        self.room_bytes = 0
        return NOT_STORED

    def _read_index(self) -> np.ndarray:
        """The valid records. If there were others, the index is rewritten without them."""
        content = b""
        if self._folder:
            with suppress(OSError):
                content = (self._folder / "index").read_bytes()
        records = np.frombuffer(content, RECORD, len(content) // RECORD.itemsize)
        records = records[_checksums(records) == records["checksum"]]
        is_cut_off = records["start"] + records["length"] > self.size_bytes
        is_cut_off &= records["start"] != NOT_STORED
        records["start"][is_cut_off] = NOT_STORED
        if self._folder and (records.nbytes < len(content) or is_cut_off.any()):
            with suppress(*_WRITE_ERRORS):
                files.write_atomically(self._folder / "index", _encoded(records), durable=False)
        return records


class PixelReader:
    """Reads and does not map, since a mapped file that shrinks kills the process with SIGBUS."""

    def __init__(self, folder: Path | None, *, keep_open: bool = False) -> None:
        self._folder, self._lock = folder, threading.Lock()
        self._file: IO[bytes] | None = None
        if folder and keep_open:
            with suppress(OSError):
                self._file = (folder / "pixels").open("rb", 0)
                weakref.finalize(self, self._file.close)

    def read(self, start: int, length: int) -> bytes:
        """Fewer bytes if the file was cut short."""
        if self._folder:
            with self._lock, suppress(OSError), ExitStack() as stack:
                file = self._file or stack.enter_context((self._folder / "pixels").open("rb", 0))
                file.seek(start)
                return file.read(length)
        return b""

    @property
    def is_open(self) -> bool:
        """Then the pixels stay as they are, even if another run evicts them."""
        return self._file is not None

    def report_corrupt(self, record: np.ndarray) -> None:
        """Make the next start store this picture again. One small append needs no lock."""
        if self._folder:
            record["start"] = NOT_STORED
            with suppress(OSError), (self._folder / "index").open("ab") as index:
                index.write(_encoded(record))
