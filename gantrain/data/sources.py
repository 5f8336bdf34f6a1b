"""Listing and opening the files of a source: a folder, a zip or tar archive, or one picture."""

import io
import json
import lzma
import os
import stat
import tarfile
import zipfile
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import IO, NamedTuple

from gantrain.errors import UsageError
from gantrain.runtime import console

LARGEST_MEMBER_BYTES = 512 << 20
CACHE_TAG = "CACHEDIR.TAG"
_LABELS_FILE = "dataset.json"  # NVIDIA's: {"labels": [["00000/img0.png", 3], ...]}
_CLUTTER = {".ds_store", "thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin"}
_COMPRESSED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ")
# RuntimeError is how zipfile speaks of passwords and of methods that it lacks.
_ARCHIVE_ERRORS = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
    *(EOFError, RuntimeError, OSError),
)


class Unusable(Exception):
    """A file that cannot be trained on. The message says why, in a few words."""


class Entry(NamedTuple):
    name: str  # within the source, with forward slashes
    stamp: str  # changes whenever the content may have
    size: int
    offset: int = 0  # of a tar member's data; for a zip member, its place in the directory


@dataclass(frozen=True)
class Source:
    path: Path
    kind: str  # folder, zip, tar or picture

    @classmethod
    def at(cls, location: str) -> "Source":
        path = Path(location)
        try:
            if stat.S_ISDIR(path.stat().st_mode):
                os.scandir(path).close()
                return cls(path.resolve(), "folder")
            if not path.is_file():
                raise UsageError(f"--data: {path} is no folder, archive or picture.")
            return cls(path.resolve(), _kind_of_file(path))
        except (FileNotFoundError, NotADirectoryError):
            raise UsageError(
                f"--data: {path} does not exist. Give the path of a folder of pictures."
            ) from None
        except OSError as error:
            raise UsageError(f"--data: cannot read {path}: {error.strerror}.") from None

    @property
    def is_archive(self) -> bool:
        return self.kind in ("zip", "tar")

    @property
    def stamp(self) -> str:
        return _stamp(self.path.stat())

    @property
    def reads_only_forwards(self) -> bool:
        if self.kind != "tar":
            return False
        with self.path.open("rb") as file:
            return file.read(6).startswith(_COMPRESSED)

    def describe(self, name: str) -> str:
        return str(self.path if self.kind == "picture" else f"{self.path}{os.sep}{name}")

    def listing(self, trouble: list[str]) -> list[Entry]:
        """Every file but the clutter. What cannot be listed is described in `trouble`."""
        entries = self._entries(trouble)
        return list(console.progress_bar("Listing", None, " files", iterable=entries, delay=1))

    def _entries(self, trouble: list[str]) -> Iterator[Entry]:
        if self.kind == "picture":
            yield Entry(self.path.name, self.stamp, self.path.stat().st_size)
        elif self.kind == "folder":
            yield from _walk(self.path, trouble)
        else:
            members = _zip_members(self.path) if self.kind == "zip" else _tar_members(self.path)
            try:
                yield from (entry for entry in members if not _is_clutter(entry.name))
            except _ARCHIVE_ERRORS as error:
                trouble.append(f"{self.path}: the archive is cut short or damaged ({error})")

    def open(self, entry: Entry) -> IO[bytes]:
        """The file's content. Members are read into memory, so their names are never paths."""
        if not self.is_archive:
            return (self.path / entry.name if self.kind == "folder" else self.path).open("rb")
        if entry.size > LARGEST_MEMBER_BYTES:
            raise Unusable(f"inflates past the limit of {LARGEST_MEMBER_BYTES >> 20} MiB")
        archive = _open_archive(self, self.stamp)
        try:
            if isinstance(archive, zipfile.ZipFile):
                with archive.open(archive.infolist()[entry.offset]) as member:
                    # With a length, a member that lies about its size cannot inflate past it.
                    return io.BytesIO(member.read(entry.size))
            archive.fileobj.seek(entry.offset)
            return io.BytesIO(archive.fileobj.read(entry.size))
        except (*_ARCHIVE_ERRORS, IndexError) as error:
            reason = "it needs a password" if "password" in str(error) else error
            raise Unusable(f"cannot be unpacked ({reason})") from None

    def labels(self, entries: list[Entry], trouble: list[str]) -> dict[str, str] | None:
        """Classes by file name, if the source is one of NVIDIA's data sets."""
        entry = next((entry for entry in entries if entry.name == _LABELS_FILE), None)
        if entry is None:
            return None
        try:
            with self.open(entry) as file:
                listed = json.load(file)["labels"] or []
            return {name: str(label) for name, label in listed if isinstance(label, int | str)}
        except (KeyError, TypeError):
            return None  # The name is a common one, and this file is something else.
        except (OSError, Unusable, ValueError) as error:
            trouble.append(f"{self.describe(entry.name)}: its labels cannot be read ({error})")
            return None


