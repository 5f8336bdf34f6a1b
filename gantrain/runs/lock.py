"""The lock that gives a run to one trainer, and tells it when the folder has been moved."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from gantrain.runtime.files import lock, locked

LOCK_FILE = ".lock"
_WAIT_SECONDS = 2.0  # A process that was just killed takes a moment to release its locks.


@dataclass
class FolderLock:
    is_held: bool  # False on a file system without locks
    descriptor: int | None  # of the folder; None on Windows, which cannot rename it while in use

    def is_at(self, path: Path) -> bool:
        """Whether `path` is the folder that was locked."""
        if self.descriptor is None:
            return True
        try:
            return os.path.samestat(os.fstat(self.descriptor), path.stat())
        except OSError:
            return False

    def find(self, parent: Path) -> Path | None:
        """The folder's path after a rename: within `parent`, or on Linux anywhere."""
        candidates = [*parent.glob("*"), Path(f"/proc/self/fd/{self.descriptor}").resolve()]
        return next(filter(self.is_at, candidates), None)


@contextmanager
def lock_folder(folder: Path) -> Iterator[FolderLock]:
    """Raises Locked if another process holds it, under whatever name or symlink.

    The lock file works on NFS and Windows. The lock on the folder itself survives its deletion.
    """
    with ExitStack() as stack:
        is_held = stack.enter_context(locked(folder / LOCK_FILE, wait_seconds=_WAIT_SECONDS))
        descriptor = None
        if sys.platform != "win32":
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            lock(descriptor, wait_seconds=_WAIT_SECONDS)
        yield FolderLock(is_held, descriptor)
