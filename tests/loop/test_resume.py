import os
import random
import re
import shlex
import shutil
import signal
import time
from pathlib import Path

import pytest

from gantrain.loop.active_run import Run
from gantrain.runs.history import History
from tests.support import (
    checkpoints_of,
    differing,
    draw_pictures,
    files_under,
    log_rows,
    needs_posix,
    saved,
    steps_saved,
)


def test_a_split_run_equals_an_unbroken_one(gantrain, recipe):
    # 18 steps of 4 images cross seven epochs, and every lazy penalty comes round again.
    flags = [*recipe, "--mirror", "--dataset-aug-prob", 0.5]
    gantrain(*flags, "--num-train-steps", 18, "--name", "unbroken")
    gantrain(*flags, "--num-train-steps", 0)
    gantrain(*flags, "--num-train-steps", 3, "--evaluate-every", 2)
    machine = ["--device", "cpu", "--precision", "fp32"]
    gantrain("--num-train-steps", 18, "--evaluate-every", 11, *machine)
    assert differing(saved(), saved("unbroken")) == []
    assert steps_saved() == [0, 3, 18]
    last, first = saved().arrays, saved(number=0).arrays
    moved = differing({name: last[name] for name in first}, first)
    for part in ("generator", "generator_ema", "discriminator", "discriminator_optimizer"):
        assert any(name.startswith(f"{part}.") for name in moved)


def test_adaptive_augmentation_resumes_in_the_middle_of_its_interval(train):
    train(6, "--aug-prob", "auto", "--name", "unbroken")
    train(5, "--aug-prob", "auto")
    assert saved().arrays["augmentation.steps_summed"] == 1
    train(6)
    assert differing(saved(), saved("unbroken")) == []


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["fp32", "auto", "fp16"])
def test_cuda_resumes_exactly_when_deterministic(processes, recipe, precision):
    flags = [*recipe, "--device", "cuda:0", "--precision", precision, "--deterministic"]
    for name, steps in (("unbroken", 18), ("default", 3), ("default", 18)):
        processes.gantrain(*flags, "--name", name, "--num-train-steps", steps).finish()
    assert differing(saved(), saved("unbroken")) == []


def test_no_steps_from_one_picture(gantrain, recipe, pictures):
    gantrain(*recipe, "--data", pictures / "0.png", "--num-train-steps", 0)
    assert steps_saved() == [0]
    assert {path.name for path in Path("samples/default").iterdir()} == {
        *("reals.png", "model_0.png", "log.jsonl", "report.html", ".gantrain-output")
    }


def test_a_finished_run_writes_nothing_more(train):
    train(1)
    before = files_under("checkpoints")
    text = train(1, "--seed", 7).out
    assert "raise --num-train-steps" in text and "Nothing ran" in text and "--seed" not in text
    assert files_under("checkpoints") == before


def test_logs_previews_and_saves_come_when_asked(train):
    text = train(6, "--log-every", 2, "--evaluate-every", 3, "--save-every", 4).text
    assert [(row["step"], row["images"]) for row in log_rows()] == [(2, 8), (4, 16), (6, 24)]
    assert {"seconds", "generator_loss", "discriminator_loss"} <= log_rows()[0].keys()
    assert {path.stem for path in Path("samples/default").glob("*.png")} == {
        *("reals", "step_3", "step_6", "model_0", "model_1", "model_2")
    }
    assert steps_saved() == [0, 4, 6]
    assert "step 4/6: G " in text and "\r" not in text and "This run writes about" in text


def test_a_terminal_gets_a_bar(train, monkeypatch):
    monkeypatch.setattr("gantrain.runtime.console.is_interactive", lambda: True)
    last_line = train(2).err.split("\r")[-1]
    assert all(part in last_line for part in ("2/2", "left", "G ", "D ", "images/s"))


def test_the_clock_saves_and_stops(train):
    train(2, "--save-minutes", 1e-9)
    assert steps_saved() == [0, 1, 2]
    assert "To continue: gantrain" in train(1000, "--max-minutes", 1e-9).out
    assert steps_saved() == [0, 1, 2, 3]


def test_a_slow_machine_gets_rows_and_previews_by_the_clock(train, monkeypatch):
    add_step_time = Run.add_step_time
    monkeypatch.setattr(Run, "add_step_time", lambda run, seconds: add_step_time(run, 15))
    monkeypatch.setattr(Run, "is_finished", property(lambda run: run.step == 8))
    outcome = train(150_000, "--max-minutes", 10, "--extractor", "none")
    assert [row["seconds"] for row in log_rows()] == [30, 60, 90, 120]
    assert sorted(History(Path("samples/default")).previews()) == [2, 4, 8]
    minutes_left = re.findall(r"([0-9.]+) minutes left", outcome.out)
    assert len(minutes_left) == 3 and all(float(minutes) <= 10 for minutes in minutes_left)
    assert "day" not in outcome.text


