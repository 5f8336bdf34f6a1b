"""Files that are written beside training, on disks that are slow, full or shared."""

import errno
import os
import shutil
import threading
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest

import gantrain
from gantrain.runs import checkpoint
from gantrain.runtime import files
from tests.models import TINY
from tests.support import PATIENCE_SECONDS, checkpoints_of, differing, log_rows, saved, steps_saved

SMALL = TINY | {"recipe": "stylegan2", "num_image_tiles": 2, "extractor": "none"}
SMALL.pop("backbone", None)


def train(pictures, **settings):
    return gantrain.train(pictures, **SMALL | settings)


class Reader(gantrain.Callback):
    def on_preview(self, run, path):
        assert path.is_file()

    def on_checkpoint(self, run, path):
        assert checkpoint.read(path).header.step == run.step


def test_training_goes_on_during_a_save_and_the_files_are_the_same(pictures, monkeypatch):
    often = {"num_train_steps": 7, "save_every": 4, "evaluate_every": 2}
    train(pictures, name="waiting", callbacks=[Reader()], **often)
    encode, moved_on = checkpoint.encode, threading.Event()

    def encode_after_the_next_step(state):
        assert state.header.step != 4 or moved_on.wait(PATIENCE_SECONDS)
        return encode(state)

    class Watcher(gantrain.Callback):
        def on_step(self, run, metrics):
            if run.step == 5:
                moved_on.set()

    monkeypatch.setattr(checkpoint, "encode", encode_after_the_next_step)
    train(pictures, callbacks=[Watcher()], **often)
    assert differing(saved(number=1), saved("waiting", 1)) == []
    ours, theirs = (
        {path.name: path.read_bytes() for path in Path("samples", name).glob("*.png")}
        for name in ("default", "waiting")
    )
    assert ours == theirs and len(ours) == 7


@pytest.mark.parametrize("is_caught", [False, True])
def test_a_save_that_fails_in_the_background_is_made_up_for(pictures, monkeypatch, is_caught):
    encode, moved_on = checkpoint.encode, threading.Event()

    class Watcher(gantrain.Callback):
        def on_step(self, run, metrics):
            if run.step == 5:
                moved_on.set()
                with suppress(gantrain.GantrainError):  # as the scorer does
                    assert not is_caught or run.checkpoint.is_file()

    def fail_in_the_background(state):
        if threading.current_thread() is not threading.main_thread():
            moved_on.wait(PATIENCE_SECONDS)
            raise files.DiskFull("No room.")
        return encode(state)

    monkeypatch.setattr(checkpoint, "encode", fail_in_the_background)
    with pytest.raises(gantrain.GantrainError, match="No room"):
        train(pictures, num_train_steps=8, save_every=4, callbacks=[Watcher()])
    assert steps_saved() == [0, log_rows()[-1]["step"]]


def test_a_trainer_that_finds_its_number_taken_saves_and_stops(pictures, monkeypatch):
    encode, theirs = checkpoint.encode, checkpoints_of().path(1)

    def be_overtaken(state):
        if state.header.step == 1:
            shutil.copy(checkpoints_of().path(0), theirs)
        return encode(state)

    monkeypatch.setattr(checkpoint, "encode", be_overtaken)
    with pytest.raises(gantrain.GantrainError, match="Another process"):
        train(pictures, num_train_steps=1)
    assert steps_saved() == [0, 0, 1]


@pytest.fixture
def disk(monkeypatch):
    """A disk of `disk.size` bytes under the run's two folders."""
    disk, write = SimpleNamespace(size=10**9), files.atomic_write

    def usage(_=None):
        paths = [*Path("checkpoints").rglob("[!.]*"), *Path("samples").rglob("[!.]*")]
        used = sum(path.stat().st_size for path in paths if path.is_file())
        return SimpleNamespace(total=disk.size, used=used, free=max(0, disk.size - used))

    @contextmanager
    def limited(path, **options):
        with write(path, **options) as file:
            yield file
            if path.parts[0] in ("checkpoints", "samples") and file.tell() > usage().free:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(shutil, "disk_usage", usage)
    monkeypatch.setattr(files, "atomic_write", limited)
    disk.usage = usage
    return disk


@pytest.mark.parametrize("filler", [{"save_every": 2}, {"evaluate_every": 1, "num_image_tiles": 6}])
def test_a_run_that_fills_the_disk_stops_with_every_step_saved(pictures, disk, filler):
    class Counter(gantrain.Callback):
        def on_step(self, run, metrics):
            self.step = run.step

    size = train(pictures, num_train_steps=0, **filler).checkpoint.stat().st_size
    disk.size = disk.usage().used + int(2.5 * size)
    with pytest.raises(gantrain.GantrainError, match="nearly full"):
        train(pictures, num_train_steps=999, callbacks=[counter := Counter()], **filler)
    assert steps_saved()[-1] == counter.step > 0


def test_keep_last_is_the_way_off_a_full_disk(pictures, disk):
    train(pictures, num_train_steps=3, save_every=1)
    disk.size = disk.usage().used
    with pytest.raises(gantrain.GantrainError, match="Free some space"):
        train(pictures, num_train_steps=6)
    train(pictures, num_train_steps=6, keep_last=1)
    assert steps_saved() == [6]
