import errno
import os
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, strategies
from PIL import Image

from gantrain.runs import checkpoint
from gantrain.runs.history import History
from gantrain.runs.status import STATUS_FILE
from gantrain.training.trainer import Trainer
from tests.support import (
    checkpoints_of,
    differing,
    files_under,
    log_rows,
    needs_posix,
    rewrite_metadata,
    saved,
    steps_saved,
    wait_until,
)

FORMATS = Path(__file__).parents[1] / "formats"


def stored(*folders):
    return {p: content for p, content in files_under(*folders).items() if p.name != STATUS_FILE}


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[-1000] ^= 4
    path.write_bytes(content)


def empty(path):
    path.write_bytes(b"")


def edit_the_step(path):
    rewrite_metadata(path, step="1")


def raise_the_version(path):
    rewrite_metadata(path, format_version=str(checkpoint.FORMAT_VERSION | 4))


@pytest.mark.parametrize("damage", [truncate, flip_a_bit, empty, edit_the_step, raise_the_version])
def test_a_damaged_checkpoint_is_named_and_skipped(train, damage):
    train(4, "--save-every", 2, "--log-every", 1)
    intact, path = saved(), checkpoints_of().path(2)
    damage(path)
    damaged = path.read_bytes()
    assert f"{path} is damaged" in train(4, "--load-from", 2, status=2).err
    assert f"{path} is damaged" in train(4).err
    assert differing(saved(number=3), intact) == []
    assert path.read_bytes() == damaged
    assert [row["step"] for row in log_rows()] == [1, 2, 3, 4]


@given(strategies.data())
def test_no_flipped_bit_goes_unnoticed(data):
    original = checkpoint.read(FORMATS / "1" / "fast.safetensors")
    content = bytearray(checkpoint.encode(original))
    header_end = 8 + int.from_bytes(content[:8], "little")
    place = data.draw(strategies.integers(0, header_end) | strategies.integers(0, len(content) - 1))
    content[place] ^= 1 << data.draw(strategies.integers(0, 7))
    with pytest.raises(checkpoint.DamagedCheckpoint):
        checkpoint.decode(bytes(content), "it")


def test_with_every_checkpoint_damaged_there_is_no_fresh_start(train):
    train(1)
    for number in (0, 1):
        truncate(checkpoints_of().path(number))
    assert "no intact ancestor" in train(2, status=2).err
    assert checkpoints_of().numbers() == [0, 1]


def test_damage_falls_back_on_an_ancestor_not_on_an_abandoned_branch(train):
    train(3, "--save-every", 1)
    train(1, "--load-from", 1)
    empty(checkpoints_of().path(4))
    assert "model_1.safetensors, at step 1" in train(1).out


def test_a_newer_format_is_refused_naming_both_versions(train, gantrain, monkeypatch):
    train(0)
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "FORMAT_VERSION", 99)
        checkpoints_of().write(saved())
    for outcome in (train(2, status=2), gantrain("generate", status=2)):
        assert (
            "version 99" in outcome.err and f"version {checkpoint.FORMAT_VERSION}." in outcome.err
        )


@pytest.mark.parametrize("path", sorted(FORMATS.glob("*/*.safetensors")), ids=lambda p: p.stem)
def test_every_format_still_generates_its_pictures_and_trains_on(gantrain, pictures, path):
    grid = ("--num-image-tiles", 2, "--trunc-psi", 1, "--out", "now.png")
    gantrain("generate", "--load-from", path, *grid)
    now, then = (np.asarray(Image.open(p), int) for p in ("now.png", path.with_suffix(".png")))
    assert np.abs(now - then).max() <= 1
    before = checkpoint.read(path)
    gantrain("--load-from", path, "--data", pictures, "--num-train-steps", before.header.step + 1)
    kept = [name for name in before.arrays if not name.startswith("data.")]
    assert all(np.array_equal(saved(number=0).arrays[name], before.arrays[name]) for name in kept)
    assert steps_saved() == [before.header.step, before.header.step + 1]


def test_load_from_lists_those_that_are_there(train):
    train(2, "--save-every", 1)
    assert "no checkpoint 99" in (refusal := train(3, "--load-from", 99, status=2).err)
    assert "It has: 0, 1, 2." in refusal


