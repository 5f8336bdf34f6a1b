"""Reading a run's files, which may vanish at any time and may have come from somebody else."""

from contextlib import suppress
from pathlib import Path

from gantrain.errors import UsageError


class NotFound(UsageError):
    """A request names something that is not there, or is there no longer."""


def modified(path: Path) -> int:
    """In nanoseconds, and 0 for a missing file."""
    with suppress(OSError):
        return path.stat().st_mtime_ns
    return 0


def inside(folder: Path, path: Path) -> Path:
    """`path`, unless a link leads it out of `folder`."""
    if not path.resolve().is_relative_to(folder.resolve()):
        raise NotFound(f"{path} is a link out of the run's folder, so the studio does not use it.")
    return path


def read_inside(folder: Path, path: Path) -> bytes:
    try:
        return inside(folder, path).read_bytes()
    except OSError as error:
        raise NotFound(f"Cannot read {path}: {error.strerror}.") from None
