"""The results of several processes, and the ways to start them. All run over gloo."""

import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.distributed

from gantrain.runtime.cluster import RankInfo
from gantrain.runtime.distributed import ProcessGroup
from tests.cli.test_switching import EVERY_LOSS
from tests.support import (
    FAULTY,
    differing,
    draw_classes,
    draw_maps,
    draw_pictures,
    free_port,
    log_rows,
    needs_posix,
    saved,
    steps_saved,
)

pytestmark = needs_posix
TORCHRUN = ("-m", "torch.distributed.run", "--local-addr", "127.0.0.1")


def assert_close(one, other, tolerance=1e-4):
    for part in ("generator", "generator_ema", "discriminator"):
        for name, array in one.part(part).items():
            np.testing.assert_allclose(array, other.part(part)[name], atol=tolerance, err_msg=name)


@pytest.mark.parametrize(
    ("recipe", "launcher"), [("fast", "spawn"), ("stylegan2", "torchrun")], indirect=["recipe"]
)
def test_two_processes_match_accumulation(processes, gantrain, recipe, launcher):
    flags = [*recipe, "--num-train-steps", 6, "--log-every", 3, "--batch-size", 8]
    if launcher == "spawn":
        process = processes.gantrain(*flags, "--world-size", 2)
    else:
        launch = *TORCHRUN, "--standalone", "--nproc-per-node", 2
        process = processes.python(*launch, "-m", "gantrain", *flags)
    gantrain(*flags, "--batch-size", 4, "--gradient-accumulate-every", 2, "--name", "alone")
    text = process.finish()
    assert process.rank_pid(0) != process.rank_pid(1)
    assert text.count("Found 10 pictures") == text.count("step 6/6") == 1
    assert_close(saved(), saved("alone"))
    for row, expected in zip(log_rows(), log_rows("alone"), strict=True):
        assert row["discriminator_loss"] == pytest.approx(expected["discriminator_loss"], abs=1e-4)


@pytest.mark.parametrize(("recipe", "world"), [("fast", 3), ("stylegan2", 2)], indirect=["recipe"])
def test_more_processes_give_the_same_gradients_and_resume_on_any_count(
    processes, gantrain, recipe, world
):
    # With all that could come to depend on the rank: classes, guides, and losses over a batch.
    classes = draw_classes(Path("classes"))
    recipe += ["--data", classes, "--conditional", "--guides", draw_maps(classes), *EVERY_LOSS]
    # fast's discriminator holds still, or the 8-bit backbone would magnify its update's rounding.
    recipe += ["--cl-reg"] if "stylegan2" in recipe else ["--ttur-mult", 1e-20]
    accumulating = [*recipe, "--batch-size", 2, "--gradient-accumulate-every", 2 * world]
    gantrain(*accumulating, "--num-train-steps", 1)
    shutil.copytree("checkpoints/default", "checkpoints/alone")
    gantrain(*accumulating, "--num-train-steps", 2, "--name", "alone")
    shared = ["--batch-size", 2 * world, "--gradient-accumulate-every", 2, "--world-size", world]
    processes.gantrain(*recipe, *shared, "--num-train-steps", 2).finish()

    # With a first beta of 0, Adam's first moment is the last gradient.
    ours, theirs = saved().arrays, saved("alone").arrays
    for network in ("generator", "discriminator"):
        names = [name for name in ours if re.fullmatch(rf"{network}_optimizer.*\.exp_avg", name)]
        one, other = (
            np.concatenate([side[name].ravel() for name in names]) for side in (ours, theirs)
        )
        assert np.linalg.norm(one - other) < (1e-6 if world == 3 else 1e-4) * np.linalg.norm(other)
    assert "at step 2" in gantrain(*recipe, "--num-train-steps", 3).out


def test_two_spawning_runs_at_once_do_not_collide(processes, tiny):
    flags = [*tiny, "--world-size", 2, "--num-train-steps", 2]
    runs = [processes.gantrain(*flags, "--name", name, fault="wait:0:1") for name in "ab"]
    for run in runs:
        run.wait_for("waiting")
    Path("go on").touch()
    for run in runs:
        run.finish()
    assert differing(saved("a"), saved("b")) == []


def test_two_machines_survive_the_death_of_one(processes, train, tiny):
    def start_both(**faults):
        meeting = ["--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", free_port()]
        flags = [*tiny, "--batch-size", 8, "--num-train-steps", 7, "--save-every", 2, "--new"]
        return [
            processes.python(
                *(*TORCHRUN, *meeting, "--node-rank", node, FAULTY, *flags),
                folder=f"machine_{node}",
                GANTRAIN_JOB_ID="job",
                XDG_CACHE_HOME=Path(f"cache_{node}").absolute(),
                **faults,
            )
            for node in (0, 1)
        ]

    first, second = start_both(FAULT="wait:1:5")
    second.wait_for("waiting")
    second.kill_family()
    assert "lost the other processes" in first.finish(1)
    assert steps_saved(root="machine_0/checkpoints") == [0, 2, 4]
    for machine in start_both(FAULT="none:0:0"):
        machine.finish()

    train(7, "--gradient-accumulate-every", 2)
    assert differing(saved(root="machine_0/checkpoints"), saved()) == []
    assert steps_saved(root="machine_0/checkpoints") == [0, 2, 4, 6, 7]
    assert not list(Path("machine_1").iterdir())


