"""Scores and the report for runs that are not square photographs."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

import gantrain
from tests.models import pixels
from tests.support import draw_picture, draw_pictures

QUIET = "--extractor", "none", "--num-image-tiles", 2


def test_a_wide_run_is_scored_and_reported(train, metrics):
    train(0, *QUIET, "--image-size", "45x17", "--transparent")
    result = json.loads(metrics("--num-images", 4, "--json").out)
    assert result["real_count"] == 10 and result["variety"] > 0
    assert pixels("samples/default/nearest_0.png").shape[:2] == (2 * 17, 4 * (45 + 1))
    assert 'width="90" height="34"' in Path(result["report"]).read_text("utf-8")


def test_a_run_on_crops_of_one_photograph_is_scored_against_the_same_crops(train, metrics):
    draw_picture(0, (300, 200)).save("wall.png")
    train(0, *QUIET, "--data", "wall.png", "--crop-size", 32)
    words = "--num-images", 4, "--num-reals", 20, "--json"
    first, again = (json.loads(metrics(*words, "--clear-fid-cache").out) for _ in range(2))
    assert first["real_count"] == 20 and first["real_against_real"]["fd"] > 0
    assert (first["data"], first["fd"]) == (again["data"], again["fd"])


def test_the_pairs_and_the_report_of_pixel_art_have_only_its_colours(train, metrics):
    sprites = draw_pictures(Path("sprites"), range(6), size=(16, 16))
    palette = "--pixel-art", "--palette", "ff0000,0000ff,00ff00"
    train(0, *QUIET, "--data", sprites, "--image-size", 16, *palette)
    report = Path(json.loads(metrics("--num-images", 4, "--json").out)["report"]).read_text("utf-8")
    assert "image/jpeg" not in report and report.count('class="grid pixel-art"') == 3

    pairs = np.asarray(Image.open("samples/default/nearest_0.png"))
    colours = set(map(tuple, pairs[pairs[..., 3] > 0][:, :3].tolist()))
    assert len(pairs) == 2 * 96 and colours == {(255, 0, 0), (0, 255, 0), (0, 0, 255)}


def test_arrays_are_scored_like_folders(extractor):
    reals = np.stack([draw_picture(seed, (24, 16)) for seed in range(8)])
    result = gantrain.score(data=reals, fake=reals[:4], extractor=extractor, num_workers=0)
    assert (result["real_count"], result["fake_count"]) == (8, 4)
    assert result["image_size"] == "24x16" and result["copies"] == 1
