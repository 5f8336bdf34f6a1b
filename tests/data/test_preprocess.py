"""Sizes, fitting, random crops and sprite sheets."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, strategies
from PIL import Image

from gantrain.config.data import stored_data_settings
from gantrain.config.size import Size, image_size
from gantrain.data.opening import open_catalog
from gantrain.data.preprocess import Preprocessing
from gantrain.data.read import read_file, typical_size
from gantrain.errors import UsageError
from tests.data.helpers import as_set, load, noise, pictures_by_name, save, settings_of
from tests.support import draw_picture, draw_pictures


def views(image, count, **flags):
    image.save("picture.png")
    return load("picture.png", count, **flags)[1].pixels


def framed(image, **flags):
    return views(image, 1, **flags)[0]


def test_transparency_goes_on_white_or_is_trained():
    picture = Image.new("RGBA", (32, 32), (0, 200, 0, 0))
    picture.paste((255, 0, 0, 128), (0, 0, 16, 32))
    assert framed(picture)[0, [0, -1]].tolist() == [[255, 127, 127], [255, 255, 255]]
    assert framed(picture, transparent=True)[0, [0, -1]].tolist() == [[255, 0, 0, 128], [0] * 4]
    assert framed(picture, greyscale=True)[0, [0, -1]].tolist() == [[165], [255]]


@pytest.fixture
def flag():
    """Red, green and blue squares side by side."""
    return Image.fromarray(255 * np.eye(3, dtype=np.uint8)[None].repeat(96, 0).repeat(96, 1))


def test_fits(flag):
    assert framed(flag)[16, [3, 16, 28]].argmax(1).tolist() == [1, 1, 1]
    assert framed(flag, fit="stretch")[0, [3, 16, 28]].argmax(1).tolist() == [0, 1, 2]
    padded = framed(flag, fit="pad")
    assert padded[16, [3, 16, 28]].argmax(1).tolist() == [0, 1, 2] and (padded[:10] == 255).all()
    assert (framed(flag, fit="pad", transparent=True)[:10] == 0).all()


def test_random_crops_roam_the_whole_picture_and_mirroring_flips_half(flag):
    assert set(views(flag, 30, dataset_aug_prob=1)[:, 16, 16].argmax(1)) == {0, 1, 2}
    lefts = views(flag, 40, mirror=True, fit="stretch")[:, 0, 0].argmax(1).tolist()
    assert set(lefts) == {0, 2} and 10 < lefts.count(0) < 30


@given(
    strategies.tuples(strategies.integers(1, 400), strategies.integers(1, 400)),
    strategies.sampled_from(["crop", "pad", "stretch"]),
    strategies.sampled_from([0, 1]),
    strategies.sampled_from([(32, 32), (45, 17), (16, 128)]),
    strategies.sampled_from([None, None, 9, 70]),
    strategies.booleans(),
)
def test_any_shape_becomes_any_size_in_its_own_colour(shape, fit, zoom, size, crop, pixel_art):
    flags = {"image_size": size, "crop_size": crop, "dataset_aug_prob": zoom, "cache_gb": 0}
    flags["palette"] = "0a5ac8,ffffff"
    picture = framed(Image.new("RGB", shape, (10, 90, 200)), fit=fit, pixel_art=pixel_art, **flags)
    assert picture.shape == (size[1], size[0], 3)
    assert picture[(size[1] - 1) // 2, (size[0] - 1) // 2].tolist() == [10, 90, 200]


def test_a_wide_size_crops_and_pads_to_its_own_shape(flag):
    assert framed(flag, image_size="48x16")[8, [2, 24, 45]].argmax(1).tolist() == [0, 1, 2]
    assert (framed(flag, image_size="16x48")[..., 1] == 255).all()
    padded = framed(flag, image_size="96x16", fit="pad")
    assert (padded[:, :24] == 255).all() and padded[8, [26, 48, 70]].argmax(1).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("typed", "stored"), [("96", 96), (96.0, 96), ("160X90", "160x90"), ((64, 64), 64)]
)
def test_sizes_are_stored_in_one_form(typed, stored):
    assert image_size(typed) == stored


@given(strategies.integers(0, 10**5), strategies.integers(0, 3000))
def test_a_refused_size_names_one_that_works(width, height):
    is_valid = min(width, height) >= 16 and max(width, height) <= min(2048, 8 * min(width, height))
    if is_valid:
        assert Size.of(image_size(f"{width}x{height}")) == (width, height)
        return
    with pytest.raises(ValueError, match="such as") as refusal:
        image_size(f"{width}x{height}")
    suggested = str(refusal.value).split()[-1]
    assert str(image_size(suggested)) == suggested


def test_the_key_in_released_scores_is_unchanged_and_new_settings_change_it():
    stored = {"data": ["x"], "image_size": 64, "fit": "pad"}
    assert Preprocessing.of(stored_data_settings(stored)).key == (
        "Framing(size=64, fit='pad', greyscale=False, transparent=False, random_crops=False, "
        "is_guide=False)"
    )
    changes = [{}, {"crop_size": 64}, {"cut": 8}, {"pixel_art": True}, {"value_range": "0,9"}]
    assert len({Preprocessing.of(stored_data_settings(stored | c)).key for c in changes}) == 5


def test_a_checkpoints_preprocessing_reads_a_picture_as_training_did(flag):
    flags = {"fit": "pad", "pixel_art": True, "palette": "ff0000,0000ff,ffffff"}
    trained = framed(flag, image_size="40x24", **flags)
    preprocessing = Preprocessing.of_checkpoint({"data": ["x"], **flags}, (40, 24), 3)
    assert np.array_equal(read_file(Path("picture.png"), preprocessing), trained)
    assert typical_size(["picture.png"]) == (288, 96)


@pytest.mark.parametrize(
    ("sizes", "flags", "hint"),
    [
        ([(160, 90)], {"image_size": 64}, "44% off the typical picture. --image-size 88x48 fits"),
        ([(160, 90), (90, 160)], {}, "--fit pad keeps"),
        ([(120, 90)], {}, None),
        ([(160, 90)], {"fit": "pad"}, None),
        ([(160, 90)], {"image_size": "48x32"}, None),
    ],
)
def test_a_square_that_crops_much_names_the_size_that_fits(capsys, sizes, flags, hint):
    for number, size in enumerate(sizes):
        draw_pictures(Path("wide"), range(3 * number, 3 * number + 3), size=size)
    loader, _ = load("wide", **flags)
    said = capsys.readouterr().out
    assert hint in said if hint else "typical picture" not in said
    loader.announce(is_new_run=False)
    assert "typical picture" not in capsys.readouterr().out


@pytest.fixture
def ramps():
    """Each pixel's red and green are its coordinates."""
    y, x = np.mgrid[:200, :250]
    return Image.fromarray(np.dstack([x, y, 0 * x]).astype(np.uint8))


