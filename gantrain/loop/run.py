"""The training loop, which every process of a run executes."""

import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch
from retry.api import retry_call

from gantrain.config.invocation import Invocation
from gantrain.data.loader import Batch
from gantrain.data.order import share_of_step
from gantrain.errors import (
    GantrainError,
    NanException,
    OutOfMemory,
    PeerLost,
    Stopped,
    as_flags,
    as_keywords,
    setting,
    spelled,
)
from gantrain.loop.active_run import Run
from gantrain.loop.recovery import Recovery
from gantrain.loop.request import TrainRequest
from gantrain.loop.start import start_run
from gantrain.reporting.progress import describe_progress, training_bar
from gantrain.runtime import console, distributed, signals
from gantrain.runtime.cluster import RankInfo
from gantrain.runtime.configure import configured
from gantrain.runtime.distributed import ProcessGroup
from gantrain.runtime.memory import out_of_memory_explained, release_freed_memory

TRIES = 3


def run_training(request: TrainRequest, rank_info: RankInfo, device_name: str) -> None:
    """One process of a run, from joining the others to the last save."""
    with (
        spelled(as_keywords if request.is_python else as_flags),
        _joined(request.invocation, rank_info, torch.device(device_name)) as group,
        start_run(request, group) as run,
        _started(run, request.how_to_resume()),
        training_bar(run.settings, run.step) as bar,
    ):
        recovery, batches = Recovery(run), Batches(run)
        while _pause(run, batches):
            try:
                while metrics := _step(run, batches):
                    if group.is_main:
                        text = describe_progress(metrics, run.images_per_second, run.seconds_left)
                        bar.set_postfix_str(text, refresh=False)
                        bar.update(run.step - bar.n)
                        run.notify("on_step", metrics)
                    if run.is_finished or run.step % run.settings.save_every == 0:
                        break  # Every rank can tell this by itself.
            except NanException as failure:
                recovery.roll_back(failure)
            except OutOfMemory as failure:
                recovery.split_batch(failure)


