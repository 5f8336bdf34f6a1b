"""Expected failures. They reach the user as a few plain lines, with no traceback."""

import signal
from collections.abc import Collection


class GantrainError(Exception):
    """The work failed. The message names the cause and the cure."""

    exit_status = 1


class UsageError(GantrainError):
    """The command or its input is wrong."""

    exit_status = 2


class NanException(GantrainError):
    """A step produced a NaN or an infinity, and has been undone."""


class OutOfMemory(GantrainError):
    """A step did not fit in some rank's memory, and has been undone on all."""


class PeerLost(GantrainError):
    """Another process of this run died or timed out, so the cause lies there."""


class Stopped(BaseException):
    """A signal ended the work. Like KeyboardInterrupt, it passes through `except Exception`."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number
        self.exit_status = 128 + signal_number

    def __str__(self) -> str:
        return f"Stopped by {signal.Signals(self.signal_number).name}."


def install_command(extra: str) -> str:
    """How to install an extra, as a clause that fits into a sentence."""
    return f'run `pip install ".[{extra}]"` in your clone of gantrain'


def short_list(items: Collection[object], limit: int = 12) -> str:
    """Comma-separated, with the middle of a long list left out so that a message stays short."""
    names = [str(item) for item in items]
    if len(names) <= limit:
        return ", ".join(names)
    half = limit // 2
    return f"{', '.join([*names[:half], '...', *names[-half:]])} ({len(names):,} in all)"
