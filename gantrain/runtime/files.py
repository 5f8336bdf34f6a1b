"""Writing and locking files so that a kill at any instant harms nothing."""

import errno
import itertools
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gantrain.errors import GantrainError

PARTIAL_SUFFIX = ".partial"


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a failure to write `path` into advice."""
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        cure = "Free some space" if full else "Make it writable"
        raise GantrainError(
            f"Cannot write {path}: {error.strerror or error}.\n"
            f"{cure}, or choose another folder, and run the command again. "
            "What was saved earlier is whole."
        ) from error


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Make `path` appear whole or not at all. A durable file also outlives a power cut."""
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.write(content)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            partial.replace(path)
        finally:
            with suppress(OSError):
                partial.unlink()
    if durable:
        _sync_folder(path.parent)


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
    """Another living process holds the lock."""


@contextmanager
def locked(path: Path, *, wait_seconds: float) -> Iterator[bool]:
    """Hold the kernel's lock on `path`, which ends with this process however that ends.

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
