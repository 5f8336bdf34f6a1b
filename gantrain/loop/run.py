"""The loop around the step: retries, rollbacks, saves and stopping."""

import math
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch
from retry.api import retry_call

from gantrain.config.command_line import resume_command
from gantrain.config.flags import Overrides, select
from gantrain.config.invocation import Invocation
from gantrain.data.loader import Batch
from gantrain.data.order import share_of_step
from gantrain.errors import GantrainError, NanException, OutOfMemory, Stopped
from gantrain.loop.recorder import Recorder
from gantrain.loop.setup import Ready, set_up, share_state
from gantrain.reporting.forecast import forecast
from gantrain.reporting.progress import ProgressDisplay
from gantrain.runs import checkpoint
from gantrain.runtime import console, devices, distributed, signals
from gantrain.runtime.cluster import RankInfo

TRIES = 3
MOST_ROLLBACKS = 3  # in one spell of trouble
_STEPS_TO_RECOVER = 100  # past its last NaN, a spell of trouble is over
_STEPS_TO_FORECAST = 3  # The first are slow: they warm caches and apply every penalty.


def run_training(overrides: Overrides, rank_info: RankInfo, device_name: str) -> None:
    """Be one process of a run, from joining the others to the last save."""
    machine, device = select(Invocation, overrides), torch.device(device_name)
    devices.configure_torch(device, deterministic=machine.deterministic)
    with (
        distributed.joined(rank_info, device, machine.dist_backend, machine.dist_timeout) as group,
        signals.handled_by(signals.stop_now),
        devices.out_of_memory_explained(device),
    ):
        signals.hold(False)
        if group.size > 1:
            console.info(
                f"{group.rank + 1}/{group.size} process initialized (pid {os.getpid()}, {device})."
            )
            if not rank_info.spawned:
                _warn_of_idle_gpus(group)
        request = signals.StopRequest()
        with (
            console.muted(not group.is_main),
            set_up(overrides, group) as ready,
            signals.handled_by(request),
        ):
            Run(ready, request, resume_command(overrides)).train()


def _warn_of_idle_gpus(group: distributed.ProcessGroup) -> None:
    hosts = group.gather(socket.gethostname(), "the other processes' names")
    gpus = torch.cuda.device_count() if group.device.type == "cuda" else 0
    if (idle := gpus - hosts.count(hosts[group.rank])) > 0 and group.local_rank == 0:
        console.warn(
            f"{idle} of {gpus} GPUs stand idle on {hosts[group.rank]}. "
            "Have the launcher start one process for each."
        )


@contextmanager
def _cut_short_by(request: signals.StopRequest) -> Iterator[None]:
    """Work that is dropped as soon as a stop is requested. The request stands."""

    def handle(number: int) -> None:
        is_first = not request.signal_number
        request(number)
        if is_first:
            raise Stopped(number)

    with suppress(Stopped), signals.handled_by(handle):
        yield