class Batches:
    """This rank's share of each step. The next is fetched while the device works on this one."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._position: int | None = None
        self.latest: Batch

    def fetch(self, position: int) -> None:
        if position == self._position:
            return
        run, group, started = self._run, self._run.trainer.group, time.monotonic()
        share = share_of_step(position, run.settings.images_per_step, group.rank, group.size)
        self.latest, self._position = run.loader.batch(share), position
        run.data_seconds += time.monotonic() - started
        run.trainer.stage(self.latest)

    def fetch_due(self) -> None:
        if not self._run.is_ending:
            with self._run.keeping_failure():  # It may come from a user's data set.
                self.fetch(self._run.images_seen)

    def fetch_ahead(self) -> None:
        run = self._run
        if run.step + 1 < run.settings.num_train_steps and not run.is_ending:
            with suppress(Exception):  # It comes up again when that step is due.
                self.fetch(run.images_seen + run.settings.images_per_step)


def _step(run: Run, batches: Batches) -> dict[str, float] | None:
    """The next step's metrics, or None if any rank wants a pause first.

    A rank can tell the others only in the step's own all-reduce, so that step is then undone.
    """
    started = time.monotonic()
    with run.keeping_failure():
        run.writer.check()
    batches.fetch_due()
    veto, batch = run.is_ending or run.save_requested, batches.latest
    if veto and run.trainer.group.size == 1:
        return None
    if run.has_made_room:
        release_freed_memory()
        run.has_made_room = False

    def train() -> dict[str, float] | None:
        try:
            return run.trainer.train(batch, veto=veto, meanwhile=batches.fetch_ahead)
        except NanException as failure:
            tried = run.trainer.progress.retries
            console.warn(f"{failure.message}; undone (try {tried} of {TRIES}).")
            raise

    if metrics := retry_call(train, exceptions=NanException, tries=TRIES):
        run.add_step_time(time.monotonic() - started)
    return metrics


def _pause(run: Run, batches: Batches) -> bool:
    """Save if any rank asks for it. Returns whether to go on, which all ranks agree on."""
    group = run.trainer.group
    while True:
        batches.fetch_due()
        signal_number, must_stop, must_save = group.all_reduce_max(
            [run.signal_number, int(run.is_ending), int(run.save_requested)],
            "the other processes to end the step",
        )
        run.save_requested = False
        if signal_number and not run.signal_number:
            run.signal_handler(signal_number)
        if must_stop:
            run.stop()
            run.writer.in_background = False
        if must_stop or must_save:
            _save(run)
        if not must_save or must_stop:  # After a save, a callback or a signal may ask to stop.
            return not must_stop


def _save(run: Run) -> None:
    group, checkpointer = run.trainer.group, run.checkpointer
    checkpointer.require_equal_ranks()
    with group.synchronized("rank 0 to save and score"):
        run.flush()
        if group.is_main and run.step != checkpointer.saved_step:
            run.make_room()
            checkpointer.write(in_haste=bool(run.signal_number))
            run.notify("on_checkpoint", run.folder.checkpoints.path(checkpointer.announced_number))


@contextmanager
def _started(run: Run, how_to_resume: str) -> Iterator[None]:
    """Calls on_start and on_end, and then raises whatever ended the run, on every rank."""
    group = run.trainer.group
    with signals.handled_by(run.signal_handler):
        try:
            _announce_start(run)
            with group.synchronized("rank 0 to start"):
                run.notify("on_start")
            yield
        except BaseException as error:
            run.error = error
            _end(run)
            raise
        with group.synchronized("rank 0 to finish"):
            if group.is_main:
                _announce_end(run, how_to_resume)
            _end(run)
            if isinstance(run.error, GantrainError):
                raise run.error
        signal_number, has_failed = group.all_reduce_max(
            [run.signal_number, int(run.error is not None)], "the other processes to finish"
        )
    if has_failed:
        raise run.error or PeerLost(
            "Another process failed. The run is saved; its output says why."
        )
    if signal_number:
        raise Stopped(signal_number)


def _end(run: Run) -> None:
    if not run.trainer.group.is_main:
        return
    run.writer.in_background = False
    run.flush()
    run.notify("on_end")


def _announce_start(run: Run) -> None:
    settings, group = run.settings, run.trainer.group
    processes = f", in {group.size} processes" if group.size > 1 else ""
    if not run.is_finished:
        console.info(
            f"Training {settings.name!r}: {settings.recipe} at {settings.image_size} px, "
            f"{settings.images_per_step} images a step, "
            f"on {group.device} in {run.trainer.precision}{processes}."
        )


def _announce_end(run: Run, how_to_resume: str) -> None:
    if not run.checkpointer.has_written:
        console.info("Nothing ran, so the run and its settings are unchanged.")
    if run.is_finished:
        steps = setting("num_train_steps")
        console.info(f"The run is finished. To train it further, raise {steps}.")
    elif not run.error:
        console.info(run.stop_reason or f"To continue: {how_to_resume}")
    console.info(f"Step {run.step:,} is saved as {run.checkpoint}.")


@contextmanager
def _joined(
    machine: Invocation, rank_info: RankInfo, device: torch.device
) -> Iterator[ProcessGroup]:
    """Join the other processes. From here on, only rank 0 prints."""
    with (
        configured(device, deterministic=machine.deterministic),
        signals.handled_by(signals.stop_now),
        out_of_memory_explained(device),
    ):
        signals.hold(False)  # Spawned processes start with signals blocked.
        backend, timeout = machine.dist_backend, machine.dist_timeout
        with distributed.joined(rank_info, device, backend, timeout) as group:
            if group.size > 1:
                place = f"{group.rank + 1}/{group.size}"
                console.info(f"{place} process initialized (pid {os.getpid()}, {device}).")
                if not rank_info.spawned:
                    _warn_of_idle_gpus(group)
            with console.muted(not group.is_main):
                yield group


def _warn_of_idle_gpus(group: ProcessGroup) -> None:
    hosts = group.gather(socket.gethostname(), "the other processes' names")
    gpus = torch.cuda.device_count() if group.device.type == "cuda" else 0
    if (idle := gpus - hosts.count(hosts[group.rank])) > 0 and group.local_rank == 0:
        console.warn(
            f"{idle} of {gpus} GPUs stand idle on {hosts[group.rank]}. "
            "Have the launcher start one process for each."
        )
