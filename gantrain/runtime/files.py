"""Atomic writes and file locks that survive a kill at any instant."""

import errno
import itertools
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from gantrain.errors import GantrainError

PARTIAL_SUFFIX = ".partial"
_IN_USE_SECONDS = 3.0  # Virus scanners, indexers and viewers hold a file only briefly.


class DiskFull(GantrainError):
    """A write failed for lack of space or quota."""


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
def atomic_write(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Open a temporary file, which becomes `path` if the block ends without an exception.

    A durable file is synced to disk, so that it also survives a power cut.
    """
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            replace(partial, path)
        finally:
            with suppress(OSError):
                partial.unlink()
    if durable:
        _sync_folder(path.parent)


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    with atomic_write(path, durable=durable) as file:
        file.write(content)


def replace(source: Path, target: Path) -> None:
    """`os.replace`, which on Windows waits a little for other programs to close the files."""
    _retry_while_in_use(lambda: source.replace(target))


def delete(path: Path) -> bool:
    """Delete a file if it exists. False if Windows refuses because it is open."""
    try:
        _retry_while_in_use(lambda: path.unlink(missing_ok=True))
    except OSError as error:
        if not _is_in_use(error):
            raise
        return False
    return True


def _retry_while_in_use(operation: Callable[[], object]) -> None:
    deadline = time.monotonic() + _IN_USE_SECONDS
    while True:
        try:
            operation()
            return
        except OSError as error:
            if not _is_in_use(error) or time.monotonic() >= deadline:
                raise
            time.sleep(0.05)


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


class Locked(Exception):
    """Another running process holds the lock."""


@contextmanager
def locked(path: Path, *, wait_seconds: float) -> Iterator[bool]:
    """Hold an OS lock on `path`, which is released even if this process is killed.

    Yields False where the file system has no locks. Locking libraries fall back on marker files
    there, and a dead run's marker would block the next.
    """
    deadline = time.monotonic() + wait_seconds
    with path.open("ab") as file:
        while True:
            try:
                _lock(file.fileno())
                held = True
            except (BlockingIOError, PermissionError):
                if time.monotonic() >= deadline:
                    raise Locked(path) from None
                time.sleep(0.05)
                continue
            except OSError:
                held = False
            break
        yield held


def _lock(descriptor: int) -> None:
    if sys.platform == "win32":
        import msvcrt

        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
    else:
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
