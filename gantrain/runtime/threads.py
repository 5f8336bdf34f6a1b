"""Running a call that may block for ever, without blocking exit or Ctrl-C."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

T = TypeVar("T")


def in_background(function: Callable[[], T]) -> Future[T]:
    """Call `function` on a daemon thread. An executor's thread would keep the process alive."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def call_with_timeout(function: Callable[[], T], seconds: float) -> T:
    """Raises TimeoutError, and leaves the call running, if it takes longer than `seconds`."""
    future, deadline = in_background(function), time.monotonic() + seconds
    while not future.done() and time.monotonic() < deadline:
        wait([future], 0.1)  # Short waits, so that Python runs signal handlers on any platform.
    return future.result(0)
