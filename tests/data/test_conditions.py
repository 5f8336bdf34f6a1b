"""Classes and guide maps, from the data to the networks."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, strategies
from PIL import Image

from gantrain.config.method import AUGMENTATION_TYPES
from gantrain.config.settings import Settings
from gantrain.data.labels.classes import Classes, match_classes
from gantrain.data.labels.conditions import UNPAIRED, pair
from gantrain.data.loader import open_loader
from gantrain.errors import UsageError
from gantrain.training.augment import Augmentation
from gantrain.training.contrastive import another_view
from tests.support import (
    differing,
    draw_classes,
    draw_maps,
    draw_picture,
    draw_pictures,
    sampler_of,
    saved,
)

COLOURS = {"blue": (20, 20, 230), "red": (230, 20, 20)}


@pytest.fixture
def classes():
    return draw_classes(Path("classes"))


def batch_of(count, **given):
    with open_loader(Settings(image_size=32, num_workers=0, **given)) as loader:
        return loader.batch(range(count)), loader.classes


def test_classes_and_guides_resume_exactly(gantrain, recipe, classes):
    flags = [*recipe, "--data", classes, "--conditional", "--guides", draw_maps(classes)]
    gantrain(*flags, "--num-train-steps", 5, "--name", "whole")
    gantrain(*flags, "--num-train-steps", 2)
    gantrain("--num-train-steps", 5, "--device", "cpu", "--precision", "fp32")
    assert differing(saved(), saved("whole")) == []
    assert saved().header.classes == ["daisy", "roses", "tulips"]

    sampler = sampler_of(saved())
    z, labels, guides = sampler.inputs([0, 1])
    images = sampler.generator(z, labels, guides)
    assert not torch.allclose(images, sampler.generator(z, labels.flip(0), guides))
    assert not torch.allclose(images, sampler.generator(z, labels, guides.flip(0)))


@pytest.mark.parametrize("flags", [[], ["--recipe", "stylegan2"]], ids=["fast", "stylegan2"])
def test_each_class_is_learned_and_has_its_row(train, flags):
    for name, colour in COLOURS.items():
        Image.new("RGB", (32, 32), colour).save(draw_pictures(Path("two", name), []) / "0.png")
    train(50, "--data", "two", "--conditional", "--aug-prob", 0, "--learning-rate", 0.01, *flags)
    rows = np.asarray(Image.open("samples/default/model_1.png")).reshape(2, -1, 3).mean(1)
    redness = rows[:, 0] - rows[:, 2]
    assert redness[1] - redness[0] > 60


def test_the_class_does_not_drown_the_latent(train):
    draw_classes(Path("many"), "abcde")
    train(100, "--data", "many", "--conditional", "--aug-prob", 0, "--batch-size", 8)
    rows = np.asarray(Image.open("samples/default/model_1.png")).reshape(5, 32, 8, 32, 3)
    within, between = rows.std(2).mean(), rows.mean(2).std(0).mean()
    assert within > between


def test_labels_go_with_their_pictures_and_numbers_keep_their_order():
    with zipfile.ZipFile("set.zip", "w") as archive:
        for label in range(12):
            with archive.open(f"00000/{label}.png", "w") as file:
                Image.new("L", (32, 32), label).save(file, "PNG")
        listed = [[f"00000/{label}.png", label] for label in range(12)]
        archive.writestr("dataset.json", json.dumps({"labels": listed}))
    batch, names = batch_of(12, data=("set.zip",), conditional=True)
    assert names == list(map(str, range(12)))
    assert batch.labels.argmax(1).tolist() == batch.pixels[:, 0, 0, 0].tolist()


MODEL = {"cat": [1, 2, 3], "dog": [4, 5, 6], "fox": [7, 8]}


def classes_of(pictures):
    digests = [digest for group in pictures.values() for digest in group]
    labels = [label for label, group in enumerate(pictures.values()) for _ in group]
    return Classes(list(pictures), np.array(digests), np.array(labels))


@pytest.mark.parametrize(
    ("now", "has_labels", "expected"),
    [
        ({"a": [4, 5, 6], "b": [1, 2, 3], "fox": [7]}, True, [1, 0, 2]),
        ({"cat": [4, 5, 6], "dog": [1, 2, 3]}, True, [1, 0]),
        ({"cat": [1, 2], "dog": [3, 4, 5, 6], "fox": [70]}, True, [0, 1, 2]),
        ({"cat": [1, 2, 3], "dog": [4, 5, 6, 7, 8]}, True, [0, 1]),
        ({"cat": [1, 2, 3], "canine": [4, 5, 6, 7, 8]}, True, "holds the pictures of dog, fox"),
        ({"cat": [1, 2, 3], "dog": [4], "owl": [90]}, True, "cannot take in owl"),
        ({"cat": [1, 2], "kitten": [3], "dog": [4], "fox": [7]}, True, "cannot take in kitten"),
        ({"cat": [11], "dog": [14], "vixen": [17]}, True, [0, 1, 2]),
        ({"cat": [1], "dog": [4], "vixen": [7]}, False, [0, 1, 2]),
        ({"a": [4], "b": [1], "fox": [7]}, False, "Cannot tell which of the classes a, b"),
    ],
)
def test_a_class_is_known_by_its_pictures_or_refused(now, has_labels, expected):
    model = classes_of(MODEL) if has_labels else classes_of(MODEL)._replace(labels=None)
    if isinstance(expected, str):
        with pytest.raises(UsageError, match=expected):
            match_classes(classes_of(now), model)
    else:
        assert match_classes(classes_of(now), model).tolist() == expected


def test_a_refusal_stays_short_however_many_classes_there_are():
    many = Classes([f"{number}{'x' * 250}" for number in range(1000)])
    with pytest.raises(UsageError, match="1,000 in all") as refusal:
        match_classes(many, Classes(list(MODEL)))
    assert len(str(refusal.value)) < 800


def test_data_with_no_classes_is_refused_and_a_stray_picture_named(train, classes):
    assert "subfolder of its own" in train(0, "--conditional", status=2).err
    draw_picture(99).save(classes / "cover.png")
    assert "cover.png: it is in no class" in train(0, "--conditional", "--data", classes).err


def test_classes_may_be_renamed_or_go_but_not_be_added(train, classes):
    flags = ["--conditional", "--data", classes]
    train(2, *flags, "--name", "whole")
    train(1, *flags)
    (classes / "daisy").rename(classes / "white")
    (classes / "roses").rename(classes / "zinnias")
    (classes / "tulips").rename(classes / "roses")
    assert "roses, white, zinnias stand in for tulips, daisy, roses" in train(2, *flags).out
    assert differing(saved().part("generator"), saved("whole").part("generator")) == []
    draw_pictures(classes / "ferns", [99])
    refusal = train(3, *flags, status=2).err
    assert "cannot take in ferns." in refusal
    assert "--name default-2 --init-from checkpoints/default" in refusal
    for name in ("ferns", "white"):
        shutil.rmtree(classes / name)
    train(3, *flags)
    assert saved().header.classes == ["daisy", "roses", "tulips"]


@pytest.mark.parametrize(
    ("pictures", "maps", "expected"),
    [
        (["a.jpg", "b.jpg", "c.jpg"], ["B.PNG", "a.png"], [1, 0, UNPAIRED]),
        (["cats/a.jpg", "dogs/b.jpg"], ["b.png", "a.png"], [1, 0]),
        (["x/cats/1.jpg", "x/dogs/1.jpg"], ["m/dogs/1.png", "m/cats/1.png"], [1, 0]),
        (["cats/1.jpg", "dogs/1.jpg"], ["1.png"], [UNPAIRED, UNPAIRED]),
        (["1.jpg", "old/1.jpg", "v1.2.jpg"], ["old/1.png", "1.png", "v1.png"], [1, 0, UNPAIRED]),
        (["caf\u00e9.jpg"], ["cafe\u0301.png"], [0]),
    ],
)
def test_maps_are_paired_by_name(pictures, maps, expected):
    assert pair(pictures, maps) == expected


@given(
    strategies.sets(strategies.sampled_from(["1", "2", "a/1", "a/3", "b/1", "a/b/1"]), min_size=1)
)
def test_a_copy_of_the_tree_always_pairs_whole(paths):
    pictures = [f"{path}.jpg" for path in sorted(paths)]
    maps = [f"zipped/{path}.png" for path in sorted(paths, reverse=True)]
    assert pair(pictures, maps) == list(reversed(range(len(paths))))


def test_pictures_with_no_map_are_named_before_training(train, own_pictures):
    maps = draw_maps(own_pictures)
    (maps / "3.png").unlink()
    flags = ["--data", own_pictures, "--guides", maps]
    assert "3.png: it has no map" in train(0, *flags).err
    assert saved().header.data_fingerprint["pictures"] == 9
    others = draw_pictures(Path("others"), [77])
    assert "No picture has a map" in train(0, *flags, "--guides", others, status=2).err
    train(0, "--name", "plain")
    assert "started without --guides" in train(1, *flags, "--name", "plain", status=2).err


def test_crops_and_mirrors_move_a_picture_and_its_map_alike():
    draw_pictures(Path("grey"), range(3), mode="L", size=(90, 60))
    batch, _ = batch_of(12, data=("grey",), guides="grey", mirror=True, dataset_aug_prob=0.7)
    assert np.array_equal(batch.pixels[..., :1], batch.guides)
    assert len(np.unique(batch.guides, axis=0)) > 6


def test_a_cut_out_is_its_own_map_and_padding_is_outside():
    draw_pictures(Path("cut"), range(2), mode="RGBA")
    batch, _ = batch_of(2, data=("cut",), guides="cut", transparent=True, fit="pad")
    assert np.abs(batch.pixels[..., 3:].astype(int) - batch.guides).max() <= 1


@pytest.mark.parametrize("name", AUGMENTATION_TYPES)
def test_augmentation_moves_a_guide_with_its_picture_or_not_at_all(name):
    torch.manual_seed(0)
    guides = torch.randn(4, 1, 16, 16)
    augmentation = Augmentation((name,), 1.0, target=0.6, every=4, ramp_images=1)
    images, moved = augmentation(guides.repeat(1, 3, 1, 1), guides)
    moves = name in ("blit", "geometry", "translation") or name.startswith("offset")
    torch.testing.assert_close(moved, images[:, :1] if moves else guides)


def test_a_contrastive_view_is_a_crop_of_the_picture():
    torch.manual_seed(0)
    across = torch.linspace(-1, 1, 32).expand(200, 1, 32, 32)
    _, seen = another_view(across.repeat(1, 3, 1, 1), across)
    spans = seen[:, 0, 16, -2] - seen[:, 0, 16, 1]
    assert 0.35 < (spans > 0).float().mean() < 0.65
    assert 0.8 < spans.abs().min() < 1 and 1.7 < spans.abs().max() < 2
