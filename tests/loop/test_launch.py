import functools
import os

import pytest
import torch

from gantrain.config.settings import Settings
from gantrain.errors import UsageError
from gantrain.loop.launch import device_for, devices_to_train_on
from gantrain.loop.run import _warn_of_idle_gpus
from gantrain.runtime import devices
from gantrain.runtime.cluster import RankInfo, find_rank, first_host
from gantrain.runtime.distributed import ProcessGroup
from tests.support import steps_saved

MASTER = {"MASTER_ADDR": "head", "MASTER_PORT": "1234"}
SRUN = {
    "SLURM_JOB_ID": "77",
    "SLURM_STEP_ID": "0",
    "SLURM_NTASKS": "8",
    "SLURM_STEP_NUM_TASKS": "8",
    "SLURM_PROCID": "5",
    "SLURM_LOCALID": "1",
    "SLURM_STEP_NODELIST": "gpu[07-08]",
}
JSRUN = {
    "JSM_NAMESPACE_RANK": "7",
    "JSM_NAMESPACE_SIZE": "12",
    "JSM_NAMESPACE_LOCAL_RANK": "1",
    "LSB_MCPU_HOSTS": "batch1 1 a01n01 42 a01n02 42",
    "MASTER_PORT": "1234",
}
TORCHRUN = {"RANK": "3", "WORLD_SIZE": "4", "LOCAL_RANK": "1", **MASTER}
PYTORCH_JOB = {"RANK": "2", "WORLD_SIZE": "3", "PET_NPROC_PER_NODE": "1", **MASTER}


@pytest.mark.parametrize(
    ("environment", "rank_info"),
    [
        ({}, None),
        (TORCHRUN, RankInfo(3, 4, 1)),
        (SRUN | TORCHRUN, RankInfo(3, 4, 1)),
        (PYTORCH_JOB, RankInfo(2, 3, 0)),
        (SRUN | MASTER, RankInfo(5, 8, 1, "tcp://head:1234")),
        ({"SLURM_NTASKS": "8", "SLURM_PROCID": "0"}, None),
        (JSRUN, RankInfo(7, 12, 1, "tcp://a01n01:1234")),
    ],
    ids=["none", "torchrun", "srun torchrun", "PyTorchJob", "srun", "sbatch alone", "jsrun"],
)
def test_each_launchers_environment(environment, rank_info):
    assert find_rank(Settings(), environment) == rank_info


@pytest.mark.parametrize(
    ("terminal", "task", "is_launched"),
    [(os.devnull, 1, False), ("missing", 1, True), (os.devnull, None, True)],
    ids=["typed into srun's shell", "by an srun typed there", "by srun --pty itself"],
)
def test_an_interactive_shell_is_not_a_launcher(monkeypatch, terminal, task, is_launched):
    monkeypatch.setattr("gantrain.runtime.cluster._TERMINAL", terminal)
    shell = SRUN | {"SLURM_PTY_PORT": "4000", "SLURM_TASK_PID": str(task or os.getpid())}
    assert bool(find_rank(Settings(), shell)) == is_launched
    if not is_launched:
        assert find_rank(Settings(world_size=1), shell) is None


def test_sruns_ranks_agree_on_an_address_that_other_jobs_do_not_use():
    others = ({}, {"SLURM_PROCID": "0"}, {"SLURM_JOB_ID": "78"})
    ours, rank_0, other_job = (find_rank(Settings(), SRUN | other).url for other in others)
    assert ours == rank_0 != other_job and ours.startswith("tcp://gpu07:")


@pytest.mark.parametrize(
    ("nodes", "first"),
    [("a", "a"), ("a,b[1-2]", "a"), ("n[007,9-12],m", "n007"), ("r[1-2]n[03-04]-ib", "r1n03-ib")],
)
def test_slurm_node_lists(nodes, first):
    assert first_host(nodes) == first


