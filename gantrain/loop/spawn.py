"""One process for each device of this machine, watched over so that none hangs or outlives us."""

import multiprocessing
import multiprocessing.connection
import multiprocessing.resource_tracker
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess

import torch.multiprocessing as mp

from gantrain.config.flags import Overrides
from gantrain.data.workers import cores
from gantrain.errors import GantrainError, PeerLost, Stopped
from gantrain.loop.run import run_training
from gantrain.runtime import distributed, signals
from gantrain.runtime.cluster import RankInfo

_GRACE_SECONDS = 5.0  # for the cause of a failure to be reported, after its effects were

Outcome = GantrainError | Stopped | None


def spawn(overrides: Overrides, device_names: list[str]) -> None:
    count = len(device_names)
    threads = os.environ.get("OMP_NUM_THREADS") or str(max(1, cores() // count))
    readers, writers = zip(*(multiprocessing.Pipe(duplex=False) for _ in range(count)), strict=True)
    processes: list[BaseProcess] = []

    request = signals.StopRequest()

    def forward(number: int) -> None:
        request(number)  # A second Ctrl-C raises, and so ends even children that hang.
        if sys.platform != "win32":  # There the console tells each process, and os.kill is fatal.
            for process in processes:
                with suppress(ProcessLookupError):
                    if process.pid and process.exitcode is None:
                        os.kill(process.pid, number)

    if sys.platform != "win32":
        multiprocessing.resource_tracker.ensure_running()  # Starting it would release held signals.
    with (
        distributed.hosted_ranks(count) as rank_infos,
        distributed.environment_with(OMP_NUM_THREADS=threads),
        signals.handled_by(forward),
    ):
        try:
            signals.hold(True)
            context = mp.spawn(
                _child, (overrides, rank_infos, device_names, writers), count, join=False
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
    if outcome:
        raise outcome


def _supervise(processes: list[BaseProcess], readers: list[Connection]) -> Outcome:
    """Wait until all have ended, or one has failed. Returns the cause, not its echoes."""
    running = set(range(len(processes)))
    echo: Outcome = None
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
                # A stop outranks the lost connections that it causes during start-up.
                echo = outcome if echo is None or isinstance(outcome, Stopped) else echo
                deadline = deadline or time.monotonic() + _GRACE_SECONDS
            elif outcome:
                return outcome
    return echo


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
    overrides: Overrides,
    rank_infos: list[RankInfo],
    device_names: list[str],
    writers: list[Connection],
) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    outcome: Outcome = None
    try:
        run_training(overrides, rank_infos[rank], device_names[rank])
    except (GantrainError, Stopped) as expected:
        outcome = expected
    except Exception:
        outcome = GantrainError(f"Rank {rank} failed:\n{traceback.format_exc().rstrip()}")
    writers[rank].send(outcome)
    os._exit(0)  # With a peer gone, the tearing down at a normal exit can hang or abort noisily.


def _end_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
