"""`gantrain.train` with callbacks, data sets and recipes of one's own."""

import runpy
import signal
import traceback
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch

from gantrain import Callback, UsageError, train
from gantrain.inference.sampler import Sampler
from gantrain.recipes.fast import Fast
from gantrain.runtime.distributed import ProcessGroup
from gantrain.training.trainer import Trainer
from tests.models import TINY, pixels
from tests.support import differing, log_rows, needs_posix, saved, steps_saved

EXAMPLES = Path(__file__).parents[2] / "examples"
ARRAY = np.random.default_rng(0).integers(0, 256, (10, 32, 32, 3), np.uint8)
SMALL = TINY | {"num_image_tiles": 2}


class Recorder(Callback):
    def __init__(self):
        self.calls = []
        for hook in vars(Callback):
            if hook.startswith("on_") and hook != "on_score":
                setattr(self, hook, lambda run, *_, hook=hook: self.calls.append((hook, run.step)))

    def on_score(self, run, score):
        self.calls.append(("on_score", score["step"]))


class FailAt(Callback):
    def __init__(self, step):
        self.step = step

    def on_step(self, run, metrics):
        if run.step == self.step:
            raise ZeroDivisionError("a bug in the callback")


class Meddler(Callback):
    """Uses random numbers and the generator, saves at step 1 and stops at step 2."""

    def on_step(self, run, metrics):
        torch.rand(1)
        run.pictures([0])
        metrics.clear()
        if run.step == 1:
            run.save()
        if run.step == 2:
            run.stop("That will do.")


class OwnRecipe(Fast):
    pass


def test_memory_is_returned_around_work_between_steps_and_kept_otherwise(pictures, monkeypatch):
    recorder = Recorder()
    for module in ("run", "active_run"):
        release = f"gantrain.loop.{module}.release_freed_memory"
        monkeypatch.setattr(release, lambda: recorder.calls.append(("release", None)))
    train(pictures, callbacks=[recorder], num_train_steps=4, save_every=2, **SMALL)
    hooks = [hook for hook, _ in recorder.calls]
    steps = [place for place, hook in enumerate(hooks) if hook == "on_step"]
    assert [hooks[place - 1] == "release" for place in steps] == [True, False, True, False]
    assert "release" in hooks[steps[1] : hooks.index("on_checkpoint")]


def test_hooks_come_in_order_and_the_result_has_the_history(pictures, extractor):
    recorder = Recorder()
    settings = SMALL | {"extractor": extractor, "calculate_fid_num_images": 8, "log_every": 2}
    result = train(pictures, callbacks=[recorder], num_train_steps=2, save_every=1, **settings)
    saving = ["on_step", "on_preview", "on_checkpoint", "on_score"]
    assert recorder.calls == [
        ("on_start", 0),
        *((hook, 1) for hook in saving),
        *((hook, 2) for hook in ["on_log", *saving, "on_end"]),
    ]
    result = train(pictures, num_train_steps=4, **settings | {"save_every": 100})
    assert result.history == log_rows() and [row["step"] for row in result.history] == [2, 4]
    assert [score["step"] for score in result.scores] == [1, 2, 4]
    best = min(result.scores, key=lambda score: score["fd"])["checkpoint"]
    assert result.best == Path(f"checkpoints/default/model_{best}.safetensors")


def test_an_array_and_a_recipe_class_resume_exactly_whatever_a_callback_reads(capsys):
    settings = SMALL | {"recipe": OwnRecipe, "num_train_steps": 4}
    train(ARRAY, name="unbroken", **settings)
    result = train(ARRAY, callbacks=[Meddler()], **settings)
    assert (result.step, result.finished, result.best) == (2, False, None)
    assert "That will do." in capsys.readouterr().out
    with pytest.raises(UsageError, match="Python"):
        train(**settings)
    train(ARRAY, **settings)
    assert steps_saved() == [0, 1, 2, 4] and differing(saved(), saved("unbroken")) == []


def test_an_exception_in_a_callback_saves_the_run_and_keeps_its_traceback(pictures):
    recorder = Recorder()
    with pytest.raises(ZeroDivisionError) as raised:
        train(pictures, callbacks=[FailAt(2), recorder], **SMALL)
    assert raised.traceback[-1].name == "on_step"
    assert steps_saved() == [0, 2] and recorder.calls[-1] == ("on_end", 2)


def test_a_rollback_is_announced_to_callbacks(pictures, monkeypatch):
    update, recorder = Trainer.update_networks, Recorder()

    def nan_until_rollback(self, batches):
        if self.progress.step == 1 and not self.progress.rollbacks:
            batches[0].reals.fill_(torch.nan)
        return update(self, batches)

    monkeypatch.setattr(Trainer, "update_networks", nan_until_rollback)
    train(pictures, callbacks=[recorder], num_train_steps=2, **SMALL)
    assert recorder.calls[1:4] == [("on_step", 1), ("on_rollback", 0), ("on_step", 1)]


