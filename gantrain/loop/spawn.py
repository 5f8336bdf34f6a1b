"""Spawning one process per device, and supervising them so that none hangs or outlives us."""

import multiprocessing
import multiprocessing.connection
import multiprocessing.resource_tracker
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

import torch.multiprocessing as mp

from gantrain.errors import GantrainError, PeerLost, Stopped, UsageError
from gantrain.loop.request import TrainRequest
from gantrain.loop.run import run_training
from gantrain.runtime import distributed, signals
from gantrain.runtime.cluster import RankInfo
from gantrain.runtime.cores import cores

_GRACE_SECONDS = 5.0  # to wait for the root cause, after another rank reported a lost peer

Outcome = GantrainError | Stopped | None


class RankFailed(GantrainError):
    """An unexpected exception in a spawned rank. The message has its traceback."""

    pickled = b""  # the exception itself, if it can be pickled


def spawn(request: TrainRequest, device_names: list[str]) -> None:
    with _sending():  # Pickled by hand, so that a failure on either side can be explained.
        pickled = pickle.dumps(request)
    count = len(device_names)
    threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, cores() // count))
    readers, writers = zip(*(multiprocessing.Pipe(duplex=False) for _ in range(count)), strict=True)
    processes: list[BaseProcess] = []

    stop = signals.StopRequest()

    def forward(number: int) -> None:
        stop(number)  # A second Ctrl-C raises, and so ends even children that hang.
        if sys.platform != "win32":  # On Windows, each process gets Ctrl-C, and os.kill is fatal.
            for process in processes:
                with suppress(ProcessLookupError):
                    if process.pid and process.exitcode is None:
                        os.kill(process.pid, number)

    if sys.platform != "win32":
        multiprocessing.resource_tracker.ensure_running()  # Starting it would unblock the signals.
    with (
        distributed.hosted_ranks(count) as rank_infos,
        distributed.environment_with(OMP_NUM_THREADS=threads),
        signals.handled_by(forward),
    ):
        try:
            signals.hold(True)
            context = mp.spawn(
                _child, (pickled, rank_infos, device_names, writers), count, join=False
            )
            processes += context.processes
            signals.hold(False)
            outcome = _supervise(processes, list(readers))
        finally:
            signals.hold(False)
            for process in processes:
                process.kill()
            for process in processes:
                process.join()
    if request.is_python and (original := _original_exception(outcome)):
        raise original from outcome
    if outcome:
        raise outcome


@contextmanager
def _sending() -> Iterator[None]:
    try:
        yield
    except (AttributeError, ImportError, TypeError, pickle.PicklingError) as error:
        raise UsageError(
            f"The data, recipe or callbacks cannot be sent to other processes ({error}).\n"
            "Define their classes at the top level of a module or script, not in a notebook, and "
            "open files in on_start. Or train in one process."
        ) from error


def _original_exception(outcome: Outcome) -> BaseException | None:
    if isinstance(outcome, RankFailed):
        with suppress(Exception):  # An exception's class may not rebuild from its arguments.
            return pickle.loads(outcome.pickled)
    return None


def _supervise(processes: list[BaseProcess], readers: list[Connection]) -> Outcome:
    """Wait until all have ended, or one has failed. Returns the root cause."""
    running = set(range(len(processes)))
    secondary: Outcome = None
    deadline: float | None = None
    while running:
        awaited = [item for rank in running for item in (readers[rank], processes[rank].sentinel)]
        timeout = None if deadline is None else max(0.0, deadline - time.monotonic())
        ready = multiprocessing.connection.wait(awaited, timeout)
        if not ready:
            break
        for rank in sorted(running):
            if readers[rank] not in ready and processes[rank].sentinel not in ready:
                continue
            running.remove(rank)
            outcome = (
                readers[rank].recv() if readers[rank].poll() else _death(rank, processes[rank])
            )
            if isinstance(outcome, PeerLost | Stopped):
                # A signal during start-up causes lost connections, so it comes first.
                secondary = (
                    outcome if secondary is None or isinstance(outcome, Stopped) else secondary
                )
                deadline = deadline or time.monotonic() + _GRACE_SECONDS
            elif outcome:
                return outcome
    return secondary


def _death(rank: int, process: BaseProcess) -> GantrainError:
    process.join()
    code = process.exitcode or 0
    how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"ended with status {code}"
    return GantrainError(
        f"Rank {rank} (pid {process.pid}) {how}, so the others were stopped.\n"
        "Run the command again to continue from the last checkpoint."
    )


def _child(
    rank: int,
    pickled: bytes,
    rank_infos: list[RankInfo],
    device_names: list[str],
    writers: list[Connection],
) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    outcome: Outcome = None
    try:
        with _sending():
            request = pickle.loads(pickled)
        run_training(request, rank_infos[rank], device_names[rank])
    except (GantrainError, Stopped) as expected:
        outcome = expected
    except BaseException as error:
        outcome = RankFailed(f"Rank {rank} failed:\n{traceback.format_exc().rstrip()}")
        with suppress(Exception):
            outcome.pickled = pickle.dumps(error)
    for stream in (sys.stdout, sys.stderr):  # A callback may have printed.
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()
    writers[rank].send(outcome)
    os._exit(0)  # With a peer gone, the teardown of a normal exit can hang or abort noisily.


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