def open_source(location: str, flag: str = "--data") -> Source:
    try:
        return Source.at(location)
    except UsageError as error:
        raise UsageError(str(error).replace("--data", flag, 1)) from None


def _kind_of_file(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(4)
    if start in (b"PK\x03\x04", b"PK\x05\x06"):
        if not zipfile.is_zipfile(path):
            raise UsageError(f"--data: {path} is a zip that was cut short. Copy or fetch it again.")
        return "zip"
    with suppress(*_ARCHIVE_ERRORS):
        if tarfile.is_tarfile(path):
            return "tar"
    return "picture"


@lru_cache(maxsize=4)
def _open_archive(source: Source, stamp: str) -> zipfile.ZipFile | tarfile.TarFile:
    return zipfile.ZipFile(source.path) if source.kind == "zip" else tarfile.open(source.path)


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size}/{status.st_mtime_ns}"


def _is_clutter(name: str) -> bool:
    *folders, file = name.split("/")
    return file.startswith("._") or file.lower() in _CLUTTER or any(map(_is_hidden, folders))


def _is_hidden(folder: str) -> bool:
    return folder.lower() in _CLUTTER or (folder.startswith(".") and folder not in (".", ".."))


def _is_our_output(names: set[str]) -> bool:
    """With `--data .`, a run must not be trained on its own previews."""
    return bool({"log.jsonl", "reals.png"} <= names or {CACHE_TAG, "lineage.json"} & names)


def _walk(root: Path, trouble: list[str]) -> Iterator[Entry]:
    visited = set()
    waiting = deque([""])
    while waiting:
        prefix = waiting.popleft()
        try:
            if (real := (root / prefix).resolve()) in visited:
                continue
            visited.add(real)
            names = set(os.listdir(real))  # noqa: PTH208 (paths cost more than the listing does)
        except OSError as error:
            trouble.append(f"{root / prefix}: cannot be listed ({error.strerror})")
            continue
        if prefix and _is_our_output(names):
            continue
        for name in sorted(names):
            try:
                status = os.stat(f"{real}{os.sep}{name}")  # noqa: PTH116
            except OSError as error:
                trouble.append(f"{root / prefix / name}: cannot be read ({error.strerror})")
                continue
            if stat.S_ISREG(status.st_mode) and not _is_clutter(name):
                yield Entry(prefix + name, _stamp(status), status.st_size)
            elif stat.S_ISDIR(status.st_mode) and not _is_hidden(name):
                # Links go last, so that a folder is known by its own name and not an alias.
                put = waiting.append if (real / name).is_symlink() else waiting.appendleft
                put(f"{prefix}{name}/")


def _zip_members(path: Path) -> Iterator[Entry]:
    with zipfile.ZipFile(path) as archive:
        for index, member in enumerate(archive.infolist()):
            if not member.is_dir():
                stamp = f"{member.file_size}/{member.CRC}"
                yield Entry(_member_name(member.filename), stamp, member.file_size, index)


def _tar_members(path: Path) -> Iterator[Entry]:
    with tarfile.open(path) as archive:
        files: dict[str, Entry] = {}
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
            name = _member_name(member.name)
            if member.isfile():
                stamp = f"{member.size}/{member.mtime}"
                files[name] = Entry(name, stamp, member.size, member.offset_data)
                yield files[name]
            elif member.islnk() and (target := files.get(_member_name(member.linkname))):
                yield target._replace(name=name)


def _member_name(name: str) -> str:
    return name.replace("\\", "/").removeprefix("./")
