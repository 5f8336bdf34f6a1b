"""Holding a side job to a share of the time that training takes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class TimeBudget:
    def __init__(self, share: float) -> None:
        self.share = share
        self.seconds = 0.0  # below 0 after a job that took longer than was saved up

    def earn(self, training_seconds: float) -> None:
        self.seconds += self.share * training_seconds

    @contextmanager
    def spending(self) -> Iterator[None]:
        began = time.monotonic()
        try:
            yield
        finally:
            self.seconds -= time.monotonic() - began
