"""Messages and progress bars, for a terminal or a pipe."""

import errno
import os
import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, TextIO

from tqdm import tqdm

from gantrain.errors import spell

_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_muted = False
stdout_error: OSError | None = None  # the last write that failed while a reader was still there


@contextmanager
def muted(mute: bool = True) -> Iterator[None]:
    """Silence this process, so that only rank 0 prints."""
    global _muted
    before, _muted = _muted, _muted or mute
    try:
        yield
    finally:
        _muted = before


def info(message: str) -> None:
    if not _muted:
        _write(message, sys.stdout)


def warn(message: str) -> None:
    if not _muted:
        _write(f"warning: {message}", sys.stderr)


def error(message: str) -> None:
    _write(f"error: {message}", sys.stderr)


def _write(message: str, stream: TextIO | None) -> None:
    """Never raises: a run must still be saved after its terminal or `tee` has gone."""
    global stdout_error
    if stream is None or stream.closed:
        return
    # File names may contain escape sequences, or bytes that are invalid in the encoding.
    message = _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], spell(message))
    encoding = stream.encoding or "utf-8"
    line = message.encode(encoding, "backslashreplace").decode(encoding) + "\n"
    try:
        tqdm.write(line, stream, end="")
        stream.flush()
    except OSError as error:
        if error.errno in (errno.EPIPE, errno.EIO, errno.EINVAL):  # EINVAL is Windows' EPIPE.
            _discard_output(stream)
        elif stream is sys.stdout:
            stdout_error = error


def _discard_output(stream: TextIO) -> None:
    """Otherwise every later flush fails too: in tqdm, in multiprocessing, and at exit."""
    with suppress(OSError), open(os.devnull, "wb") as null:  # noqa: PTH123
        os.dup2(null.fileno(), stream.fileno())


def is_interactive() -> bool:
    """Whether the output goes to a terminal or a notebook."""
    is_terminal = sys.stderr is not None and not sys.stderr.closed and sys.stderr.isatty()
    return is_terminal or "ipykernel" in sys.modules


def progress_bar(description: str, total: int | None, unit: str, **options: Any) -> tqdm:
    """A tqdm bar, hidden when the output goes to a pipe or a file."""
    hidden = _muted or not is_interactive()
    return tqdm(
        desc=description, total=total, unit=unit, disable=hidden, dynamic_ncols=True, **options
    )


def pluralize(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_size(size_bytes: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6)):
        if size_bytes >= scale:
            return f"{size_bytes / scale:.1f} {unit}"
    return f"{size_bytes / 1e3:.0f} kB"


def format_duration(seconds: float) -> str:
    for unit, scale in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * scale:
            return f"{seconds / scale:.1f} {unit}"
    return pluralize(round(seconds), "second")


# tqdm's default lock is a named semaphore, which a killed process would leak.
tqdm.set_lock(threading.RLock())
