"""Picking samples, and finding a sample's nearest real picture."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from gantrain.evaluation.evaluator import open_evaluator
from gantrain.evaluation.picture_sets import pictures_of
from gantrain.evaluation.selection import best_and_varied, pick_best
from gantrain.runs import checkpoint
from tests.models import gap, pixels
from tests.support import draw_picture, draw_pictures

SQUARE = {"size": (32, 32)}


@pytest.fixture
def header(model, extractor):
    """Of a checkpoint whose data is the pictures 0 to 9."""
    stored = checkpoint.read_header(model("fast"))
    data = draw_pictures(Path("real"), range(10), **SQUARE)
    settings = stored.settings | {"data": [str(data)], "extractor": str(extractor)}
    return dataclasses.replace(stored, settings=settings)


def pictures(seeds):
    return [np.asarray(draw_picture(seed, **SQUARE)) for seed in seeds]


def test_the_pick_takes_one_from_each_good_cluster_and_no_outlier():
    points = torch.tensor([0.0, 0.1, 0.2, 10.0, 10.1, 20.0, 500.0, -500.0])[:, None]
    costs = torch.tensor([2.0, 1.0, 3.0, 6.0, 4.0, 5.0, 9.0, 8.0])
    assert best_and_varied(points, costs, 3) == [1, 4, 5]
    assert sorted(best_and_varied(torch.zeros(3, 1), torch.zeros(3), 5)) == [0, 1, 2]


def test_copies_of_training_pictures_are_never_picked(header):
    (a, b, c), flat = pictures(range(3)), np.zeros((32, 32, 3), np.uint8)
    chosen, copies = pick_best(header, iter([a, flat, b, flat + 255, c]), 4)
    assert sorted(chosen) == [1, 3] and copies == 3
    assert pick_best(header, pictures([0, 1]), 1) == ([], 2)


def test_without_the_data_the_pick_says_so_and_avoids_repeats(header, capsys):
    header.settings["data"] = ["gone"]
    seeds = [7, 7, 7, 8, 9, 9]
    chosen, copies = pick_best(header, pictures(seeds), 3)
    assert sorted(seeds[index] for index in chosen) == [7, 8, 9] and copies is None
    assert "cannot be excluded" in capsys.readouterr().err


def test_the_nearest_real_picture_is_found_and_named(header):
    (original, other) = pictures([4, 100])
    with open_evaluator(header, num_workers=0) as evaluator:
        copy, new = evaluator.nearest(original ^ 1), evaluator.nearest(other)
    assert (copy.name, copy.is_copy, gap(copy.picture, original)) == ("4.png", True, 0)
    assert not new.is_copy and new.distance_ratio > copy.distance_ratio


def test_pairs_of_pixel_art_are_enlarged_with_hard_edges(header):
    fakes = pictures([100, 101])
    with open_evaluator(header, num_workers=0) as evaluator:
        evaluation = evaluator.evaluate_pictures(pictures_of(fakes.__getitem__, range(2)), 10)
        dataclasses.replace(evaluation, pixel_art=True).write_nearest_pairs(Path("pairs.png"))
    tile = pixels(Image.open("pairs.png").convert("RGB"))[:96, :96]
    assert min(gap(tile, fake.repeat(3, 0).repeat(3, 1)) for fake in fakes) == 0
