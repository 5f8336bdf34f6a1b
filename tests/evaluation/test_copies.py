"""The copying check."""

import io
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from gantrain.evaluation import pixel_search
from gantrain.evaluation.copies import Examined
from gantrain.evaluation.evaluator import Evaluator
from gantrain.evaluation.pixel_search import PixelIndex
from gantrain.reporting import advice
from tests.support import catalog_of, draw_picture, draw_pictures

CPU = torch.device("cpu")


def texture(seed, size, grain=8):
    coarse = np.random.default_rng(seed).integers(0, 256, (size[1] // grain, size[0] // grain, 3))
    return Image.fromarray(coarse.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)


def disguises(picture):
    picture.save(jpeg := io.BytesIO(), "JPEG", quality=60)
    shifted = np.roll(np.asarray(picture), (1, -1), (0, 1))
    darker = ImageEnhance.Brightness(picture).enhance(0.7).filter(ImageFilter.GaussianBlur(1))
    return list(map(np.asarray, (picture, ImageOps.mirror(Image.open(jpeg)), shifted, darker)))


def test_a_copy_of_any_training_picture_is_found_though_it_was_not_scored(extractor, monkeypatch):
    monkeypatch.setattr(pixel_search, "_WINDOWS_AT_ONCE", 7)
    catalog = catalog_of(draw_pictures(Path("real"), range(30), size=(32, 32)))
    check = Evaluator(catalog, CPU, extractor=str(extractor)).copies
    copies = disguises(Image.fromarray(catalog.picture(29)))
    matches = check.match(check.examine(copies), real_count=5)
    assert matches.is_copy.all() and {check.position(matches, n) for n in range(4)} == {29}
    assert np.array_equal(check.picture(matches, 1), catalog.picture(29))

    new = [np.asarray(draw_picture(seed, (32, 32))) for seed in range(100, 150)]
    assert check.pixels.originals([*new, new[0] * 0]) == [None] * 51


@pytest.mark.parametrize(("size", "crop"), [(32, 32), (32, 64), ("48x24", 48)])
def test_a_copy_of_any_crop_is_found(size, crop):
    Path("real").mkdir()
    for seed, shape in enumerate([(300, 211), (70, 64)]):
        texture(seed, shape).save(f"real/{seed}.png")
    catalog = catalog_of("real", image_size=size, crop_size=crop)
    index, (width, height) = PixelIndex(catalog, CPU), catalog.preprocessing.window
    random = np.random.default_rng(0)
    for position in (0, 1):
        room = np.array(catalog.uncropped_size(position)) - (width, height)
        for left, top in [(0, 0), room.tolist(), *random.integers(0, room + 1, (4, 2)).tolist()]:
            copy = catalog.crop(position, (left, top, left + width, top + height))
            for found in index.originals(disguises(Image.fromarray(copy))):
                assert found.position == position
                assert np.abs(np.subtract(found.corner, (left, top))).max() <= 4
    new = [np.asarray(texture(seed, catalog.preprocessing.size)) for seed in range(10, 40)]
    assert index.originals(new) == [None] * 30


def test_held_out_pictures_say_how_near_a_new_picture_comes(extractor):
    """Each training picture has a twin, so by their spacing hardly anything is near."""
    for seed in range(12):
        picture = np.asarray(draw_picture(seed, (32, 32)))
        for twin in (0, 1):
            Path("real").mkdir(exist_ok=True)
            Image.fromarray(picture ^ twin).save(f"real/{seed}_{twin}.png")
    catalog = catalog_of("real")
    held_out = catalog_of(draw_pictures(Path("new"), range(50, 70), size=(32, 32)))
    found = {}
    for name, other in (("alone", None), ("measured", held_out)):
        opener = {"open_held_out": lambda other=other: nullcontext(other)}
        check = Evaluator(catalog, CPU, extractor=str(extractor), **opener).copies
        features = check.examine([catalog.picture(0) ^ 7]).features
        is_copy = check.match(Examined(features, [None]), 24).is_copy.item()
        found[name] = is_copy, check.held_out_copies(24)
    assert found["alone"] == (False, None)
    assert found["measured"][0] and 0 <= found["measured"][1] < 0.5


def test_the_warning_allows_for_what_held_out_pictures_do():
    assert advice.copying({"copies": 0.3})
    assert not advice.copying({"copies": 0.3, "held_out_copies": 0.2})
    assert "against 20%" in advice.copying({"copies": 0.5, "held_out_copies": 0.2}).message
