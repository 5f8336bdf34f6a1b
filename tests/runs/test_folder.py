import os
import shutil
import tempfile
import time
from pathlib import Path

import pytest

from gantrain.config.location import RunLocation
from gantrain.errors import GantrainError, UsageError
from gantrain.runs import layout, lock, status
from gantrain.runs.folder import RunFolder
from gantrain.runs.status import Heartbeat, RunStatus
from tests.support import needs_posix

RUN_FILES = {
    "checkpoints": {"model_0.safetensors", "model_1.safetensors", "lineage.json"},
    "samples": {"model_0.png", "step_5.png", "reals.png", "log.jsonl"},
}


def folder_of(name="default"):
    return RunFolder(RunLocation(name=name))


def touch(folder, *names):
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name in names:
        Path(folder, name).touch()


def visible(folder):
    return {path.name for path in Path(folder).iterdir() if not path.name.startswith(".")}


def write_run():
    for root, names in RUN_FILES.items():
        touch(f"{root}/default", *names)


def clear():
    folder = folder_of()
    with folder.claimed():
        return folder.clear()


def assert_moved():
    assert {root: visible(f"{root}/default-old-1") for root in RUN_FILES} == RUN_FILES


def test_only_our_own_files_move():
    touch("checkpoints/default", "config.toml", "lost+found")
    touch("samples/default", "rose.png")
    assert clear() is None
    write_run()
    assert clear() == "default-old-1"
    assert_moved()
    assert visible("checkpoints/default") == {"config.toml", "lost+found"}
    assert visible("samples/default") == {"rose.png"}


@needs_posix
@pytest.mark.parametrize("disk", [".", "/dev/shm"])
def test_a_symlinked_folder_stays_and_its_files_stay_on_their_disk(disk):
    if not os.access(disk, os.W_OK):
        pytest.skip(f"needs {disk}")
    with tempfile.TemporaryDirectory(dir=disk) as target:
        touch("checkpoints")
        Path("checkpoints/default").symlink_to(Path(target).resolve())
        write_run()
        clear()
        assert Path("checkpoints/default").is_symlink() and not folder_of().checkpoints.numbers()
        assert_moved()
        assert Path("checkpoints/default-old-1").stat().st_dev == Path(target).stat().st_dev


@pytest.mark.parametrize("moves", range(7))
def test_the_next_start_finishes_an_interrupted_move(moves, monkeypatch):
    write_run()
    allowed, move = iter(range(moves)), shutil.move

    def move_until_killed(*paths):
        if next(allowed, None) is None:
            raise SystemExit
        move(*paths)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(shutil, "move", move_until_killed)
        clear()
    assert clear() is None
    assert_moved()


@needs_posix
@pytest.mark.parametrize("way", ["same name", "symlink", "deleted lock"])
def test_a_second_trainer_is_refused(way, monkeypatch):
    monkeypatch.setattr(lock, "_WAIT_SECONDS", 0)
    with folder_of().claimed():
        Path("checkpoints/alias").symlink_to("default")
        if way == "deleted lock":
            Path("checkpoints/default", lock.LOCK_FILE).unlink()
        second = folder_of("alias" if way == "symlink" else "default")
        with pytest.raises(UsageError, match="already being trained"), second.claimed():
            pass
    with folder_of().claimed():
        pass


@needs_posix
def test_a_trainer_whose_folder_was_replaced_writes_elsewhere():
    folder = folder_of()
    with folder.claimed():
        folder.require_unmoved()
        shutil.rmtree("checkpoints/default")
        write_run()
        with pytest.raises(GantrainError, match="saved in checkpoints/default-2"):
            folder.require_unmoved()


def test_our_output_is_known_by_its_mark():
    folder_of().mark()
    touch("samples/default", "step_5.png", "generated.png")
    touch("samples/roses", "rose.png")
    folder_of("roses").mark()
    touch("samples/roses", *RUN_FILES["samples"])

    def data_in(folder):
        return visible(folder) - layout.own_output({path.name for path in Path(folder).iterdir()})

    assert data_in("samples/default") == set() and data_in("samples/roses") == {"rose.png"}
    assert layout.own_output({"lineage.json", "log.jsonl", "reals.png", "cat.png"}) == set()
    unmarked = {"reals.png", "model_0.png", "generated.png"}
    assert layout.own_output(unmarked) == unmarked


def test_the_status_is_there_only_while_it_is_kept_fresh(monkeypatch):
    folder, training = folder_of(), RunStatus(3, 10, 7.5, 16.0)
    touch(folder.checkpoints.folder)
    assert folder.status() is None
    heartbeat = Heartbeat(folder.checkpoints.folder, training)
    assert folder.status() == training
    with monkeypatch.context() as patch:
        later = time.time() + 60
        patch.setattr(status.time, "time", lambda: later)
        assert folder.status() is None
    heartbeat.stop()
    assert folder.status() is None