class Run:
    def __init__(self, ready: Ready, request: signals.StopRequest, command: str) -> None:
        recipe, self.trainer, self.loader, self.recorder = ready
        self.settings, self.group = recipe.settings, self.trainer.group
        self._request, self._command = request, command
        self._saved_step = self.trainer.progress.step
        self._started = self._saved_at = time.monotonic()
        self._first_step_seconds: list[float] = []
        self._step_seconds = 0.0  # of the latest
        self._rollbacks, self._troubled_step = 0, 0
        self._obstacle: GantrainError | None = None  # It ends the run, but only after a save.

    def train(self) -> None:
        settings = self.settings
        processes = f", in {self.group.size} processes" if self.group.size > 1 else ""
        console.info(
            f"Training {settings.name!r}: {settings.recipe} at {settings.image_size} px, "
            f"{settings.images_per_step} images a step, "
            f"on {self.group.device} in {self.trainer.precision}{processes}."
        )
        try:
            with ProgressDisplay(settings, self.trainer.progress.step) as self._display:
                signal_number = self._loop()
        except GantrainError:
            if self.recorder:  # The report of a run that failed is the one most wanted.
                self.recorder.reporter.end()
            raise

        if self.recorder:
            console.info(
                f"Step {self._saved_step:,} is saved as {self.recorder.checkpoint_path}. "
                f"Its pictures: {self.recorder.grid_path}"
            )
        if self._is_finished:
            console.info("The run is finished. To train it further, raise --num-train-steps.")
        else:
            console.info(f"To continue: {self._command}")
        with self.group.synchronized("the last save"):
            if self.recorder:
                self.recorder.reporter.end()
            if self._obstacle:
                raise self._obstacle
        if signal_number:
            raise Stopped(signal_number)

    @property
    def _is_finished(self) -> bool:
        return self.trainer.progress.step >= self.settings.num_train_steps

    def _loop(self) -> int:
        """Train until there is a reason to stop. Returns the signal, if that was one."""
        while True:
            began, batch = time.monotonic(), None
            if not (self._is_finished or self._is_out_of_time() or self._obstacle):
                with self._noting_obstacles():
                    batch = self._next_batch()
            waited = time.monotonic() - began

            # Clocks and signals differ from rank to rank, so what they ask for is agreed.
            wishes = (
                *(self._request.signal_number, batch is None, self._save_is_due()),
                bool(self.recorder and self.recorder.reporter.is_due),
            )
            signal_number, must_end, save_is_due, report_is_due = self.group.all_reduce_max(
                list(map(int, wishes)), "the other processes to end the step"
            )
            if (signal_number or must_end or save_is_due) and self._has_unsaved_steps:
                self._save()
                if not signal_number:
                    self._score(is_last=bool(must_end))
                    if not must_end:
                        continue  # A signal may have come meanwhile.
            if signal_number or must_end:
                return signal_number
            if report_is_due:
                with self.group.synchronized("rank 0 to write the report"):
                    if self.recorder:
                        self.recorder.reporter.publish()
            assert batch is not None
            self._step(batch, waited)

    @contextmanager
    def _noting_obstacles(self) -> Iterator[None]:
        try:
            yield
        except GantrainError as error:
            self._obstacle = error

    def _next_batch(self) -> Batch:
        seen, per_step = self.trainer.progress.images_seen, self.settings.images_per_step
        return self.loader.batch(share_of_step(seen, per_step, self.group.rank, self.group.size))

    def _is_out_of_time(self) -> bool:
        limit = self.settings.max_minutes
        has_begun = bool(self._first_step_seconds)
        return limit is not None and has_begun and time.monotonic() - self._started >= 60 * limit

    @property
    def _has_unsaved_steps(self) -> bool:
        return self.trainer.progress.step != self._saved_step

    def _save_is_due(self) -> bool:
        by_clock = time.monotonic() - self._saved_at >= 60 * self.settings.save_minutes
        by_step = self.trainer.progress.step % self.settings.save_every == 0
        return by_clock or by_step or self._full_score_is_due()

    def _full_score_is_due(self) -> bool:
        every = self.settings.calculate_fid_every
        return every is not None and self.trainer.progress.step % every == 0

    def _seconds_left(self) -> float:
        progress, limit = self.trainer.progress, self.settings.max_minutes or math.inf
        steps_left = self.settings.num_train_steps - progress.step
        by_clock = 60 * limit - (time.monotonic() - self._started)
        return min(by_clock, steps_left * self._step_seconds)

    def _step(self, batch: Batch, waited: float) -> None:
        began = time.monotonic()
        try:
            means = retry_call(self._attempt, [batch], exceptions=NanException, tries=TRIES)
        except NanException as failure:
            self._roll_back(failure)
            return
        except OutOfMemory:
            if not self.trainer.split_micro_batches():
                raise
            size = self.trainer.micro_batch_size
            console.warn(f"Out of memory. Going on with the same batch, {size} images at a time.")
            if self.recorder:
                self.recorder.note("split the batch", micro_batch_size=size)
            return
        seconds = self._step_seconds = waited + time.monotonic() - began
        progress = self.trainer.progress
        progress.seconds += seconds

        self._forecast_once(seconds)
        self._display.advance(progress.step, means, seconds)
        if self.recorder:
            with self._noting_obstacles():
                self._record(self.recorder)

    def _record(self, recorder: Recorder) -> None:
        recorder.after_step(self._step_seconds)
        progress = self.trainer.progress
        if progress.step % self.settings.log_every == 0:
            row = {"step": progress.step, "images": progress.images_seen}
            extras = {"seconds": progress.seconds, "aug_prob": self.trainer.augmentation.prob}
            recorder.log(row | extras | self._display.close_interval())
        if progress.step % self.settings.evaluate_every == 0:
            recorder.preview()

    def _attempt(self, batch: Batch) -> dict[str, float]:
        try:
            return self.trainer.train(batch)
        except NanException as failure:
            console.warn(f"{failure}; undone (try {self.trainer.progress.retries} of {TRIES}).")
            raise

    def _roll_back(self, failure: NanException) -> None:
        step = self.trainer.progress.step
        if step > self._troubled_step + _STEPS_TO_RECOVER:
            self._rollbacks = 0
        self._troubled_step = max(self._troubled_step, step)
        if self._rollbacks == MOST_ROLLBACKS:
            raise GantrainError(
                f"Training diverges: {failure}, still, after {MOST_ROLLBACKS} rollbacks. "
                "The checkpoints are whole.\n"
                f"Lower --learning-rate (now {self.settings.learning_rate:g}), "
                "pass --precision fp32, or go further back with --load-from."
            )
        self._rollbacks += 1
        with self.group.synchronized("the rollback"):
            if self.recorder:
                self.recorder.roll_back(str(failure))
                console.warn(
                    f"Rolled back to {self.recorder.checkpoint_path}, at step "
                    f"{self.trainer.progress.step:,} ({self._rollbacks} of {MOST_ROLLBACKS})."
                )
        share_state(self.trainer, self.recorder)
        self._saved_step = self.trainer.progress.step
        self._display.close_interval()

    def _save(self) -> None:
        step = self.trainer.progress.step
        if self.group.size > 1:
            own = checkpoint.digest(self.trainer.state.arrays())
            hashes = self.group.gather(own, "the other processes' hashes")
            if drifted := [rank for rank, other in enumerate(hashes) if other != hashes[0]]:
                raise GantrainError(
                    f"The weights of rank {drifted[0]} have drifted from those of rank 0, so step "
                    f"{step:,} was not saved. Unlike or faulty hardware does this.\n"
                    "Run the command again to continue from the last checkpoint."
                )
        with self.group.synchronized("rank 0 to save"):
            if self.recorder:
                self.recorder.save()
        self._saved_step, self._saved_at = step, time.monotonic()

    def _score(self, *, is_last: bool) -> None:
        with self.group.synchronized("rank 0 to score"):
            if self.recorder and not self._obstacle:
                # The checkpoint is safe by now, so a signal need not wait for its score.
                with self._noting_obstacles(), _cut_short_by(self._request):
                    seconds_left = 0 if is_last else self._seconds_left()
                    if not self._request.signal_number:
                        self.recorder.score(
                            in_full=self._full_score_is_due(), seconds_left=seconds_left
                        )
        self._saved_at = time.monotonic()

    def _forecast_once(self, seconds: float) -> None:
        if len(self._first_step_seconds) == _STEPS_TO_FORECAST:
            return
        self._first_step_seconds.append(seconds)
        is_time = len(self._first_step_seconds) == _STEPS_TO_FORECAST or self._is_finished
        if is_time and self.recorder:
            forecast(
                self.settings,
                step=self.trainer.progress.step,
                step_seconds=min(self._first_step_seconds),
                checkpoint_path=self.recorder.checkpoint_path,
                grid_path=self.recorder.grid_path,
            )
