"""A guided run, from its first command to its previews and scores."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import gantrain as api
from gantrain.networks.fast.generator import FastGenerator
from gantrain.recipes import Fast
from tests.data.helpers import load
from tests.models import TINY, pixels, tiles
from tests.support import checkpoints_of, draw_maps, draw_pictures, log_rows, saved

QUIET = ("--extractor", "none")


def test_previews_and_scores_are_of_held_out_pairs(train, gantrain, extractor):
    data = draw_pictures(Path("set"), range(24))
    flags = ["--data", data, "--guides", "gray", "--hold-out", 0.3, "--extractor", extractor]
    said = train(2, *flags, "--calculate-fid-num-images", 16).out
    assert "pairs are held out" in said and "following" in said

    pairs = load(data, guides="grey", hold_out=0.3)[0].held_out
    guide, one, other, target = tiles("samples/default/model_1.png")[0, :4]
    assert np.array_equal(guide[..., :1], pairs.guides[0]) and np.array_equal(
        target, pairs.targets[0]
    )
    assert np.array_equal(tiles("samples/default/reals.png")[0, :2], [guide, target])
    assert not np.array_equal(one, other)
    assert np.median(np.abs(one @ (0.299, 0.587, 0.114) - guide[..., 0])) < 1  # It only colours.
    assert "Following: " in Path("samples/default/report.html").read_text()

    following = json.loads(gantrain("metrics", "--num-images", 16, "--json").out)["following"]
    assert f"following {following:.2f}" in said


@pytest.mark.parametrize(("share", "expected"), [(1, 1), (0, 0)])
def test_following_is_1_for_the_targets_and_0_for_one_picture(
    train, extractor, pictures, monkeypatch, share, expected
):
    monkeypatch.setattr(
        FastGenerator,
        "synthesize",
        lambda own, ws, guides: share * guides + 0 * own.render(ws, guides),
    )
    flags = ["--guides", pictures, "--hold-out", 0.5, "--extractor", extractor]
    train(1, *flags, "--calculate-fid-num-images", 16)
    [score] = checkpoints_of().score_rows(1)
    assert score["following"] == pytest.approx(expected, abs=0.01)


def test_results_learn_to_follow_guides_that_they_never_saw(train):
    data = draw_pictures(Path("set"), range(96), size=(16, 16))
    train(2, *QUIET, "--data", data, "--guides", data, "--image-size", 16, "--init-from", "none")
    guide, one, _, target = np.moveaxis(tiles("samples/default/model_1.png", 16)[:2, :4], 1, 0)
    assert np.array_equal(guide, target)
    assert np.corrcoef(one.ravel(), target.ravel())[0, 1] > 0.7
    assert log_rows()[-1]["pair_pixel_loss"] > 0

    generator = api.load_generator("checkpoints/default")
    assert generator(torch.zeros(1, 64) + 1, guides=torch.zeros(1, 3, 16, 16)).shape == (
        1,
        3,
        16,
        16,
    )


@pytest.mark.parametrize("recipe_name", ["stylegan2", "r3gan"])
def test_the_other_recipes_take_guides_in_colour_too(train, pictures, recipe_name):
    train(1, *QUIET, "--recipe", recipe_name, "--guides", pictures, "--aug-prob", 1)
    assert saved().arrays["generator_ema.example_guides"].shape[1] == 3


def test_a_users_recipe_gets_grey_guides_unless_it_asks(pictures):
    class Own(Fast):
        pass

    for name, asked, channels in (("a", {}, 1), ("b", {"guide_kind": "colour"}, 3)):
        api.train(
            pictures, **TINY | asked, recipe=Own, attn_data=pictures, name=name, num_train_steps=0
        )
        assert saved(name).arrays["generator_ema.example_guides"].shape[1] == channels


def test_a_folder_called_edges_is_a_folder_but_not_to_a_run_that_makes_its_own(train, pictures):
    train(0, *QUIET, "--guides", "edges", "--name", "made")
    draw_maps(pictures, Path("edges"))
    train(0, *QUIET, "--attn-data", "edges", "--name", "read")
    train(1, *QUIET, "--guides", "edges", "--name", "made")
    assert saved("made").header.settings["guides"] == "edges"
    assert saved("read").header.settings["guides"] == str(Path("edges").absolute())
    assert "must go on so" in train(2, "--guides", "grey", "--name", "made", status=2).err


def test_an_export_reads_sketches_as_its_run_does(train, gantrain, pictures):
    train(1, *QUIET, "--guides", "edges")
    gantrain("export", "--out", "model.safetensors")
    sketch = ["--guides", pictures / "0.png"]
    gantrain("generate", *sketch, "--out", "run")
    gantrain("generate", *sketch, "--out", "export", "--load-from", "model.safetensors")
    assert np.array_equal(pixels("run/0.png"), pixels("export/0.png"))
