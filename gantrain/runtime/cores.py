"""How many cores this process has, and sharing them with other programs."""

import ctypes
import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_CGROUPS, _OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")
_CPU_TIMES = Path("/proc/stat")
_POLL_SECONDS = 0.5
_SLACK = 0.15  # cores that others may take before spinning costs more than it saves


def cores() -> int:
    """Those that it may run on, or fewer if a container's quota pays for fewer."""
    return min([len(_allowed_cpus()), *map(math.ceil, _quotas())])


def _allowed_cpus() -> set[int]:
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def _quotas() -> Iterator[float]:
    """In cores: those of this process's control group, and of each group above it."""
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        # Version 2 names no controllers, and keeps both numbers in one file.
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        for group in (Path(path), *Path(path).parents):
            folder = _CGROUPS / controllers / group.relative_to("/")
            with suppress(OSError, ValueError):  # No quota is no file, "max" or -1.
                quota, period = (int(n) for x in names for n in (folder / x).read_text().split())
                if quota > 0:
                    yield quota / period


@contextmanager
def sharing_cores(threads: int) -> Iterator[None]:
    """While other programs need our cores, have OpenMP's `threads` sleep between operations.

    They normally spin, which is faster, unless the thread that they wait for has lost its core.
    Fewer threads would also cure that, but sums would be rounded in another order, and the weights
    would depend on the load. Only GNU OpenMP needs this, which torch uses on Linux.
    """
    if threads == 1 or not _CPU_TIMES.exists():
        yield
        return
    has_ended = threading.Event()
    watcher = threading.Thread(target=_watch, args=(threads, has_ended), daemon=True)
    watcher.start()
    try:
        yield
    finally:
        has_ended.set()
        watcher.join()


def _watch(threads: int, has_ended: threading.Event) -> None:
    crowding = _crowding(threads, has_ended)
    for is_crowded in crowding:
        if is_crowded:
            with _without_spinning():
                while next(crowding, False):
                    pass


def _crowding(threads: int, has_ended: threading.Event) -> Iterator[bool]:
    """At intervals until the end: whether others have left fewer cores than we have `threads`."""
    cpus = _allowed_cpus()
    before, began = _seconds_used_by_others(cpus), time.monotonic()
    while not has_ended.wait(_POLL_SECONDS):
        used, now = _seconds_used_by_others(cpus), time.monotonic()
        yield len(cpus) - (used - before) / (now - began) < threads - _SLACK
        before, began = used, now


def _seconds_used_by_others(cpus: set[int]) -> float:
    names, ticks = {f"cpu{number}" for number in cpus}, 0
    for name, *columns in map(str.split, _CPU_TIMES.read_text().splitlines()):
        if name in names:
            user, nice, system, _idle, _iowait, irq, softirq, steal = map(int, columns[:8])
            ticks += user + nice + system + irq + softirq + steal
    return ticks / os.sysconf("SC_CLK_TCK") - time.process_time()


@contextmanager
def _without_spinning() -> Iterator[None]:
    """OMP_WAIT_POLICY is read only once, as torch is imported. But GNU OpenMP also stops spinning
    while it has more threads than there are CPUs, so this keeps that many asleep.
    """
    is_over = threading.Event()

    def keep_a_team() -> None:  # A team lives as long as the thread that started it.
        with suppress(OSError):  # This torch has another OpenMP.
            openmp = ctypes.CDLL("libgomp.so.1", os.RTLD_NOLOAD)
            openmp.GOMP_parallel(ctypes.CDLL(None).getpid, None, len(_allowed_cpus()) + 1, 0)
        is_over.wait()

    threading.Thread(target=keep_a_team, daemon=True).start()
    try:
        yield
    finally:
        is_over.set()
