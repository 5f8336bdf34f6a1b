import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from gantrain.inference.sampler import as_bytes
from tests.support import checkpoints_of, files_under


def pixels(path):
    return np.asarray(Image.open(path), int)


def test_seeds_give_the_same_pictures_alone_in_a_range_and_in_previews(gantrain, recipe):
    gantrain(*recipe, "--num-train-steps", 2)
    model = ["generate", "--load-from", shutil.move(checkpoints_of().path(1), "alone.safetensors")]
    gantrain(*model, "--seeds", "0-40,99", "--trunc-psi", 1, "--out", "range")
    gantrain(*model, "--seeds", 1, "--trunc-psi", 1, "--out", "single")
    assert {path.name for path in Path("range").iterdir()} == {
        f"seed_{seed}.png" for seed in (*range(41), 99)
    }
    tile = pixels("samples/default/model_1.png")[:32, 32:64]
    for folder in ("range", "single"):
        assert np.abs(pixels(f"{folder}/seed_1.png") - tile).max() <= 1
    assert np.abs(pixels("range/seed_2.png") - tile).max() > 10

    def variety(psi):
        gantrain(*model, "--trunc-psi", psi, "--num-image-tiles", 3, "--out", f"{psi}.png")
        return pixels(f"{psi}.png").reshape(3, 32, 3, 32, 3).std((0, 2)).mean()

    assert variety(0) < 0.1 < variety(0.5) < variety(1)


@pytest.mark.parametrize(
    ("flags", "mode"),
    [
        ("", "RGB"),
        ("--transparent", "RGBA"),
        ("--greyscale", "L"),
        ("--greyscale --transparent", "LA"),
    ],
)
def test_a_grid_has_the_models_channels(gantrain, recipe, flags, mode):
    gantrain(*recipe, *flags.split(), "--num-train-steps", 1)
    grid = Image.open(gantrain("generate").out.split()[-1])
    assert (grid.mode, grid.size) == (mode, (256, 256))


def test_nearly_clear_becomes_clear_and_nearly_opaque_opaque():
    grey, alpha = as_bytes(torch.tensor([-0.9, 0, 0.9]).expand(1, 2, 1, 3))[0, 0].T
    assert (grey.tolist(), alpha.tolist()) == ([13, 128, 242], [0, 128, 255])


def test_nothing_is_overwritten(gantrain, train):
    train(1)
    assert gantrain("generate").out != gantrain("generate").out
    gantrain("generate", "--seeds", "1-2", "--out", "out")
    gantrain("generate", "--seeds", "1-3", "--out", "out")
    Path("out/seed_9.png").write_text("mine")
    before = files_under("out")
    for clash in (["--seeds", "4-9"], ["--seeds", "0-1", "--load-from", 0]):
        assert "another --out" in gantrain("generate", *clash, "--out", "out", status=2).err
    assert files_under("out") == before and len(before) == 4


def test_a_file_that_is_no_checkpoint(gantrain, pictures):
    refusal = gantrain("generate", "--load-from", pictures / "0.png", status=2).err
    assert "no gantrain checkpoint" in refusal