def test_an_elastic_restart_continues_a_command_that_has_new(processes, train, tiny):
    flags = [*tiny, "--batch-size", 8, "--num-train-steps", 5, "--save-every", 2, "--new"]
    elastic = ["--standalone", "--nproc-per-node", 2, "--max-restarts", 1]
    text = processes.python(*TORCHRUN, *elastic, FAULTY, *flags, FAULT="die once:1:3").finish()
    assert "already applied --new" in text and steps_saved() == [0, 2, 4, 5]
    train(5, "--gradient-accumulate-every", 2, "--name", "alone")
    assert differing(saved(), saved("alone")) == []


@pytest.fixture
def pair(processes, gantrain, monkeypatch, tiny):
    """Rank 1 as a real process, and rank 0 in this one."""

    def run(launch_as, *, status=0, second=()):
        flags = [*tiny, "--num-train-steps", 1]
        words, environment = launch_as(1)
        other = processes.gantrain(*flags, *words, *second, **environment)
        words, environment = launch_as(0)
        for name, value in environment.items():
            monkeypatch.setenv(name, str(value))
        try:
            return gantrain(*flags, *words, status=status).text, other.finish(status)
        finally:
            if torch.distributed.is_initialized():
                torch.distributed.destroy_process_group()

    return run


def by_hand(url):
    return lambda rank: (["--rank", rank, "--world-size", 2, "--dist-url", url], {})


@pytest.mark.parametrize("launcher", ["srun", "jsrun", "PyTorchJob", "file"])
def test_processes_join_under_each_launcher(pair, launcher):
    port = free_port()

    def launch_as(rank):
        if launcher == "file":
            return by_hand(Path("meeting").absolute().as_uri())(rank)
        environment = {
            "srun": {"SLURM_PROCID": rank, "SLURM_STEP_NUM_TASKS": 2, "SLURM_LOCALID": rank},
            "jsrun": {"JSM_NAMESPACE_RANK": rank, "JSM_NAMESPACE_SIZE": 2},
            "PyTorchJob": {"RANK": rank, "WORLD_SIZE": 2},
        }[launcher]
        return ["--multi-gpus"], environment | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port}

    first, second = pair(launch_as)
    assert "1/2 process initialized" in first and "in 2 processes" in first
    assert re.fullmatch(r"2/2 process initialized \(pid \d+, cpu\)\.\n", second)


@pytest.mark.parametrize("difference", ["--seed", "their data", "their gantrain", "missing data"])
def test_ranks_that_differ_are_refused_by_name(pair, monkeypatch, difference):
    second, message = {
        "--seed": (["--seed", 7], "differ in --seed: rank 0 has none, and rank 1 has 7"),
        "their data": (["--data", draw_pictures(Path("other"), range(9))], "differ in their data"),
        "their gantrain": ([], "differ in their gantrain: rank 0 has 99"),
        "missing data": (["--data", "gone"], "On rank 1: --data"),
    }[difference]
    if difference == "their gantrain":
        monkeypatch.setattr("gantrain.loop.ranks.__version__", "99")
    texts = pair(by_hand(f"tcp://127.0.0.1:{free_port()}"), status=2, second=second)
    assert all(message in text for text in texts) and steps_saved() == []


def test_every_collective_uses_the_ranks_device(monkeypatch):
    seen = []

    def record(*arguments, **options):
        leaves = torch.utils._pytree.tree_leaves(arguments)
        seen.extend(leaf.device for leaf in leaves if torch.is_tensor(leaf))
        return SimpleNamespace(wait=lambda: True)

    for collective in ("all_reduce", "broadcast", "all_gather"):
        monkeypatch.setattr(torch.distributed, collective, record)
    # The meta device holds no values to read back.
    monkeypatch.setattr(torch.Tensor, "tolist", lambda self: [1] * len(self))
    monkeypatch.setattr(
        torch.Tensor, "cpu", lambda self: torch.tensor([ord("7")], dtype=torch.uint8)
    )
    group = ProcessGroup(RankInfo(1, 2), torch.device("meta"))
    group.all_reduce_max([1, 2], "")
    assert group.broadcast(b"", "") == b"7" and group.gather(7, "") == [7, 7]
    assert len(seen) == 7 and set(seen) == {group.device}


@pytest.mark.gpu
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_two_gpus_match_accumulation(processes, recipe):
    flags = [*recipe, "--num-train-steps", 6, "--deterministic"]
    processes.gantrain(*flags, "--device", "cuda:0,1", "--batch-size", 8).finish()
    alone = ["--device", "cuda:0", "--gradient-accumulate-every", 2, "--name", "alone"]
    processes.gantrain(*flags, *alone).finish()
    assert_close(saved(), saved("alone"))
