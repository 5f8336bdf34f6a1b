"""The training loop, which every process of a run executes."""

import os
import signal
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from retry.api import retry_call

from gantrain.config.flags import Overrides, select
from gantrain.config.invocation import Invocation
from gantrain.data.loader import Batch
from gantrain.data.order import share_of_step
from gantrain.errors import GantrainError, NanException, OutOfMemory, PeerLost, Stopped
from gantrain.loop import restart
from gantrain.loop.active_run import Run
from gantrain.loop.caller import COMMAND_LINE, Caller
from gantrain.loop.recovery import Recovery
from gantrain.loop.setup import set_up
from gantrain.reporting.progress import describe_progress, training_bar
from gantrain.runtime import console, devices, distributed, signals
from gantrain.runtime.cluster import RankInfo
from gantrain.runtime.distributed import ProcessGroup
from gantrain.training.trainer import Trainer

TRIES = 3


def run_training(
    overrides: Overrides, rank_info: RankInfo, device_name: str, caller: Caller = COMMAND_LINE
) -> None:
    """One process of a run, from joining the others to the last save."""
    with (
        _joined(select(Invocation, overrides), rank_info, torch.device(device_name)) as group,
        set_up(overrides, group, caller) as run,
        _started(run, caller.how_to_resume(overrides)),
        training_bar(run.settings, run.step) as bar,
    ):
        recovery = Recovery(run)
        while True:
            started = time.monotonic()
            batch = _next_batch(run)
            must_stop, must_save = _sync_stop_and_save(run)
            if (must_stop or must_save) and run.step != run.checkpointer.saved_step:
                _save(run)
                continue  # A callback or a signal may have asked to stop meanwhile.
            if must_stop:
                break

            try:
                metrics = retry_call(
                    _train_step, [run.trainer, batch], exceptions=NanException, tries=TRIES
                )
            except NanException as failure:
                recovery.roll_back(failure)
                continue
            except OutOfMemory as failure:
                recovery.split_batch(failure)
                continue
            run.add_step_time(time.monotonic() - started)

            if group.is_main:
                progress = describe_progress(metrics, run.images_per_second, run.seconds_left)
                bar.set_postfix_str(progress, refresh=False)
                bar.update(run.step - bar.n)
                run.notify("on_step", metrics)


def _train_step(trainer: Trainer, batch: Batch) -> dict[str, float]:
    try:
        return trainer.train(batch)
    except NanException as failure:
        console.warn(f"{failure}; undone (try {trainer.progress.retries} of {TRIES}).")
        raise


def _next_batch(run: Run) -> Batch | None:
    """This rank's share of the next step. None if there will be no such step."""
    if run.is_ending:
        return None
    group, per_step = run.trainer.group, run.settings.images_per_step
    try:
        return run.loader.batch(share_of_step(run.images_seen, per_step, group.rank, group.size))
    except Exception as error:  # It may come from a user's data set.
        run.error = error
        return None


def _sync_stop_and_save(run: Run) -> tuple[bool, bool]:
    """Whether to stop, and whether to save. Signals and callbacks reach only some ranks."""
    signal_number, must_stop, must_save = run.trainer.group.all_reduce_max(
        [run.signal_number, int(run.is_ending), int(run.save_requested)],
        "the other processes to end the step",
    )
    run.save_requested = False
    if signal_number and not run.signal_number:
        run.signal_handler(signal_number)
    if must_stop:
        run.stop()
    return bool(must_stop), bool(must_save)


def _save(run: Run) -> None:
    group = run.trainer.group
    run.checkpointer.require_equal_ranks()
    with group.synchronized("rank 0 to save and score"):
        if group.is_main:
            run.checkpointer.write()
            run.notify("on_checkpoint", run.checkpoint)
    run.checkpointer.saved_step = run.step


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
    run.notify("on_end")
    # After a scheduler's signal, or an error that says to try again, the same command continues.
    was_interrupted = run.signal_number or isinstance(run.error, GantrainError)
    if run.signal_number == signal.SIGINT or not was_interrupted:
        restart.clear_unfinished(run.folder)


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
        console.info("The run is finished. To train it further, raise --num-train-steps.")
    elif not run.error:
        console.info(run.stop_reason or f"To continue: {how_to_resume}")
    console.info(f"Step {run.step:,} is saved as {run.checkpoint}.")


@contextmanager
def _joined(
    machine: Invocation, rank_info: RankInfo, device: torch.device
) -> Iterator[ProcessGroup]:
    """Join the other processes. From here on, only rank 0 prints."""
    devices.configure_torch(device, deterministic=machine.deterministic)
    with signals.handled_by(signals.stop_now), devices.out_of_memory_explained(device):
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
