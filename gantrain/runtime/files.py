"""Atomic writes and file locks that survive a kill at any instant."""

import errno
import itertools
import math
import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from retry.api import retry_call

from gantrain.errors import GantrainError

PARTIAL_SUFFIX = ".partial"
# Windows refuses to change a file that is open, but scanners and viewers hold one only briefly.
_IN_USE_SECONDS = 3.0 if os.name == "nt" else 0.0
_POLL_SECONDS = 0.05


class DiskFull(GantrainError):
    """A write failed for lack of space or quota."""


class Taken(GantrainError):
    """A file that must be new exists."""


class Locked(Exception):
    """Another running process holds the lock."""


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn an OSError from writing `path` into an error that names the cure."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        if full:
            cure = "Free some space"
        elif _is_in_use(error):
            cure = "Close the program that has it open"
        elif error.errno == errno.ENAMETOOLONG:
            cure = "Shorten the path"
        else:
            cure = "Make it writable"
        raise (DiskFull if full else GantrainError)(
            f"Cannot write {path}: {error.strerror or error}.\n"
            f"{cure}, or choose another folder, and run the command again. "
            "Files that were saved earlier are intact."
        ) from error


@contextmanager
def atomic_write(path: Path, *, durable: bool = True, overwrite: bool = True) -> Iterator[BinaryIO]:
    """Open a temporary file, which becomes `path` if the block ends without an exception.

    A durable file is synced to disk, so that it also survives a power cut.
    """
    # Not the process id, which containers on one disk have in common.
    partial = path.with_name(f".{path.name}.{secrets.token_hex(3)}{PARTIAL_SUFFIX}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            (replace if overwrite else _publish)(partial, path)
        finally:
            with suppress(OSError):
                partial.unlink()
    if durable:
        _sync_folder(path.parent)


def write_atomically(
    path: Path, content: bytes, *, durable: bool = True, overwrite: bool = True
) -> None:
    with atomic_write(path, durable=durable, overwrite=overwrite) as file:
        file.write(content)


def replace(source: Path, target: Path) -> None:
    """`os.replace`, which on Windows waits a little for other programs to close the files."""
    _retry(lambda: source.replace(target), PermissionError, _IN_USE_SECONDS)


def _publish(source: Path, target: Path) -> None:
    """Give `source` a name that is not taken. A hard link does that atomically, even on NFS."""
    try:
        target.hardlink_to(source)
    except OSError:  # FAT and cloud drives have no links.
        if os.path.lexists(target):
            raise Taken(f"{target} exists. Choose another name.") from None
        replace(source, target)


def delete(path: Path) -> bool:
    """Delete a file if it exists. False if Windows refuses because it is open."""
    try:
        _retry(lambda: path.unlink(missing_ok=True), PermissionError, _IN_USE_SECONDS)
    except OSError as error:
        if not _is_in_use(error):
            raise
        return False
    return True


def _retry(operation: Callable[[], object], error: type[Exception], seconds: float) -> None:
    tries = -1 if seconds == math.inf else 1 + round(seconds / _POLL_SECONDS)
    retry_call(operation, exceptions=error, tries=tries, delay=_POLL_SECONDS, logger=None)


def _is_in_use(error: OSError) -> bool:
    # Access denied (as when replacing an open file), sharing violation, and memory-mapped file.
    return getattr(error, "winerror", None) in (5, 32, 1224)


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # Windows and some network file systems cannot do this.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def unused_path(path: Path) -> Path:
    """`path`, or the first of `stem-2.suffix`, `stem-3.suffix`, ... that is free."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(free for free in itertools.chain([path], numbered) if not os.path.lexists(free))


@contextmanager
def locked(path: Path, *, wait_seconds: float) -> Iterator[bool]:
    """`lock` for a file, which is created if need be."""
    with path.open("ab") as file:
        yield lock(file.fileno(), wait_seconds=wait_seconds)


def lock(descriptor: int, *, wait_seconds: float) -> bool:
    """Take an OS lock, which lasts until the descriptor is closed or the process is killed.

    False where the file system has no locks. A FileLock would fall back on a marker file there,
    and a dead run's marker would block the next.
    """
    from filelock import lock_descriptor

    def attempt() -> None:
        if not lock_descriptor(descriptor, blocking=False):
            raise Locked

    try:
        _retry(attempt, Locked, wait_seconds)
    except OSError:
        return False
    return True
