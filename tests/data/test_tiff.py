import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from gantrain.errors import UsageError
from tests.data.helpers import as_set, load, noise, pictures_by_name, save

RGB = noise(32, 32, 3)
SCALES = {"u1": 1, "u2": 257, "f4": 1 / 255}


def write(array, name="a", planar=False, **options):
    Path("set").mkdir(exist_ok=True)
    if array.ndim == 3 and array.shape[2] <= 8:
        options["planarconfig"] = 2 if planar else 1
        array = np.moveaxis(array, 2, 0) if planar else array
    tifffile.imwrite(f"set/{name}.tif", array, **{"photometric": "minisblack"} | options)


def scaled(array, dtype):
    return (array.astype(float) * SCALES[dtype]).astype(dtype)


def only_picture(**flags):
    [picture] = pictures_by_name("set", **flags).values()
    return picture


@pytest.mark.parametrize("dtype", SCALES)
@pytest.mark.parametrize("photometric", ["rgb", "minisblack"])
@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"compression": "lzw", "predictor": True, "byteorder": ">"}]
)
def test_three_bands_are_colour_however_they_are_stored(dtype, photometric, planar, options):
    write(scaled(RGB, dtype), planar=planar, photometric=photometric, **options)
    assert np.array_equal(only_picture(), RGB)


def test_without_the_codecs_pillow_reads_what_it_can_and_the_extra_is_named(monkeypatch, capsys):
    write(scaled(RGB, "u2"), "colour", photometric="rgb", compression="lzw")
    write(scaled(RGB[..., 0], "u2"), "grey", compression="lzw", predictor=True)
    write(scaled(RGB, "u2"), "planar", planar=True, photometric="rgb", compression="lzw")
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    assert as_set(pictures_by_name("set").values()) == as_set([RGB, RGB[..., [0, 0, 0]]])
    assert 'pip install ".[tiff]"' in capsys.readouterr().err


@pytest.mark.parametrize("dtype", SCALES)
@pytest.mark.parametrize(
    ("bands", "photometric"), [(2, "minisblack"), (4, "rgb"), (7, "minisblack")]
)
def test_a_band_that_is_not_alpha_is_dropped_and_named(capsys, dtype, bands, photometric):
    shown = RGB if bands > 2 else RGB[..., :1]
    array = np.dstack([shown, np.full((32, 32, bands - shown.shape[2]), 3)])
    extras = [0] * (bands - (3 if photometric == "rgb" else 1))
    write(scaled(array, dtype), photometric=photometric, extrasamples=extras)
    for _ in ("decoded", "cached"):
        assert (only_picture() == shown).all()
        assert "In 1 picture, dropped the bands" in capsys.readouterr().out


@pytest.mark.parametrize("dtype", SCALES)
@pytest.mark.parametrize("kind", ["unassalpha", "assocalpha"])
def test_a_band_that_is_marked_as_alpha_is_alpha(dtype, kind):
    alpha = np.where(noise(32, 32, 1, seed=1) > 127, 255, 153)
    colours = RGB * alpha / 255 if kind == "assocalpha" else RGB
    array = np.dstack([colours, noise(32, 32), alpha])
    write(scaled(array, dtype), photometric="rgb", extrasamples=["unspecified", kind])
    assert np.allclose(only_picture(transparent=True), np.dstack([RGB, alpha]), atol=2)


@pytest.mark.parametrize(
    ("dtype", "filler"),
    [
        ("f4", "-9999"),
        ("f8", "-3.4028234663852886e+38"),
        ("f4", "nan"),
        ("i2", "-32768"),
        ("u2", "65535"),
    ],
)
def test_a_filler_value_is_a_gap(dtype, filler):
    ramp = np.linspace(0, 1, 32)[None].repeat(32, 0)
    for name, rows in [("coast", 8), ("sea", 32)]:
        heights = 400 + 600 * ramp
        heights[:rows] = float(filler)
        write(heights.astype(dtype), name, extratags=[(42113, "s", 0, filler)])
    pictures = pictures_by_name("set")
    assert np.allclose(pictures["coast.tif"][8:, :, 0], 255 * ramp[8:], atol=1)
    assert not pictures["coast.tif"][:8].any() and not pictures["sea.tif"].any()


@pytest.mark.parametrize("dtype", ["u1", "u2"])
@pytest.mark.parametrize("cache_gb", [0, 1])
def test_every_page_is_a_picture_but_no_thumbnail_or_pyramid_level(dtype, cache_gb):
    pages = noise(3, 32, 32)
    write(scaled(pages, dtype))
    write(scaled(pages[0, :20, :20], dtype), append=True, subfiletype=1)
    write(scaled(pages[0, ::2, ::2], dtype), append=True)
    for data in ("set", shutil.make_archive("set", "zip", "set")):
        pictures = pictures_by_name(data, cache_gb=cache_gb)
        names = ["a.tif", "a#page2.tif", "a#page3.tif"]
        assert len(pictures) == 3 and np.array_equal([pictures[n][..., 0] for n in names], pages)
    loader, batch = load("set", cut=16, guides="set", greyscale=True, cache_gb=cache_gb)
    assert len(set(loader.catalog.digests)) == 12 and np.array_equal(batch.pixels, batch.guides)


def test_a_stack_is_not_parsed_again_for_each_page(monkeypatch):
    write(noise(12, 32, 32), compression="lzw")
    opened, original = [], tifffile.TiffFile
    monkeypatch.setattr(tifffile, "TiffFile", lambda *a, **k: opened.append(1) or original(*a, **k))
    assert as_set(load("set", greyscale=True)[1].pixels) == as_set(noise(12, 32, 32))
    assert len(opened) == 2


def test_raw_files_are_named_and_their_thumbnails_unused(capsys):
    Path("set").mkdir()
    for name in ("a.NEF", "renamed.tif"):
        with tifffile.TiffWriter(f"set/{name}") as raw:
            raw.write(RGB, subfiletype=1, subifds=1)
            raw.write(noise(64, 64).astype("u2"), photometric="cfa")
    with pytest.raises(UsageError, match=r"(?s)renamed.tif: a camera's raw.*1 camera raw file"):
        load("set")
    save("set/a.jpg", Image.fromarray(RGB))
    assert list(pictures_by_name("set")) == ["a.jpg"] and "a.NEF" in capsys.readouterr().err
