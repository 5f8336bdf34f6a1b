"""What every source of pictures offers."""

import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from PIL import Image

from gantrain.errors import UsageError
from gantrain.runtime import console

MAX_PICTURES = 2_000_000  # in one array, Parquet file or video, or cut from one source's sheets
MAX_FILE_BYTES = 512 << 20  # of anything that has to be held in memory to be decoded
NOT_A_PICTURE = "not a picture"


class Unusable(Exception):
    """A picture that cannot be trained on. The message says why, in a few words."""


class CorruptItem(Unusable):
    """A container's item that is corrupt. This is cached, as getting to the item again is slow."""


class MissingExtra(Unusable):
    """A format whose reader is not installed. The message is the extra's name."""


class NoPictures(UsageError):
    """The data is readable, but nothing in it can be trained on."""


class Entry(NamedTuple):
    name: str  # within the source, with forward slashes
    stamp: str  # changes whenever the content may have
    size: int = 0  # in bytes, where known
    offset: int = 0  # of a tar member's data; in other containers, the item's index
    cell: int | None = None  # of a sprite sheet, counted row by row
    page: int = 0  # of a TIFF or DICOM stack


class File(NamedTuple):
    """Stands for an entry's file, which a worker process opens by itself."""

    source: "FileSource"


class Corrected(NamedTuple):
    """Samples that their source has adjusted. As with a file, the original identifies them."""

    pixels: np.ndarray
    digest: bytes


# What a worker decodes: a file, a file's bytes, samples [H, W, C], or a Pillow image.
Payload = File | bytes | np.ndarray | Corrected | Image.Image


def content_hash(picture: bytes | np.ndarray | Corrected | Image.Image) -> bytes:
    if isinstance(picture, Corrected):
        return picture.digest
    if isinstance(picture, bytes):
        return hashlib.sha256(picture).digest()
    if isinstance(picture, Image.Image):
        picture = np.atleast_3d(
            np.asarray(picture.convert("RGBA") if picture.mode == "P" else picture)
        )
    hasher = hashlib.sha256(f"{picture.dtype.str}{picture.shape}".encode())
    hasher.update(np.ascontiguousarray(picture).data)
    return hasher.digest()


class Source(ABC):
    path: Path
    is_slow_to_list = False  # Then its listing is cached.
    class_names: Sequence[str] = ()  # that the container declares, once `labels` has read them

    @abstractmethod
    def entries(self, problems: list[str]) -> Iterator[Entry]:
        """Everything that may be a picture. What cannot be listed is described in `problems`."""

    @abstractmethod
    def load(self, entry: Entry) -> Payload:
        """Fastest in the order of the listing. Not thread-safe. Raises Unusable or OSError."""

    def listing(self, problems: list[str]) -> list[Entry]:
        entries = self.entries(problems)
        return list(console.progress_bar("Listing", None, " items", iterable=entries, delay=1))

    def labels(self, entries: Sequence[Entry], column: str | None) -> list[str] | None:
        """The classes that a container stores beside its pictures. "" stands for no class."""
        return None

    def describe(self, name: str) -> str:
        return f"{self.path}, item {name}"

    def close(self) -> None:  # noqa: B027 (most sources hold nothing)
        """Release open files. A later `load` opens them again."""

    @property
    def cache_key(self) -> str:
        return str(self.path)

    @property
    def stamp(self) -> str:
        return stamp_of(self.path.stat())

    @property
    def is_sequential(self) -> bool:
        """Whether reading out of order means decompressing much of the source again."""
        return False


@dataclass(frozen=True)
class FileSource(Source):
    """Holds picture files, among others."""

    path: Path

    @abstractmethod
    def open(self, entry: Entry) -> IO[bytes]: ...

    def load(self, entry: Entry) -> Payload:
        return File(self)

    def describe(self, name: str) -> str:
        return f"{self.path}{os.sep}{name}"


def stamp_of(status: os.stat_result) -> str:
    """Programs can set the modification time, but not that of the last change.

    Windows gives the creation time there, so the file's number tells a replacement.
    """
    number = status.st_ino if os.name == "nt" else 0
    return f"{status.st_size}/{status.st_mtime_ns}/{status.st_ctime_ns}/{number}"


def check_count(count: int, source: object) -> None:
    if count > MAX_PICTURES:
        raise UsageError(
            f"{source} holds {count:,} pictures, past the limit of {MAX_PICTURES:,}. "
            "Use a part of it."
        )
