import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gantrain
from gantrain.inference.sampler import Sampler
from tests.models import TINY
from tests.support import draw_picture

CLASSES = ("blue", "red")


def tinted(seed, label):
    """A picture that even an untrained extractor can tell the class of."""
    tint = np.array([(0, 0, 128), (128, 0, 0)][label], np.uint8)
    return np.asarray(draw_picture(seed, (32, 32))) // 2 + tint


def draw_tinted(folder, start, counts, names=CLASSES):
    for label, (name, count) in enumerate(zip(names, counts, strict=True)):
        Path(folder, name).mkdir(parents=True)
        for number in range(count):
            seed = start + 2 * number + label
            Image.fromarray(tinted(seed, label)).save(Path(folder, name, f"{seed}.png"))


@pytest.fixture(scope="session")
def trained(tmp_path_factory, extractor):
    """An untrained run on 12 blue and 6 red pictures: the seeds 0, 2, ... and 1, 3, ..."""
    root = tmp_path_factory.mktemp("synthetic")
    draw_tinted(root / "data/train", 0, (12, 6))
    draw_tinted(root / "data/val", 100, (15, 15))
    folders = {"models_dir": root / "run/checkpoints", "results_dir": root / "run/samples"}
    own = {"conditional": True, "num_train_steps": 0, "num_image_tiles": 1, "extractor": extractor}
    gantrain.train(root / "data", **TINY | own | folders, cache_dir=root / "cache")
    return root


@pytest.fixture
def draws(trained, monkeypatch):
    """The run is here, and its generator draws what a function of the seed returns."""
    shutil.copytree(trained / "run", ".", dirs_exist_ok=True)

    def plant(picture=lambda seed: None):
        def pictures(self, seeds, truncation=1.0):
            planted = ((seed, picture(seed)) for seed in seeds)
            return (tinted(1000 + seed, seed % 2) if x is None else x for seed, x in planted)

        monkeypatch.setattr(Sampler, "pictures", pictures)

    return plant
