"""Guide maps of classes, of other shapes, and with other names."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gantrain.data.labels.conditions import UNPAIRED, pair
from gantrain.data.loader import open_loader
from gantrain.data.preprocess import Preprocessing
from gantrain.data.read import read_file
from gantrain.errors import UsageError
from tests.data.helpers import load, save, settings_of
from tests.support import draw_pictures


def stripes(*colours):
    return Image.fromarray(np.array([colours] * len(colours), "u1").repeat(96, 0).repeat(96, 1))


EQUALLY_BRIGHT = [(0, 0, 0), (0, 130, 0), (255, 0, 0)]


@pytest.mark.parametrize(
    ("colours", "mode", "seen"),
    [
        ([0, 1], "L", [0, 255]),
        ([0, 1, 7, 255], "L", [(0, 0, 0), (0, 0, 255), (0, 255, 0), (0, 255, 255)]),
        (EQUALLY_BRIGHT, "P", EQUALLY_BRIGHT),
        (EQUALLY_BRIGHT, "RGB", EQUALLY_BRIGHT),
        ([0, 100, 101, 255], "L", None),
        ([0, 50, 255], "L", None),
    ],
)
def test_classes_stay_apart_in_training_and_afterwards(colours, mode, seen):
    draw_pictures(Path("set"), range(2), size=(32, 32))
    for name, own in [("0", colours), ("1", colours[:2])]:
        save(f"maps/{name}.png", stripes(*own).quantize() if mode == "P" else stripes(*own))
    loader, batch = load("set", guides="maps")
    assert ("map_colours" in loader.resolved) == bool(seen)
    stored = asdict(settings_of("set", guides="maps", **loader.resolved))
    guides = Preprocessing.of_checkpoint(stored, 32, 3).of_guides()
    whole, part = (read_file(Path(f"maps/{name}.png"), guides) for name in "01")
    assert {whole.tobytes(), part.tobytes()} == set(map(bytes, batch.guides))
    middles = (32 * (np.arange(len(colours)) + 0.5) / len(colours)).astype(int)
    expected = np.reshape(seen or colours, (len(colours), -1))
    assert np.array_equal(whole[9, middles], expected)
    assert np.array_equal(part[9, [8, 24]], expected[:2])
    if seen and len(seen) > 2:
        assert len(np.unique(whole.reshape(-1, 3), axis=0)) == len(seen)


def test_maps_of_another_shape_stop_a_new_run_and_are_named_to_an_old_one(capsys):
    draw_pictures(Path("set"), range(2), size=(48, 48))
    draw_pictures(Path("maps"), range(2), size=(96, 48), mode="L")
    with pytest.raises(UsageError, match=r"png is 96x48, and its picture 48x48"):
        load("set", guides="maps")
    with open_loader(settings_of("set", guides="maps")) as loader:
        loader.announce(is_new_run=False)
    assert "96x48" in capsys.readouterr().err
    assert len(load("set", guides="maps", fit="stretch")[1].guides) == 2


@pytest.mark.parametrize(
    ("pictures", "maps", "expected"),
    [
        ("1.jpg 10.jpg 2.jpg", "10_mask.png 1_mask.png preview.png", [1, 0, UNPAIRED]),
        (
            "a_1_leftImg8bit.png b_1_leftImg8bit.png",
            "b_1_gtFine_ids.png a_1_gtFine_ids.png",
            [1, 0],
        ),
        ("img_1.jpg img_2.jpg", "mask_2.png mask_1.png", [1, 0]),
        ("cat.jpg dog.jpg", "dog.seg.png cat.seg.png", [1, 0]),
        ("/home/me/big_cat.jpg", "big_dog-gt.png big_cat-gt.png", [1]),
        ("1#0.png 1#1.png", "1m#1.png 1m#0.png", [1, 0]),
        ("cat_1.jpg cat_2.jpg", "dog_1.png dog_2.png", [UNPAIRED] * 2),
    ],
)
def test_an_ending_that_the_names_share_does_not_count(pictures, maps, expected):
    assert pair(pictures.split(), maps.split()) == expected
