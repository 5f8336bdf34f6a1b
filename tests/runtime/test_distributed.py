"""Joining and collectives that fail. Real training on several ranks is in tests/loop."""

import signal
import socket
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist

from gantrain.config.machine import MachineSettings
from gantrain.errors import PeerLost, UsageError
from gantrain.runtime.cluster import RankInfo, find_rank
from gantrain.runtime.distributed import ProcessGroup
from tests.support import PATIENCE_SECONDS, needs_posix

JOIN = """
import os, signal, sys
from gantrain.errors import PeerLost
from gantrain.runtime import cluster, devices, distributed

signal.signal(signal.SIGINT, signal.default_int_handler)

def join(seconds):
    with distributed.joined(cluster.RankInfo(1, 2, url=sys.argv[1]), devices.CPU, None, seconds):
        pass

try:
    join(0.5)
except PeerLost as error:
    print(error, flush=True)
try:
    join(3600)
except KeyboardInterrupt:
    os._exit(130)
"""


@needs_posix
def test_joining_a_stopped_rank_0_times_out_and_obeys_ctrl_c(processes):
    # Like a stopped process, this server has connections accepted for it, and never answers.
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(PATIENCE_SECONDS)
        process = processes.python("-c", JOIN, f"tcp://127.0.0.1:{server.getsockname()[1]}")
        process.wait_for("waited 0.5 s for all 2 processes to join")
        with server.accept()[0], server.accept()[0]:
            process.popen.send_signal(signal.SIGINT)
            process.finish(130)


@pytest.mark.parametrize("place", ["missing/file", "."])
def test_a_file_rendezvous_needs_a_new_file_in_an_existing_folder(place):
    settings = MachineSettings(rank=0, world_size=2, dist_url=Path(place).absolute().as_uri())
    with pytest.raises(UsageError, match="a new file in a writable folder"):
        find_rank(settings, {})


@pytest.mark.parametrize("port", ["99999", "http", "-1"])
@pytest.mark.parametrize(
    "launcher", [{"RANK": "0", "WORLD_SIZE": "2"}, {"SLURM_STEP_NUM_TASKS": "2"}]
)
def test_an_invalid_port_is_refused(launcher, port):
    with pytest.raises(UsageError, match="MASTER_PORT must be a number from 1 to 65535"):
        find_rank(MachineSettings(), launcher | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port})


NCCL_ERROR = """NCCL error in: NCCLUtils.cpp:94, unhandled system error, NCCL version 2.27
ncclSystemError: System call or external library call failed or device error.
Last error:
Error while creating shared memory segment /dev/shm/nccl-x
Exception raised from create at NCCLUtils.cpp:94 (most recent call first):
frame #0: c10::Error::Error"""


@pytest.mark.parametrize(
    ("method", "argument"),
    [
        ("all_reduce_sum", torch.ones(1)),
        ("all_reduce_max", [1]),
        ("broadcast", b"x"),
        ("gather", 1),
    ],
)
def test_collectives_are_waited_for_and_a_failure_keeps_its_cause(monkeypatch, method, argument):
    """Under TORCH_NCCL_BLOCKING_WAIT, a collective that nobody waits for has no timeout."""
    work = mock.Mock(**{"wait.side_effect": dist.DistBackendError(NCCL_ERROR)})
    for name in ("all_reduce", "broadcast", "all_gather"):
        monkeypatch.setattr(dist, name, lambda *_, async_op=False: work if async_op else None)
    group = ProcessGroup(RankInfo(0, 2), torch.device("cpu"))
    if method in ("broadcast", "gather"):  # They first agree on a length.
        monkeypatch.setattr(ProcessGroup, "all_reduce_max", lambda self, values, what: values)
    with pytest.raises(PeerLost, match=r"/dev/shm/nccl-x\)$"):
        getattr(group, method)(argument, "x")


def test_on_cuda_only_a_long_wait_is_left_to_nccl(monkeypatch):
    work = mock.Mock(**{"is_completed.side_effect": [False, False, True]})
    monkeypatch.setattr(dist, "all_reduce", lambda *_, async_op: work)
    group = ProcessGroup(RankInfo(0, 2), torch.device("cuda"), timeout_seconds=0.01)
    group.all_reduce_sum(torch.ones(1), "x")
    assert [call[0] for call in work.mock_calls] == ["is_completed"] * 3 + ["wait"]

    monkeypatch.setattr("gantrain.runtime.distributed._SPIN_SECONDS", 0.01)
    work.is_completed.side_effect, work.wait.side_effect = bool, dist.DistBackendError("timeout")
    with pytest.raises(PeerLost, match=r"waited 0\.01 s for x"):
        group.all_reduce_sum(torch.ones(1), "x")
