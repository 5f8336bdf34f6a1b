"""Requests to stop: obeyed at once while a run starts, and between steps while it trains."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

from gantrain.errors import Stopped

STOP_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)
]
_ECHO_SECONDS = 1.0  # One Ctrl-C arrives twice: from the terminal, and from a parent process.


@contextmanager
def handled_by(handler: Callable[[int], None]) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield  # Python delivers signals to the main thread only.
        return

    def handle(number: int, frame: FrameType | None) -> None:
        handler(number)

    before = {number: signal.signal(number, handle) for number in STOP_SIGNALS}
    try:
        yield
    finally:
        for number, previous in before.items():
            signal.signal(number, previous)


def stop_now(number: int) -> None:
    raise Stopped(number)


class StopRequest:
    """A handler that notes the signal. A second Ctrl-C does not wait for the step to end."""

    def __init__(self) -> None:
        self.signal_number = 0
        self._first_heard = 0.0

    def __call__(self, number: int) -> None:
        if not self.signal_number:
            self.signal_number, self._first_heard = number, time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._first_heard > _ECHO_SECONDS:
            raise Stopped(number)


def hold(held: bool) -> None:
    """Keep stop signals pending, here and in new processes, until they can be handled."""
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_BLOCK if held else signal.SIG_UNBLOCK, STOP_SIGNALS)
