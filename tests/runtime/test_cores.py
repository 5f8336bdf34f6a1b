"""Speed beside other programs is measured by benchmarks/threads.py."""

import os
import sys
import threading
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import pytest
import torch

from gantrain.runtime import cores
from gantrain.runtime.configure import configured
from gantrain.runtime.devices import CPU
from tests.support import wait_until

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


@pytest.fixture
def container(monkeypatch, tmp_path):
    """Eight CPUs, in a control group with these files."""

    def pretend(groups, files):
        for name, content in {"own": groups, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content + "\n")
        monkeypatch.setattr(cores, "_CGROUPS", tmp_path)
        monkeypatch.setattr(cores, "_OWN_CGROUPS", tmp_path / "own")
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))

    return pretend


def version_1(quota):
    return {"cpu,cpuacct/cpu.cfs_quota_us": quota, "cpu,cpuacct/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {}, 8),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "5000000 100000"}, 8),
        ("0::/pod/job", {"pod/cpu.max": "10000 100000", "pod/job/cpu.max": "max 100000"}, 1),
        ("5:memory:/docker/a\n2:cpu,cpuacct:/docker/a", version_1("200000"), 2),
        ("2:cpu,cpuacct:/", version_1("-1"), 8),
    ],
)
def test_a_containers_quota_limits_the_cores(container, groups, files, expected):
    container(groups, files)
    assert cores.cores() == expected


def test_a_run_keeps_to_the_quota_unless_threads_are_set(container, monkeypatch):
    container("0::/", {"cpu.max": "100000 100000"})
    torch.set_num_threads(2)
    try:
        with configured(CPU, deterministic=True):
            assert torch.get_num_threads() == 2
        monkeypatch.delenv("OMP_NUM_THREADS")
        with configured(CPU, deterministic=True):
            assert torch.get_num_threads() == 1
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)


def test_threads_spin_only_while_others_leave_them_a_core_each(monkeypatch, tmp_path):
    loads, events, clock = iter([0, 2, 3, 4, 0, 2.5]), [], SimpleNamespace(now=0, others=0)

    def pass_a_second(_):
        if (load := next(loads, None)) is None:
            return True
        clock.now, clock.others = clock.now + 1, clock.others + load
        ticks = round(os.sysconf("SC_CLK_TCK") * (clock.others + clock.now))  # We use one core.
        lines = [f"cpu0 {ticks} 0 0 99 9 0 0 0 0 0", f"cpu7 {9 * ticks} 0 0 0 0 0 0 0 0 0"]
        (tmp_path / "stat").write_text("\n".join(lines))
        events.append(load)
        return False

    @contextmanager
    def record():
        events.append("sleep")
        yield
        events.append("spin")

    (tmp_path / "stat").write_text("")
    monkeypatch.setattr(cores, "_CPU_TIMES", tmp_path / "stat")
    monkeypatch.setattr(cores, "_allowed_cpus", lambda: {0, 1, 2, 3})
    monkeypatch.setattr(cores, "_without_spinning", record)
    now = SimpleNamespace(monotonic=lambda: clock.now, process_time=lambda: clock.now)
    monkeypatch.setattr(cores, "time", now)
    cores._watch(2, SimpleNamespace(wait=pass_a_second))
    assert events == [0, 2, 3, "sleep", 4, 0, "spin", 2.5, "sleep", "spin"]


def test_a_sleeping_team_outnumbers_the_cpus_and_leaves_torch_and_no_thread_changed():
    def thread_ids():
        return {thread.id for thread in psutil.Process().threads()}

    before = thread_ids()
    with cores._without_spinning():
        cpus = len(os.sched_getaffinity(0))
        wait_until(lambda: len(thread_ids() - before) > cpus, "the team to start")
        assert torch.get_num_threads() == 1
    wait_until(lambda: thread_ids() <= before, "the team to end")


def test_sleeping_threads_compute_the_same_bits():
    conv, images = torch.nn.Conv2d(8, 8, 3), torch.randn(16, 8, 32, 32)

    def gradient():
        return torch.autograd.grad(conv(images).square().mean(), conv.weight)[0]

    torch.set_num_threads(2)
    try:
        spinning, before = gradient(), psutil.Process().num_threads()
        with cores._without_spinning():
            wait_until(lambda: psutil.Process().num_threads() > before + 1, "the team to start")
            assert torch.equal(gradient(), spinning)
    finally:
        torch.set_num_threads(1)


def test_a_run_on_several_threads_is_watched_until_it_ends(monkeypatch):
    seen = []
    monkeypatch.setattr(cores, "_watch", lambda count, end: seen.append((count, end.wait())))
    before = threading.active_count()
    with cores.sharing_cores(1), cores.sharing_cores(3):
        assert not seen
    assert seen == [(3, True)] and threading.active_count() <= before
