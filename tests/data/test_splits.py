"""Training and held-out splits, and the order of unequal classes."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from gantrain.data.labels.splits import find_places, folder_of
from gantrain.data.loader import open_loader
from gantrain.data.opening import open_held_out, open_other
from tests.data.helpers import classes_by_name, load, save, settings_of
from tests.support import draw_picture


def draw(*names):
    for seed, name in enumerate(names):
        save(f"set/{name}.png", draw_picture(seed, (32, 32)))


@pytest.mark.parametrize(
    ("folders", "splits"),
    [
        ("train/a val/a Test/a", "train val test"),
        ("a/train a/valid b/train b/valid c", "train val train val -"),
        ("images/train2017 images/val2017 labels/train2017", "train val -"),
        ("trainA trainB testA testB", "train train test test"),
        ("train_val test_set extra", "train test -"),
        ("seg_train/seg_train seg_test/seg_test", "train test"),
        ("val/a test/a", "- -"),
        ("bus train", "- -"),
        ("train_station test_tube toy_train crash_test trainers valley", "- - - - - -"),
        ("a b c d e train test", "- - - - - train test"),
        (" ".join("abcdefghijklmnopqrstuvwxyz") + " train test", "- " * 28),
        ("chest_xray_train chest_xray_test", "train test"),
    ],
)
def test_splits_are_told_by_their_folders(folders, splits):
    places = find_places(f"{folder}/1.png" for folder in folders.split())
    assert [places[folder].split or "-" for folder in folders.split()] == splits.split()


@pytest.mark.parametrize("name", ["cifar10-{}-0000.tar", "{}/0000.parquet", "data/{}.parquet"])
def test_a_shards_name_tells_its_split(name):
    names = [name.format(split) for split in ("train", "validation")]
    places = find_places(names)
    assert [places[folder_of(name)].split for name in names] == ["train", "val"]


def test_a_run_takes_the_training_split_and_scores_get_the_others(capsys):
    draw("train/cat/0", "train/dog/1", "val/Dog/2", "test/cat/3", "test/cat/4")
    assert classes_by_name("set") == {"train/cat/0.png": "cat", "train/dog/1.png": "dog"}
    out = capsys.readouterr().out
    assert "left out test (2 files), val (1 file). To train on those too, pass --split all" in out
    assert len(classes_by_name("set", split="all")) == 5
    assert "left out" not in capsys.readouterr().out

    settings = settings_of("set", conditional=True, image_size=16)
    with open_held_out(settings) as held_out:
        assert held_out.names() == ["val/Dog/2.png"] and held_out.picture(0).shape == (16, 16, 3)
        assert held_out.labels_in(["cat", "dog"]).tolist() == [1]
    for folder, count in [("set", 1), ("set/test", 2)]:
        with open_other(settings, [folder]) as other:
            assert len(other) == count
    for trained_on_all in (settings_of("set", split="all"), settings_of("set/train")):
        with open_held_out(trained_on_all) as held_out:
            assert held_out is None
    assert capsys.readouterr() == ("", "")


def test_tables_and_maps_follow_the_split(capsys):
    draw("train/0", "train/1", "val/0", "val/1")
    rows = "train/0.png,a\ntrain/1.png,b\nval/0.png,b\nval/1.png,b\n"
    Path("set/metadata.csv").write_text(f"file_name,label\n{rows}")
    Path("train.csv").write_text("id,label\n0,b\n1,a\n")
    assert classes_by_name("set") == {"train/0.png": "a", "train/1.png": "b"}
    assert classes_by_name("set", labels="train.csv") == {"train/0.png": "b", "train/1.png": "a"}
    assert capsys.readouterr().err == ""
    for labels, expected in [("auto", [1, 1]), ("train.csv", [-1, -1])]:
        with open_held_out(settings_of("set", labels=labels)) as held_out:
            assert held_out.labels_in(["a", "b"]).tolist() == expected
    _, batch = load("set", guides="set")
    assert len(batch.pixels) == 2 and np.array_equal(batch.pixels, batch.guides)


@pytest.mark.parametrize("folders", ["trainA testA trainB testB", "Oak oak", "test train"])
def test_a_model_keeps_the_classes_that_it_was_trained_on(folders):
    draw(*(f"{folder}/0" for folder in folders.split()))
    known = sorted(folders.split())
    with open_loader(settings_of("set", conditional=True, split="all"), known) as loader:
        assert loader.classes == known and sorted(loader.labels) == list(range(len(known)))


def test_balanced_classes_take_turns_as_a_function_of_the_position():
    draw("rare/0", "rare/1", *(f"usual/{number}" for number in range(6)))
    settings = settings_of("set", conditional=True)
    with open_loader(settings) as loader, open_loader(settings) as resumed:
        batch, later = loader.batch(range(24)), resumed.batch(range(17, 24))
    assert np.array_equal(batch.pixels[17:], later.pixels)
    assert (batch.labels.reshape(12, 2, 2).sum(1) == 1).all()
    shown = Counter(zip(batch.labels.argmax(1), map(bytes, batch.pixels), strict=True))
    assert sorted((label, n) for (label, _), n in shown.items()) == [(0, 6)] * 2 + [(1, 2)] * 6
    plain = load("set", 24, conditional=True, balance_classes=False)[1]
    assert plain.labels.sum(0).tolist() == [6, 18]
