"""Stop signals: acted on at once during start-up, and between steps during training."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from gantrain.errors import Stopped

_NAMES = ("SIGINT", "SIGTERM", "SIGUSR1", "SIGHUP")
STOP_SIGNALS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
_DUPLICATE_SECONDS = 1.0  # One Ctrl-C arrives twice: from the terminal and from the parent.


@contextmanager
def handled_by(handler: Callable[[int], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield  # Python delivers signals to the main thread only.
        return

    def handle(number: int, frame: FrameType | None) -> None:
        handler(number)

    before = {n: signal.signal(n, handle) for n in STOP_SIGNALS if not _ignored_by_nohup(n)}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def _ignored_by_nohup(number: signal.Signals) -> bool:
    return number.name == "SIGHUP" and signal.getsignal(number) is signal.SIG_IGN


def stop_now(number: int) -> None:
    raise Stopped(number)


class StopRequest:
    """A handler that records the signal. A second Ctrl-C does not wait for the step to end."""

    def __init__(self) -> None:
        self.signal_number = 0
        self._duplicate_until = 0.0

    def __call__(self, number: int) -> None:
        if not self.signal_number:
            self.signal_number = number
            self._duplicate_until = time.monotonic() + _DUPLICATE_SECONDS
        elif number == signal.SIGINT and time.monotonic() > self._duplicate_until:
            raise Stopped(number)


def hold(held: bool) -> None:
    """Block or unblock the stop signals. New processes inherit the block."""
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_BLOCK if held else signal.SIG_UNBLOCK, STOP_SIGNALS)
