"""Limiting side work to a fraction of the training time."""

import time
from collections.abc import Iterator
from contextlib import contextmanager


class TimeBudget:
    def __init__(self, fraction: float) -> None:
        self.fraction = fraction
        self.seconds = 0.0  # negative after work that overran

    def earn(self, training_seconds: float) -> None:
        self.seconds += self.fraction * training_seconds

    @contextmanager
    def spending(self) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            self.seconds -= time.monotonic() - started
