"""Tiny runs that many tests read and none changes. Each is trained once, when first asked for."""

from contextlib import redirect_stdout
from functools import cache
from io import StringIO

import numpy as np
import pytest
from PIL import Image

import gantrain
from tests.support import draw_picture, draw_pictures

CLASSES = ["daisy", "roses", "tulips"]
TINY = {
    "image_size": 32,
    "network_capacity": 4,
    "fmap_max": 32,
    "batch_size": 4,
    "precision": "fp32",
    "device": "cpu",
    "num_workers": 0,
    "backbone": "none",
    "extractor": "none",
}


def draw_classes_and_masks(folder):
    for index, name in enumerate(CLASSES):
        seeds = range(4 * index, 4 * index + 4)
        draw_pictures(folder / "images" / name, seeds)
        draw_pictures(folder / "masks" / name, seeds, mode="L")
    draw_picture(99).save(folder / "photo.jpg")


@cache
def _trained(root, recipe, switches):
    name = "-".join([recipe, *switches])
    if not (root / "images").exists():
        draw_classes_and_masks(root)
    settings = {switch: True for switch in switches if switch != "guided"}
    if "guided" in switches:
        settings |= {"guides": root / "masks", "fit": "pad", "guide_kind": "mask"}
    with redirect_stdout(StringIO()):
        return gantrain.train(
            root / "images",
            **TINY | settings,
            recipe=recipe,
            name=name,
            models_dir=root / "checkpoints",
            results_dir=root / "samples",
            cache_dir=root / "cache",
            num_image_tiles=2,
            num_train_steps=3,
        ).checkpoint


@pytest.fixture
def model(tmp_path_factory):
    """`model("fast", "conditional", "guided")` is the path of such a run's last checkpoint."""
    root = tmp_path_factory.getbasetemp() / "models"
    return lambda recipe, *switches: _trained(root, recipe, switches)


both_recipes = pytest.mark.parametrize("kind", ["fast", "stylegan2"])


def pixels(picture):
    return np.asarray(picture if isinstance(picture, Image.Image) else Image.open(picture), int)


def tiles(picture, size=32):
    """[rows, columns, size, size, channels]."""
    whole = np.atleast_3d(pixels(picture))
    return whole.reshape(len(whole) // size, size, -1, size, whole.shape[2]).swapaxes(1, 2)


def gap(one, other):
    """The largest difference, in grey levels."""
    return np.abs(np.asarray(one, int) - np.asarray(other, int)).max()