@pytest.mark.parametrize(
    ("overrides", "environment", "message"),
    [
        ({"rank": 0}, {}, "needs `world_size`"),
        ({"rank": 2, "world_size": 2}, MASTER, "no rank 2 among 2"),
        ({"rank": 0, "world_size": 2}, {}, "Set MASTER_ADDR and MASTER_PORT"),
        ({"dist_url": "env://"}, {}, "needs `rank`"),
        ({"world_size": 2}, TORCHRUN, "the launcher started 4"),
        ({}, PYTORCH_JOB | {"PET_NPROC_PER_NODE": "4"}, "torchrun -m gantrain"),
        ({}, TORCHRUN | {"RANK": "x"}, "RANK must be a whole number"),
    ],
)
def test_a_wrong_rank_names_the_cure(overrides, environment, message):
    with pytest.raises(UsageError, match=message):
        find_rank(Settings(**overrides), environment)


@pytest.fixture
def with_gpus(monkeypatch):
    def pretend(count):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: count > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: count)
        monkeypatch.setattr(torch.cuda, "get_arch_list", list)
        monkeypatch.setattr(torch.backends.mps, "is_available", functools.cache(lambda: False))
        monkeypatch.setattr("shutil.which", lambda program: None)

    return pretend


@pytest.mark.parametrize(
    ("gpus", "overrides", "chosen", "warning"),
    [
        (1, {}, "cuda:0", ""),
        (3, {}, "cuda:0", "2 of 3 GPUs stand idle"),
        (3, {"multi_gpus": True}, "cuda:0 cuda:1 cuda:2", ""),
        (3, {"device": "cuda:1"}, "cuda:1", ""),
        (3, {"device": "cuda:0,2"}, "cuda:0 cuda:2", ""),
        (3, {"world_size": 2}, "cuda:0 cuda:1", "1 of 3 GPUs stand idle"),
        (2, {"world_size": 4}, "cuda:0 cuda:1", "lowered to 2"),
        (2, {"world_size": 3, "device": "cpu"}, "cpu cpu cpu", ""),
        (0, {"multi_gpus": True}, "cpu", "no CUDA GPU"),
        (0, {}, "cpu", ""),
    ],
)
def test_which_devices_train(with_gpus, capsys, gpus, overrides, chosen, warning):
    with_gpus(gpus)
    settings = Settings(**overrides)
    found = devices_to_train_on(settings, devices.usable_devices(settings.device))
    stderr = capsys.readouterr().err
    assert " ".join(map(str, found)) == chosen
    assert warning in stderr and bool(stderr) == bool(warning)


def test_a_launched_process_takes_the_gpu_of_its_local_rank(with_gpus):
    with_gpus(2)
    both = devices.usable_devices("auto")
    assert str(device_for(RankInfo(5, 8, 1), both)) == "cuda:1"
    assert str(device_for(RankInfo(5, 8, 1), both[:1])) == "cuda:0"
    with pytest.raises(UsageError, match="has no GPU"):
        device_for(RankInfo(5, 8, 2), both)
    with pytest.raises(UsageError, match="numbered 0 to 1"):
        devices.usable_devices("cuda:2")


def test_idle_gpus_under_a_launcher_are_pointed_out(with_gpus, capsys):
    with_gpus(4)
    _warn_of_idle_gpus(ProcessGroup(RankInfo(), torch.device("cuda:0")))
    assert "3 of 4 GPUs stand idle" in capsys.readouterr().err


def test_a_cpu_build_on_a_gpu_machine_is_pointed_out(with_gpus, monkeypatch, capsys):
    with_gpus(0)
    monkeypatch.setattr("shutil.which", lambda program: f"/usr/bin/{program}")
    monkeypatch.setattr(torch.version, "cuda", None)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    devices.usable_devices("auto")
    assert "torch is a CPU build" in capsys.readouterr().err


def test_multi_gpus_without_one_trains_on_the_cpu(with_gpus, train):
    with_gpus(0)
    assert "trains on the CPU" in train(1, "--multi-gpus", "--device", "auto").err
    assert steps_saved() == [0, 1]


@pytest.mark.parametrize(("batch", "world", "nearest"), [(8, 3, 9), (7, 3, 6), (4, 4, 8)])
def test_a_batch_that_cannot_be_shared_names_the_nearest(train, batch, world, nearest):
    refusal = train(1, "--batch-size", batch, "--world-size", world, status=2).err
    assert f"Try --batch-size {nearest}." in refusal


def test_nccl_needs_cuda(train):
    rank_info = ["--rank", 0, "--world-size", 2, "--dist-url", "tcp://127.0.0.1:1"]
    assert "--dist-backend gloo" in train(1, *rank_info, "--dist-backend", "nccl", status=2).err
