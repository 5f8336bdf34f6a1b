"""--new, --load-from and --disc-load-from apply once, also when their command is restarted."""

import os
import signal

import pytest

from gantrain.training.trainer import Trainer
from tests.support import checkpoints_of, draw_pictures, needs_posix, steps_saved

RESTARTS = {
    "named": ({"GANTRAIN_JOB_ID": "a"}, {}, True),
    "named otherwise": ({"GANTRAIN_JOB_ID": "a"}, {"GANTRAIN_JOB_ID": "b"}, False),
    "requeued": ({"SLURM_JOB_ID": "7"}, {"SLURM_RESTART_COUNT": "1"}, True),
    "typed again in an allocation": ({"SLURM_JOB_ID": "7"}, {}, False),
    "another job": (
        {"SLURM_JOB_ID": "7"},
        {"SLURM_JOB_ID": "8", "SLURM_RESTART_COUNT": "1"},
        False,
    ),
    "elastic": ({"TORCHELASTIC_RUN_ID": "none"}, {"TORCHELASTIC_RESTART_COUNT": "1"}, True),
    "torchrun again": ({"TORCHELASTIC_RUN_ID": "none"}, {}, False),
    "regrouped": ({"TORCHELASTIC_ERROR_FILE": "/t/id_x1/attempt_0/0/error.json"}, {}, True),
}


@pytest.mark.parametrize(("first", "then", "continues"), RESTARTS.values(), ids=RESTARTS)
def test_a_restarted_job_does_not_apply_new_again(train, monkeypatch, first, then, continues):
    for steps, variables in ((1, first), (2, then)):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        train(steps, "--new")
    assert steps_saved() == ([0, 1, 2] if continues else [0, 2])


def test_a_restarted_job_does_not_go_back_again(train, monkeypatch):
    train(1)
    monkeypatch.setenv("GANTRAIN_JOB_ID", "a")
    for steps in (2, 3, 4):
        train(steps, "--load-from", 0)
    assert steps_saved() == [0, 1, 0, 2, 3, 4]


@pytest.fixture
def interrupted(train, monkeypatch):
    """Train, and get a signal during the first step."""

    def run(name, *words):
        number, step = getattr(signal, name), Trainer.train
        with monkeypatch.context() as patch:
            patch.setattr(
                Trainer, "train", lambda *a, **k: os.kill(os.getpid(), number) or step(*a, **k)
            )
            train(*words, status=128 + number)

    inherited = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # Under nohup, a run ignores it.
    yield run
    signal.signal(signal.SIGHUP, inherited)


@needs_posix
@pytest.mark.parametrize(
    ("name", "once", "steps"),
    [
        ("SIGTERM", ["--new"], [0, 1, 3]),
        ("SIGHUP", ["--load-from", 0], [0, 1, 0, 1, 3]),
        ("SIGTERM", ["--disc-load-from", 0], [0, 1, 1, 2, 3]),
    ],
)
def test_an_interrupted_command_continues_once(train, interrupted, name, once, steps):
    train(1)
    interrupted(name, 3, *once)
    assert f"has already applied {once[0]}" in train(3, *once).out
    assert steps_saved() == steps
    # Once it has ended, the same command applies its flag again, but never swaps twice.
    is_swap = once[0] == "--disc-load-from"
    assert ("already applied" in train(3, *once).out) == is_swap == (steps_saved() == steps)
    assert "already applied" not in train(4, *once).out


@needs_posix
@pytest.mark.parametrize("difference", ["Ctrl-C", "command", "data"])
def test_anything_else_applies_the_flag_again(train, interrupted, own_pictures, difference):
    command = [2, "--new", "--data", own_pictures]
    interrupted("SIGINT" if difference == "Ctrl-C" else "SIGTERM", *command)
    if difference == "command":
        command += ["--seed", 1]
    if difference == "data":
        draw_pictures(own_pictures, [99])
    assert "already applied" not in train(*command).out
    assert steps_saved() == [0, 2] and checkpoints_of("default-old-1").numbers() == [0, 1]