@pytest.mark.parametrize("cache_gb", [0, 1])
def test_crops_keep_the_pictures_own_scale_and_cover_it(ramps, cache_gb):
    crops = views(ramps, 200, crop_size=32, image_size="32x16", cache_gb=cache_gb)
    corners = crops[:, 0, 0, :2].tolist()
    for crop, (left, top) in zip(crops, corners, strict=True):
        assert np.array_equal(crop, ramps.crop((left, top, left + 32, top + 16)))
    assert np.ptp(corners, axis=0).tolist() > [200, 170] and len(as_set(crops)) > 190


@pytest.mark.parametrize("crop_size", [16, 96])
def test_a_crop_of_another_size_is_resized(ramps, crop_size):
    crops = views(ramps, 8, crop_size=crop_size).astype(int)
    spans = crops[:, -1, -1, :2] - crops[:, 0, 0, :2]
    assert np.abs(spans - crop_size * 31 / 32).max() <= 2


def test_crops_take_the_same_part_of_a_map_of_another_resolution(ramps):
    save("photos/a.png", ramps)
    save("maps/a.png", ramps.getchannel("R").resize((125, 100)))
    _, batch = load("photos", 16, guides="maps", crop_size=32, mirror=True, dataset_aug_prob=0.5)
    assert np.abs(batch.pixels[..., :1].astype(int) - batch.guides).max() <= 2
    assert batch.epoch_length == 250 * 200 // 32**2


def test_scores_get_many_distinct_crops_that_never_change(ramps):
    save("photos/a.png", ramps)
    save("photos/b.png", Image.fromarray(noise(33, 34, 3)))
    with open_catalog(settings_of("photos", crop_size=32)) as catalog:
        references = catalog.references()
        crops = [references.picture(row) for row in range(300)]
        index = catalog.names().index("a.png")
        assert np.array_equal(catalog.whole_picture(index), ramps)
        assert np.array_equal(catalog.crop(index, (5, 9, 37, 41)), ramps.crop((5, 9, 37, 41)))
    assert len(as_set(crops)) == 300 and set(references.indices[:2]) == {0, 1}
    assert len(set(references.digests)) == len(references.digests) > 4000
    with open_catalog(settings_of("photos", crop_size=32, seed=1, cache_gb=0)) as catalog:
        assert np.array_equal(catalog.references().digests, references.digests)
        assert np.array_equal(catalog.references().picture(299), crops[299])


@pytest.mark.parametrize("background", [(0, 0, 0, 0), (0, 128, 128, 255)])
def test_a_sheet_is_cut_into_its_sprites_without_the_empty_cells(capsys, background):
    sheet, sprites = Image.new("RGBA", (3 * 16 + 5, 2 * 24), background), []
    for index in (0, 2, 3, 4):
        sprite = Image.new("RGBA", (16, 24), background if index < 4 else (200, 0, 0, 255))
        if index < 4:  # The last one is a flat tile.
            sprite.paste(draw_picture(index, (9, 9)), (3, 3))
        sheet.paste(sprite, (16 * (index % 3), 24 * (index // 3)))
        sprites.append(np.asarray(sprite))
    save("sheets/hero.png", sheet)
    save("sheets/icon.png", draw_picture(0, (8, 8)))
    for _ in ("decoded", "cached"):
        _, batch = load("sheets", cut="16x24", image_size="16x24", transparent=True)
        assert len(batch.pixels) == 4 and as_set(batch.pixels) == as_set(sprites)
        out, err = capsys.readouterr()
        assert (
            "2 empty cells" in out and "don't divide hero.png" in err and "icon.png: at 8x8" in err
        )


def test_a_strip_names_the_flag_that_cuts_it_and_maps_are_cut_alike(capsys):
    draw_picture(0, (320, 16), "L").save("strip.png")
    load("strip.png")
    assert "--cut 16x16" in capsys.readouterr().err
    _, batch = load("strip.png", cut=16, guides="strip.png", cache_gb=0)
    assert len(as_set(batch.pixels)) == 20 and np.array_equal(batch.pixels[..., :1], batch.guides)
    assert "strip of sprites" not in capsys.readouterr().err


def test_too_many_cells_are_refused(monkeypatch):
    monkeypatch.setattr("gantrain.data.sources.base.MAX_PICTURES", 100)
    draw_picture(0).save("sheet.png")
    with pytest.raises(UsageError, match="120 pictures, past the limit of 100"):
        pictures_by_name("sheet.png", cut=4)