@pytest.mark.parametrize(
    ("ending", "settings", "state", "progress"),
    [
        (None, {"num_train_steps": 1}, "finished", 1),
        (None, {"max_minutes": 1e-9}, "finished", 1),
        (lambda run: run.stop(), {"save_every": 1}, "finished", 0.25),
        (lambda run: run.signal_handler(signal.SIGINT), {}, "stopped", 0.25),
        (lambda run: 1 / 0, {}, "failed", 0.25),
    ],
)
def test_however_a_run_ends_the_status_and_the_log_have_its_last_step(
    pictures, ending, settings, state, progress
):
    settings = SMALL | {"num_train_steps": 4} | settings

    class Watcher(Callback):
        def on_step(self, run, metrics):
            self.folder, self.status = run.folder, run.folder.last_status()
            return ending and ending(run)

    with suppress(KeyboardInterrupt, ZeroDivisionError):
        train(pictures, callbacks=[watcher := Watcher()], **settings)
    status, [row] = watcher.folder.last_status(), log_rows()
    assert watcher.status.state == "training"
    assert (status.state, status.progress, status.saved_step) == (state, progress, 1)
    assert row["step"] == 1 and row["data_wait_seconds"] > 0


def test_the_next_batch_is_staged_early_and_only_pauses_ask_the_ranks(pictures, monkeypatch):
    calls, stage, all_reduce = [], Trainer.stage, ProcessGroup.all_reduce_max

    def staging(trainer, batch):
        calls.append(f"stage at {trainer.progress.step}")
        stage(trainer, batch)

    monkeypatch.setattr(Trainer, "stage", staging)
    monkeypatch.setattr(
        ProcessGroup, "all_reduce_max", lambda *given: calls.append("ask") or all_reduce(*given)
    )
    train(pictures, num_train_steps=3, **SMALL)
    assert calls == ["stage at 0", "ask", "stage at 0", "stage at 1", "ask", "ask"]


def test_a_checkpoint_holds_the_calibration_of_its_own_weights(pictures):
    class Saver(Callback):
        def on_checkpoint(self, run, path):
            self.statistics = Sampler(run.trainer.generator_ema).statistics

    train(pictures, callbacks=[saver := Saver()], num_train_steps=1, **SMALL)
    stored = {name: saved().arrays[name] for name in saver.statistics}
    assert differing(stored, saver.statistics) == []


def test_running_out_of_memory_in_a_preview_saves_the_run(gantrain, tiny, monkeypatch):
    gantrain(*tiny, "--num-train-steps", 0)
    monkeypatch.setattr(Sampler, "preview", lambda *_: torch.empty(2**58))
    assert "Out of memory" in gantrain("--num-train-steps", 9, "--evaluate-every", 2, status=1).err
    assert steps_saved() == [0, 2]


@needs_posix
def test_spawned_ranks_take_python_objects_and_return_an_exception():
    settings = SMALL | {"recipe": OwnRecipe, "num_train_steps": 3}
    with pytest.raises(ZeroDivisionError) as raised:
        train(ARRAY, callbacks=[FailAt(2)], world_size=2, **settings)
    assert "in on_step" in "".join(traceback.format_exception(raised.value))
    assert steps_saved() == [0, 2]
    settings |= {"batch_size": 2, "gradient_accumulate_every": 2}
    train(ARRAY, **settings)
    train(ARRAY, name="alone", **settings)
    assert differing(saved(), saved("alone")) == []


def test_a_callback_that_cannot_be_pickled_is_refused_before_spawning(pictures):
    with pytest.raises(UsageError, match="cannot be sent to other processes"):
        train(pictures, callbacks=[Recorder()], world_size=2, **SMALL)


def example(name):
    path = EXAMPLES / name
    assert len(path.read_text().splitlines()) < 40
    return runpy.run_path(str(path))["main"]


def test_the_callback_example(pictures, extractor):
    settings = SMALL | {"extractor": extractor, "calculate_fid_num_images": 8, "save_every": 2}
    result = example("callback.py")(pictures, good_coverage=0, num_train_steps=9, **settings)
    assert (result.step, result.best) == (2, result.checkpoint)
    assert pixels("strip_2.png").shape == (32, 8 * 32, 3)


def test_the_dataset_example():
    example("dataset.py")(num_train_steps=1, **SMALL)
    header = saved("shapes").header
    assert (header.classes, header.data_fingerprint["pictures"]) == (["ellipse", "rectangle"], 500)
