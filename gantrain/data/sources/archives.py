"""Zip and tar archives. Members are read into memory, so their names are never used as paths."""

import io
import lzma
import tarfile
import zipfile
import zlib
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import IO

from gantrain.data.sources.base import MAX_FILE_BYTES, Entry, FileSource, Unusable
from gantrain.data.sources.folders import is_clutter
from gantrain.errors import UsageError

# zipfile raises RuntimeError for passwords.
ARCHIVE_ERRORS = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
    *(EOFError, RuntimeError, OSError),
)
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA)
_UNKNOWN_METHOD = (
    "Python cannot read this zip's compression, such as Windows' Deflate64. "
    "Unpack it, and pass the folder"
)
_UTF8_FLAG = 0x800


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
        except NotImplementedError:
            raise Unusable(_UNKNOWN_METHOD) from None
        except (*ARCHIVE_ERRORS, IndexError) as error:
            reason = "it needs a password" if "password" in str(error) else error
            raise Unusable(f"cannot be unpacked ({reason})") from None

    def close(self) -> None:
        _open_zip.cache_clear()
        _open_tar.cache_clear()


class ZipArchive(Archive):
    def _members(self) -> Iterator[Entry]:
        with zipfile.ZipFile(self.path) as archive:
            members = archive.infolist()
        files = [(index, member) for index, member in enumerate(members) if not member.is_dir()]
        if 2 * sum(m.compress_type not in _ZIP_METHODS for _, m in files) > len(files):
            raise UsageError(f"{self.path}: {_UNKNOWN_METHOD}.")
        for index, member in files:
            name = member.filename
            if not member.flag_bits & _UTF8_FLAG:  # `zip -r` and macOS write UTF-8 all the same.
                with suppress(UnicodeError):
                    name = name.encode("cp437").decode()
            stamp = f"{member.file_size}/{member.CRC}"
            yield Entry(_member_name(name), stamp, member.file_size, index)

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
            stamp = self.stamp  # Members have no checksum, and often all one time.
            while member := archive.next():
                archive.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
                name = _member_name(member.name)
                if member.isfile():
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
