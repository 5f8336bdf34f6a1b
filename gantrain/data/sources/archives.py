"""Zip and tar archives. Members are read into memory, so their names are never used as paths."""

import io
import lzma
import tarfile
import zipfile
import zlib
from abc import abstractmethod
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import IO

from gantrain.data.sources.base import MAX_FILE_BYTES, Entry, FileSource, Unusable
from gantrain.data.sources.folders import is_clutter

# zipfile raises RuntimeError for passwords and for compression methods that it lacks.
ARCHIVE_ERRORS = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
    *(EOFError, RuntimeError, OSError),
)


class Archive(FileSource):
    is_slow_to_list = True

    @abstractmethod
    def _members(self) -> Iterator[Entry]: ...

    @abstractmethod
    def _read(self, entry: Entry) -> bytes: ...

    def entries(self, problems: list[str]) -> Iterator[Entry]:
        try:
            yield from (entry for entry in self._members() if not is_clutter(entry.name))
        except ARCHIVE_ERRORS as error:
            problems.append(f"{self.path}: the archive is cut short or damaged ({error})")

    def open(self, entry: Entry) -> IO[bytes]:
        if entry.size > MAX_FILE_BYTES:
            raise Unusable(f"inflates past the limit of {MAX_FILE_BYTES >> 20} MiB")
        try:
            return io.BytesIO(self._read(entry))
        except (*ARCHIVE_ERRORS, IndexError) as error:
            reason = "it needs a password" if "password" in str(error) else error
            raise Unusable(f"cannot be unpacked ({reason})") from None

    def close(self) -> None:
        _open_zip.cache_clear()
        _open_tar.cache_clear()


class ZipArchive(Archive):
    def _members(self) -> Iterator[Entry]:
        with zipfile.ZipFile(self.path) as archive:
            for index, member in enumerate(archive.infolist()):
                if not member.is_dir():
                    stamp = f"{member.file_size}/{member.CRC}"
                    yield Entry(_member_name(member.filename), stamp, member.file_size, index)

    def _read(self, entry: Entry) -> bytes:
        archive = _open_zip(self.path, self.stamp)
        with archive.open(archive.infolist()[entry.offset]) as member:
            return member.read(entry.size)  # A member that lies about its size stops there.


class TarArchive(Archive):
    @property
    def is_sequential(self) -> bool:
        with self.path.open("rb") as file:
            return file.read(6).startswith((b"\x1f\x8b", b"BZh", b"\xfd7zXZ"))

    def _members(self) -> Iterator[Entry]:
        with tarfile.open(self.path) as archive:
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

    def _read(self, entry: Entry) -> bytes:
        content = _open_tar(self.path, self.stamp).fileobj
        content.seek(entry.offset)
        return content.read(entry.size)


# Each worker keeps its archives open. The stamp makes it reopen one that has changed.
@lru_cache(maxsize=4)
def _open_zip(path: Path, stamp: str) -> zipfile.ZipFile:
    return zipfile.ZipFile(path)


@lru_cache(maxsize=4)
def _open_tar(path: Path, stamp: str) -> tarfile.TarFile:
    return tarfile.open(path)


def _member_name(name: str) -> str:
    return name.replace("\\", "/").removeprefix("./")
