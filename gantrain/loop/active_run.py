"""`Run`: the run in progress, as callbacks see it."""

import math
import time
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from gantrain.errors import Stopped
from gantrain.inference.sampler import Sampler
from gantrain.loop.checkpointer import Checkpointer
from gantrain.runtime import signals
from gantrain.runtime.memory import release_freed_memory

_STEPS_AVERAGED = 32  # for the speed; enough to include the lazy penalties


class Run:
    """What a callback can read, and ask for with `stop` and `save`.

    Every rank has one, but only rank 0's has callbacks and a folder to write to.
    """

    def __init__(
        self, checkpointer: Checkpointer, callbacks: Sequence[object], *, is_new: bool
    ) -> None:
        self.settings = checkpointer.recipe.settings
        self.trainer = checkpointer.trainer
        self.loader = checkpointer.loader
        self.folder = checkpointer.folder
        self.is_new = is_new  # False if it was resumed
        self.error: BaseException | None = None  # the first failure; raised after the last save

        # The rest is the loop's own.
        self.checkpointer = checkpointer
        self.writer = checkpointer.writer
        self.data_seconds = 0.0  # spent waiting for batches, since the log's last row
        self.signal_handler = signals.StopRequest()
        self.save_requested = self.stop_requested = False
        self.stop_reason = ""
        self.has_made_room = False  # since the last step
        self._callbacks = list(callbacks)
        self._started = time.monotonic()
        self._step_seconds: deque[float] = deque(maxlen=_STEPS_AVERAGED)

    def stop(self, reason: str = "") -> None:
        """Save and end the run before the next step, on all ranks. `reason` is printed."""
        self.stop_requested, self.stop_reason = True, self.stop_reason or reason

    def save(self) -> None:
        """Save a checkpoint before the next step."""
        self.save_requested = True

    def pictures(self, seeds: Iterable[int], truncation: float = 1.0) -> np.ndarray:
        """Samples of the EMA generator, as uint8 [N, H, W, C]. Training is not affected."""
        return np.stack(list(self.sampler().pictures(seeds, truncation)))

    def sampler(self) -> Sampler:
        """Of the EMA generator as it is now."""
        self.make_room()
        return Sampler(self.trainer.generator_ema, self.checkpointer.statistics)

    @property
    def step(self) -> int:
        return self.trainer.progress.step

    @property
    def images_seen(self) -> int:
        return self.trainer.progress.images_seen

    @property
    def checkpoint(self) -> Path:
        """The last checkpoint that was saved or resumed from."""
        return self.folder.checkpoints.path(self.checkpoint_number)

    @property
    def checkpoint_number(self) -> int:
        try:
            self.writer.flush()
        except Exception as error:  # A failed write ends the run, even if the caller catches this.
            self.error = self.error or error
            raise
        assert self.checkpointer.number is not None
        return self.checkpointer.number

    @property
    def scores(self) -> list[dict[str, Any]]:
        """The comparable scores so far, oldest first, including those before a resume."""
        return self.folder.checkpoints.score_rows(self.checkpoint_number)

    @property
    def events(self) -> list[dict[str, Any]]:
        """Resumes, swaps and rollbacks, each with its step."""
        return self.checkpointer.events

    @property
    def seconds(self) -> float:
        """Time spent in steps, over all invocations."""
        return self.trainer.progress.seconds

    @property
    def elapsed_seconds(self) -> float:
        """Wall time since this invocation began to train."""
        return time.monotonic() - self._started

    @property
    def step_seconds(self) -> float:
        """The duration of the last step; 0 before the first."""
        return self._step_seconds[-1] if self._step_seconds else 0.0

    @property
    def images_per_second(self) -> float:
        return self.settings.images_per_step / self._mean_step_seconds

    @property
    def seconds_left(self) -> float:
        """Until --num-train-steps or --max-minutes, whichever is first. May be inf at the start."""
        if self.is_finished:
            return 0.0
        steps = self.settings.num_train_steps - self.step
        by_steps = steps * self._mean_step_seconds * self.slowdown
        by_clock = 60 * (self.settings.max_minutes or math.inf) - self.elapsed_seconds
        return max(0.0, min(by_steps, by_clock))

    @property
    def slowdown(self) -> float:
        """How much longer the remaining steps will take than the last, as the pictures grow."""
        return self.trainer.method.growth.slowdown(self.step, self.settings.num_train_steps)

    @property
    def _mean_step_seconds(self) -> float:
        return fmean(self._step_seconds or [math.inf])

    @property
    def signal_number(self) -> int:
        """The signal that is ending the run, or 0."""
        return self.signal_handler.signal_number

    @property
    def is_finished(self) -> bool:
        return self.step >= self.settings.num_train_steps

    @property
    def is_out_of_time(self) -> bool:
        return self.elapsed_seconds >= 60 * (self.settings.max_minutes or math.inf)

    @property
    def is_ending(self) -> bool:
        """Whether no further step will be taken."""
        return bool(self.is_finished or self.stop_requested or self.signal_number or self.error)

    def make_room(self) -> None:
        """For work between two steps, so that the peak is the larger of the two, not their sum."""
        release_freed_memory()
        self.has_made_room = True

    def add_step_time(self, seconds: float) -> None:
        self._step_seconds.append(max(seconds, 1e-9))
        self.trainer.progress.seconds += seconds

    def notify(self, hook: str, *arguments: Any) -> None:
        """Call a hook of every callback."""
        for callback in self._callbacks[::-1] if hook == "on_end" else self._callbacks:
            copies = (dict(value) if isinstance(value, dict) else value for value in arguments)
            with self.keeping_failure():
                getattr(callback, hook)(self, *copies)

    def flush(self) -> None:
        """Wait for the files that are being written."""
        with self.keeping_failure():
            self.writer.flush()

    @contextmanager
    def keeping_failure(self) -> Iterator[None]:
        """A failure is kept in `error`, which ends the run after one more save."""
        try:
            yield
        except Stopped:
            raise
        except BaseException as error:
            self.error = self.error or error

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Optional work, which the next stop signal abandons. That signal still ends the run."""

        def handle(number: int) -> None:
            earlier = self.signal_number
            self.signal_handler(number)
            if number != earlier:  # The same signal may arrive twice: directly, and forwarded.
                raise Stopped(number)

        with suppress(Stopped), signals.handled_by(handle):
            yield
