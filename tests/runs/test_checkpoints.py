import errno
import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, strategies

from gantrain.errors import UsageError
from gantrain.runs import checkpoint, hub
from gantrain.runs.checkpoint import Checkpoint
from gantrain.runs.checkpoints import Checkpoints
from gantrain.runtime import files

HEADER = checkpoint.read_header(Path(__file__).parents[1] / "formats/1/fast.safetensors")


def write(run, keep_last=None):
    parent = max(run.numbers(), default=None)
    header = replace(HEADER, step=0 if parent is None else parent + 1, parent=parent, events=[])
    return run.write(Checkpoint(header, {"weight": np.zeros(1)}), keep_last)


@pytest.fixture
def run():
    checkpoints = Checkpoints(Path("run"))
    for _ in range(3):
        write(checkpoints)
    return checkpoints


@pytest.fixture
def disk_for_three(run, monkeypatch):
    original = Path.open

    def open_on_a_small_disk(path, mode="r", *arguments, **options):
        if "w" in mode and "model_" in path.name and len(run.numbers()) >= 3:
            raise OSError(errno.ENOSPC, "No space left on device")
        return original(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_on_a_small_disk)


@pytest.mark.usefixtures("disk_for_three")
def test_on_a_full_disk_keep_last_prunes_and_writes_again(run):
    with pytest.raises(files.DiskFull):
        write(run)
    assert run.numbers() == [0, 1, 2]
    write(run, keep_last=3)
    assert run.numbers() == [1, 2, 3]


def test_files_that_windows_has_open_fail_neither_the_save_nor_the_pruning(run, monkeypatch):
    def refusing(operation, name):
        def refuse(*paths, **options):
            if Path(paths[-1]).name == name:
                error = PermissionError(errno.EACCES, "in use")
                error.winerror = 32
                raise error
            return operation(*paths, **options)

        return refuse

    with monkeypatch.context() as patch:
        patch.setattr(files, "_IN_USE_SECONDS", 0)
        patch.setattr(Path, "unlink", refusing(Path.unlink, "model_0.safetensors"))
        patch.setattr(Path, "replace", refusing(Path.replace, "lineage.json"))
        write(run, keep_last=1)
    assert run.numbers() == [0, 3]
    write(run, keep_last=1)
    assert run.numbers() == [4] and run.branch() == [0, 1, 2, 3, 4]


VALUES = strategies.sampled_from([None, "1", -5, 1.5, True, [], {}, 10**40, 0, 1, 7])
LINKS = strategies.fixed_dictionaries({"step": VALUES, "parent": VALUES}) | VALUES
NUMBERS = strategies.sampled_from(["0", "1", "2", "-1", "x", "9" * 400])


@given(content=strategies.dictionaries(NUMBERS, LINKS) | VALUES)
def test_any_damage_to_the_lineage_leaves_the_newest_loadable(run, content):
    Path("run/lineage.json").write_text(json.dumps(content))
    newest = run.numbers()[-1]
    assert run.load().number == run.branch()[-1] == newest
    assert write(run, keep_last=100) == newest + 1


def test_an_error_lists_only_some_of_many_checkpoints(run):
    for number in range(3, 500):
        run.path(number).touch()
    with pytest.raises(UsageError, match=r"499 \(500 in all\)") as raised:
        run.load(999)
    assert len(str(raised.value)) < 200


def test_a_hub_address_is_loaded_from_its_download(run, monkeypatch):
    monkeypatch.setattr(hub, "local_path", {"hf://user/repo": run.path(1)}.get)
    assert Checkpoints(Path("other")).load("hf://user/repo").checkpoint.header.step == 1


def test_a_number_that_another_trainer_took_meanwhile_is_not_overwritten(run, monkeypatch):
    def sync(descriptor):
        if not run.path(3).exists():
            run.path(3).write_bytes(b"theirs")

    monkeypatch.setattr(os, "fsync", sync)
    assert write(run) == 4 and run.path(3).read_bytes() == b"theirs"


@pytest.mark.parametrize("start", ["zeros", "text", "checkpoint", "other weights"])
def test_a_large_wrong_file_is_refused_unread(run, start, monkeypatch):
    other = safetensors.numpy.save({"weight": np.zeros(1)})
    starts = {"zeros": b"", "text": b"some text", "checkpoint": run.path(0).read_bytes()}
    Path("large").write_bytes(starts.get(start, other))
    os.truncate("large", 50_000_000)
    monkeypatch.delattr(checkpoint, "decode")
    with pytest.raises(UsageError, match="large is damaged"):
        run.load("large")


@pytest.mark.parametrize("folder", ["models/default", "models/roses", "checkpoints/default"])
def test_beside_a_model_of_stylegan2_pytorch_the_cure_is_to_import_it(gantrain, folder):
    Path(folder).mkdir(parents=True)
    for number in (9, 10):
        Path(folder, f"model_{number}.pt").touch()
    said = gantrain("generate", status=2).err
    assert "gantrain import" in said and str(Path(folder, "model_10.pt")) in said