def test_a_changed_training_setting_is_announced_and_stored(train):
    train(1)
    assert "--ttur-mult changes from 1.5 to 2.0" in train(2, "--ttur-mult", 2).out
    train(3)
    assert saved().header.settings["ttur_mult"] == 2


@pytest.mark.parametrize(
    ("flag", "before", "after"),
    [
        ("--image-size", "32", "64"),
        ("--recipe", "fast", "stylegan2"),
        ("--greyscale", "false", "true"),
    ],
)
def test_another_model_is_refused_naming_both_values(train, flag, before, after):
    train(0)
    assert f"{flag} {before}, and cannot change to {after}" in train(1, flag, after, status=2).err


def test_changed_data_is_announced_and_the_run_goes_on(train, own_pictures):
    train(1, "--data", own_pictures)
    (own_pictures / "0.png").unlink()
    draw_pictures(own_pictures, [20, 21])
    assert "2 pictures added, 1 removed" in train(2, "--data", own_pictures).out
    assert "data has changed" not in train(3, "--data", own_pictures).out


def test_other_data_is_refused_until_load_from_says_so(train):
    train(1)
    other = draw_pictures(Path("other"), range(8, 20))
    before = files_under("checkpoints", "samples")
    refusal = train(2, "--data", other, status=2).err
    assert all(way in refusal for way in ("--name", "--new", "--load-from 1"))
    assert files_under("checkpoints", "samples") == before
    train(2, "--data", other, "--load-from", 1)
    assert saved().header.data_fingerprint["pictures"] == 12


def test_a_sliver_of_the_data_is_other_data(train):
    many = draw_pictures(Path("many"), range(30))
    train(0, "--data", many)
    assert "had other data" in train(1, "--data", many / "0.png", status=2).err


def test_data_that_was_moved_renamed_and_zipped_resumes_exactly(train, own_pictures):
    train(5, "--name", "unbroken")
    train(2, "--data", own_pictures)
    for number, path in enumerate(sorted(own_pictures.iterdir(), reverse=True)):
        path.rename(path.with_name(f"renamed {number}"))
    shutil.make_archive("moved", "zip", own_pictures)
    shutil.rmtree(own_pictures)
    assert "data has changed" not in train(5, "--data", "moved.zip").out
    assert differing(saved(), saved("unbroken")) == []


@needs_posix
def test_kills_at_any_instant_end_on_the_same_weights(processes, train, tiny):
    flags = [*tiny, "--save-every", 3, "--log-every", 1, "--num-train-steps", 30, "--new"]
    train(30, "--name", "unbroken")

    processes.gantrain(*flags, fault="die while saving:0:2").finish(-signal.SIGKILL)
    assert steps_saved() == [0, 3] and list(Path("checkpoints/default").glob(".*partial"))
    processes.gantrain(*flags, fault="die after saving:0:3").finish(-signal.SIGKILL)
    process = processes.gantrain(*flags, fault="wait:0:29")
    process.wait_for("step 12/")
    time.sleep(random.Random(0).uniform(0, 0.3))
    process.popen.kill()
    process.finish(-signal.SIGKILL)

    assert "already applied --new" in process.text
    train(30)
    assert differing(saved(), saved("unbroken")) == []
    assert [row["step"] for row in log_rows()] == list(range(1, 31))
    assert not list(Path().rglob(".*partial"))
    assert Path("samples/default/model_3.png").exists()


@needs_posix
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_finishes_the_step_saves_and_says_how_to_resume(
    processes, gantrain, train, tiny, number
):
    process = processes.gantrain(*tiny, "--new", "--num-train-steps", 5, fault="wait:0:2")
    process.wait_for("waiting")
    assert "already being trained" in train(5, status=2).err
    os.killpg(process.popen.pid, number)
    Path("go on").touch()
    text = process.finish(128 + number)
    assert steps_saved() == [0, 3] and "Traceback" not in text

    gantrain(*shlex.split(text.partition("To continue: gantrain")[2].splitlines()[0]))
    train(5, "--name", "unbroken")
    assert differing(saved(), saved("unbroken")) == []
    assert checkpoints_of().numbers() == [0, 1, 2]