def test_going_back_loses_nothing_and_can_be_undone(train, gantrain):
    train(4, "--save-every", 2, "--log-every", 1, "--evaluate-every", 1)
    before, rows = files_under("checkpoints/default"), log_rows()
    previews = {path: path.read_bytes() for path in Path("samples/default").glob("step_*")}
    text = train(3, "--load-from", 1, "--seed", 1).out
    assert steps_saved() == [0, 2, 4, 2, 3]
    assert saved(number=3).header.parent == 1
    assert all(
        path.read_bytes() == content for path, content in before.items() if "model" in path.name
    )
    assert [row["step"] for row in log_rows()] == [1, 2, 3]
    aside = Path("samples/default/set_aside/after_step_2")
    assert {path.name for path in aside.iterdir()} == {"log.jsonl", "step_3.png", "step_4.png"}

    gantrain(*shlex.split(text.partition("To undo this: gantrain")[2].splitlines()[0]))
    assert differing(saved(), saved(number=2)) == []
    assert log_rows() == rows and len(previews) == 4
    assert {path: path.read_bytes() for path in Path("samples/default").glob("step_*")} == previews


def test_a_kill_while_going_back_leaves_no_rows_of_the_other_branch(train, monkeypatch):
    train(2, "--log-every", 1)
    rows = log_rows()
    train(3, "--load-from", 0, "--seed", 1)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(History, "set_aside_after", lambda *_: sys.exit())
        train(2, "--load-from", 1)
    train(2)
    assert log_rows() == rows


def test_load_from_keeps_the_runs_own_bookkeeping_and_model(train, gantrain):
    train(1, "--name", "other", "--keep-last", 1)
    train(0, "--name", "large", "--image-size", 64)
    train(1)
    train(3, "--save-every", 1, "--learning-rate", 0.5)
    text = gantrain("--load-from", checkpoints_of("other").path(1)).out
    assert steps_saved() == [0, 1, 2, 3, 1, 2, 3]
    assert "--learning-rate changes from 0.5 to" in text
    refusal = gantrain("--load-from", checkpoints_of("large").path(0), status=2).err
    assert "--image-size 64, and this run has 32" in refusal


def test_a_preview_that_cannot_be_written_costs_no_steps(train, monkeypatch):
    train(0)
    monkeypatch.setattr("gantrain.runs.history.History.preview_path", lambda *_: Path("f/x"))
    Path("f").touch()
    assert "Cannot write f/x" in train(9, "--evaluate-every", 2, status=1).err
    assert steps_saved() == [0, log_rows()[-1]["step"]]


def test_a_number_is_not_reused_after_its_file_is_deleted(train):
    train(1)
    checkpoints_of().path(1).unlink()
    train(1)
    assert checkpoints_of().numbers() == [0, 2]


def test_checkpoints_copied_without_their_neighbours_resume(train):
    train(2, "--save-every", 1)
    Path("elsewhere/default").mkdir(parents=True)
    shutil.copy(checkpoints_of().path(2), "elsewhere/default")
    train(3, "--models-dir", "elsewhere", "--results-dir", "results")
    assert steps_saved(root="elsewhere") == [2, 3]
    assert Path("results/default/model_3.png").exists()


def test_new_keeps_the_old_run_under_another_name(train):
    train(2, "--log-every", 1)
    old = saved()
    assert "kept as 'default-old-1'" in train(1, "--new", "--image-size", 64).out
    assert differing(saved("default-old-1"), old) == [] and len(log_rows("default-old-1")) == 2
    assert steps_saved() == [0, 1] and [row["step"] for row in log_rows()] == [1]


def test_new_with_bad_data_moves_nothing(train):
    train(1)
    Path("empty").mkdir()
    assert "no usable pictures" in train(1, "--new", "--data", "empty", status=2).err
    assert steps_saved() == [0, 1] and not Path("checkpoints/default-old-1").exists()


def test_data_in_the_runs_own_folder_is_not_touched(train, pictures):
    shutil.copytree(pictures, "samples/cats")
    assert "another --name" in train(0, "--data", "samples/cats", "--name", "cats", status=2).err
    assert len(list(Path("samples/cats").iterdir())) == 10


