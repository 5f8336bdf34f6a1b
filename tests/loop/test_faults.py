"""Failures among real processes."""

import os
import signal
import time
from pathlib import Path

import pytest

from tests.support import (
    differing,
    free_port,
    is_alive,
    needs_posix,
    saved,
    steps_saved,
    wait_until,
)

pytestmark = needs_posix


@pytest.fixture
def start(processes, tiny):
    def spawn_two(fault, *words):
        flags = [*tiny, "--world-size", 2, "--num-train-steps", 4, *words]
        return processes.gantrain(*flags, fault=fault)

    return spawn_two


def assert_all_gone(family):
    assert len(family) >= 3
    wait_until(lambda: not any(map(is_alive, family)), "every process to end", seconds=30)


def test_a_childs_error_is_printed_once(start):
    run = start("raise:1:1")
    run.rank_pid(1)
    family = run.family()
    text = run.finish(1)
    assert text.count("ZeroDivisionError: a planted bug") == text.count("error: ") == 1
    assert "Rank 1 failed" in text
    assert_all_gone(family)


@pytest.mark.parametrize("victim", ["child", "parent"])
def test_after_kill_9_every_process_goes(start, train, victim):
    run = start("wait:0:1", "--num-workers", 1, "--cache-gb", 0)
    run.wait_for("waiting")
    family = run.family()
    os.kill(run.rank_pid(1) if victim == "child" else run.popen.pid, signal.SIGKILL)
    assert_all_gone(family)
    if victim == "child":
        assert "was killed by SIGKILL" in run.finish(1)
    train(1)


def test_a_frozen_rank_times_out_naming_what_was_awaited(start):
    run = start("wait:0:1", "--dist-timeout", 12)
    run.wait_for("waiting")
    family = run.family()
    os.kill(run.rank_pid(1), signal.SIGSTOP)
    Path("go on").touch()
    text = run.finish(1)
    assert "Rank 0 waited 12 s for the other processes' gradients" in text
    assert "--dist-timeout" in text and "Traceback" not in text
    assert_all_gone(family)


def test_a_second_ctrl_c_ends_processes_that_hang(start):
    run = start("wait:0:1")
    run.wait_for("waiting")
    family = run.family()
    os.kill(run.rank_pid(0), signal.SIGSTOP)
    for _ in range(2):
        run.popen.send_signal(signal.SIGINT)
        time.sleep(1.5)
    run.finish(128 + signal.SIGINT)
    assert_all_gone(family)


@pytest.mark.parametrize("rank", [0, 1])
def test_a_rank_that_never_joins_times_out(processes, tiny, rank):
    url = f"tcp://127.0.0.1:{free_port()}"
    flags = ["--rank", rank, "--world-size", 2, "--dist-url", url, "--dist-timeout", 1]
    text = processes.gantrain(*tiny, *flags).finish(1)
    assert f"waited 1 s for all 2 processes to join at {url}" in text and "Traceback" not in text


@pytest.mark.parametrize(
    ("number", "target"),
    [(signal.SIGINT, "all"), (signal.SIGTERM, "parent"), (signal.SIGUSR1, "rank 1")],
)
def test_a_signal_stops_all_at_one_step_with_one_checkpoint(start, number, target):
    run = start("wait:0:1")
    run.wait_for("waiting")
    family = run.family()
    os.kill(
        {"all": -run.popen.pid, "parent": run.popen.pid, "rank 1": run.rank_pid(1)}[target], number
    )
    time.sleep(0.5)  # for the parent to pass it on
    Path("go on").touch()
    text = run.finish(128 + number)
    assert steps_saved() == [0, 2] and text.count("To continue: ") == 1 and "Traceback" not in text
    assert_all_gone(family)


def test_a_nan_on_one_rank_makes_all_retry_and_roll_back(start):
    text = start("nan until rollback:1:3", "--save-every", 2).finish()
    assert text.count("at step 4; undone") == 3 and text.count("Rolled back") == 1
    assert steps_saved() == [0, 2, 4] and saved().header.rollbacks == 1


def test_out_of_memory_on_one_rank_makes_all_split(start):
    assert start("out of memory:1:0", "--batch-size", 8).finish().count("2 images at a time") == 1
    start("none:0:0", "--gradient-accumulate-every", 2, "--name", "by hand").finish()
    assert saved().header.micro_batch_limit == 2
    assert differing(saved(), saved("by hand")) == []


def test_drift_between_ranks_stops_the_run_unsaved(start):
    assert "rank 1 have drifted" in start("drift:1:2", "--save-every", 2).finish(1)
    assert steps_saved() == [0, 2]