def test_keep_last_spares_those_gone_back_to_and_from(train):
    train(3, "--save-every", 1)
    train(5, "--load-from", 1, "--keep-last", 2)
    assert checkpoints_of().numbers() == [1, 3, 7, 8]


def test_keep_last_spares_the_donor_of_a_swap(train):
    train(3, "--save-every", 1)
    train(6, "--disc-load-from", 1, "--keep-last", 1)
    assert checkpoints_of().numbers() == [1, 3, 7]


def test_renaming_the_run_while_it_trains_stops_it_saved(train, monkeypatch):
    step = Trainer.train

    def rename_at_step_2(self, batch, **options):
        if self.progress.step == 2:
            wait_until(Path("samples/default/model_1.png").exists, "the save")
            for folder in ("checkpoints", "samples"):
                Path(folder, "default").rename(Path(folder, "better"))
        return step(self, batch, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Trainer, "train", rename_at_step_2)
        error = train(9, "--save-every", 2, status=1).err
    assert "was moved" in error and "saved in checkpoints/better" in error
    assert steps_saved("better") == [0, 2, 3] and Path("samples/better/model_2.png").is_file()
    assert [path.name for path in Path().glob("[cs]*s/*")] == ["better"] * 2


def test_a_stray_file_with_a_huge_number_is_skipped(train):
    train(1, "--log-every", 1)
    stray = checkpoints_of().path(20261225171000)
    stray.touch()
    assert "model_1.safetensors, at step 1" in train(2, "--keep-last", 1).out
    assert saved().header.step == 2 and stray.exists() and len(log_rows()) == 2


@pytest.mark.parametrize("flag", ["--models-dir", "--results-dir", "--tensorboard-dir"])
@pytest.mark.parametrize("path", ["x" * 300, "x/" * 3000], ids=["name", "path"])
def test_a_folder_that_is_too_long_is_refused(train, flag, path):
    assert f"{flag} must be a shorter path" in train(0, flag, path, status=2).err


@pytest.mark.parametrize("by_path", [False, True])
def test_the_discriminator_swap(gantrain, recipe, by_path):
    gantrain(*recipe, "--aug-prob", "auto", "--num-train-steps", 3, "--save-every", 1)
    donor = shutil.copy(checkpoints_of().path(1), "donor.safetensors") if by_path else 1
    gantrain(*recipe, "--disc-load-from", -1)
    assert checkpoints_of().numbers() == [0, 1, 2, 3]
    gantrain(*recipe, "--disc-load-from", donor)
    swapped, donated, previous = saved(number=4), saved(number=1), saved(number=3)
    for part in ("discriminator", "discriminator_optimizer", "augmentation"):
        assert differing(swapped.part(part), donated.part(part)) == []
        assert differing(swapped.part(part), previous.part(part))
    for part in ("generator", "generator_ema", "generator_optimizer"):
        assert differing(swapped.part(part), previous.part(part)) == []
    assert swapped.header.step == 3


def test_a_discriminator_that_does_not_fit_is_refused(train):
    train(0, "--name", "wide", "--network-capacity", 8)
    train(0)
    refusal = train(1, "--disc-load-from", checkpoints_of("wide").path(0), status=2).err
    assert "it has --network-capacity 8, and this run has 4" in refusal
    assert checkpoints_of().numbers() == [0]


@needs_posix
def test_a_full_disk_leaves_earlier_checkpoints_intact(train):
    import resource

    train(1)
    before, limits = stored("checkpoints"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, limits[1]))
    try:
        failure = train(2, status=1).err
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Cannot write checkpoints/default/model_2" in failure and "Free some space" in failure
    assert stored("checkpoints") == before


def test_a_read_only_disk_is_a_clear_error(train, monkeypatch):
    train(1)
    before, original_open = files_under("checkpoints"), Path.open

    def read_only_open(path, mode="r", *arguments, **options):
        if "checkpoints" in path.parts and "r" not in mode:
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        return original_open(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", read_only_open)
    assert "Read-only file system.\nMake it writable" in train(2, status=1).err
    assert files_under("checkpoints") == before
