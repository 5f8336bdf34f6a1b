"""Pictures of more than 8 bits, and the warnings about pictures that come out wrong."""

from pathlib import Path

import numpy as np
import png as pypng
import pydicom
import pytest
import tifffile
from PIL import Image

from tests.data.helpers import load, noise, pictures_by_name, save
from tests.support import draw_picture, saved

RAMP = np.linspace(0, 1, 32 * 32).reshape(32, 32)
RAMP_8_BITS = 255 * RAMP[..., None]


def write_tiffs(arrays, folder="deep", **options):
    Path(folder).mkdir(exist_ok=True)
    for name, array in arrays.items():
        tifffile.imwrite(f"{folder}/{name}.tif", array, **options)
    return folder


def error(picture, expected):
    return np.abs(picture - expected).max()


@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [
        *(("u2", 0, white) for white in (255, 1023, 2500, 4095, 16383, 65535)),
        *(("i2", -1000, 1000), ("u2", 29000, 31000), ("i4", 0, 10**6), ("i1", -100, 100)),
        *(("f4", 0, 1), ("f4", -1, 1), ("f4", 0, 255), ("f8", 0, 0.003), ("f2", -5, 40)),
    ],
)
def test_one_range_serves_the_set_despite_hot_pixels(dtype, black, white):
    bright, dark = (black + (white - black) * RAMP * level for level in (1, 0.25))
    hot = dark.copy()
    hot[5, :6] = min(20 * white, np.iinfo(dtype).max) if dtype[0] != "f" else 20 * white
    arrays = {"bright": bright, "dark": dark, "hot": hot}
    pictures = pictures_by_name(write_tiffs({n: a.astype(dtype) for n, a in arrays.items()}))
    assert error(pictures["bright.tif"], RAMP_8_BITS) <= 2
    assert error(pictures["dark.tif"], RAMP_8_BITS / 4) <= 2


def test_overshoot_and_nan_leave_the_unit_range_and_each_kind_has_its_own(capsys):
    holes = np.where(RAMP < 0.2, np.nan, RAMP)
    floats = {"unit": RAMP, "over": 1.02 * RAMP, "holes": holes}
    write_tiffs({name: array.astype("f4") for name, array in floats.items()})
    write_tiffs({dtype: (255 * RAMP).round().astype(dtype) for dtype in ("u1", "u2")})
    assert load("deep")[0].resolved == {"value_range": "float=0,1;uint16=0,255"}
    assert "3 pictures with float samples, 0 is black and 1 is white" in capsys.readouterr().out
    pictures = pictures_by_name("deep")
    assert all(error(picture[8:], RAMP_8_BITS[8:]) <= 6 for picture in pictures.values())


def test_two_scales_in_one_sample_type_are_named(capsys):
    load(write_tiffs({"a": (255 * RAMP).astype("u2"), "b": (65535 * RAMP).astype("u2")}))
    warning = capsys.readouterr().err
    assert "a.tif (0 to 255)" in warning and "b.tif (0 to 65535)" in warning


@pytest.mark.parametrize("format", ["png", "png LA", "tif", "big-endian", "zip", "planar", "float"])
def test_deep_colour_keeps_its_low_bits(format):
    expected = noise(32, 32, 3)
    samples = (expected / 255 * 1023).round().astype("u2")
    if format.startswith("png"):
        if is_grey := format.endswith("LA"):
            samples, expected = np.dstack([samples[..., 0], 0 * RAMP + 65535]), expected[..., :1]
        with Path("deep").open("wb") as file:
            writer = pypng.Writer(32, 32, greyscale=is_grey, alpha=is_grey, bitdepth=16)
            writer.write(file, samples.astype(int).reshape(32, -1).tolist())
    elif format == "planar":
        tifffile.imwrite("deep", np.moveaxis(samples, 2, 0), photometric="rgb", planarconfig=2)
    else:
        options = {"big-endian": {"byteorder": ">"}, "zip": {"compression": "zlib"}}.get(format, {})
        tifffile.imwrite(
            "deep", samples / 1023 if format == "float" else samples, photometric="rgb", **options
        )
    assert np.array_equal(pictures_by_name("deep")["deep"], np.broadcast_to(expected, (32, 32, 3)))


def write_dicom(path, samples, photometric="MONOCHROME2", more=(), **elements):
    dicom = pydicom.Dataset()
    dicom.SOPClassUID, dicom.Modality = pydicom.uid.CTImageStorage, "CT"
    dicom.set_pixel_data(samples, photometric, 8 * samples.itemsize)
    dicom.update(elements)
    dicom.update(more or {})
    Path(path).parent.mkdir(exist_ok=True)
    dicom.save_as(path, enforce_file_format=True)


def test_dicom_is_rescaled_and_inverted(capsys, monkeypatch):
    units = (2000 * RAMP - 1000).round()
    write_dicom("ct/IM1", units.astype("i2"))
    write_dicom(
        "ct/2.dcm", (2 * units + 2048).astype("u2"), RescaleSlope=0.5, RescaleIntercept=-1024
    )
    write_dicom("ct/inverted.dcm", (-units).astype("i2"), "MONOCHROME1")
    Path("ct/cut.dcm").write_bytes(Path("ct/IM1").read_bytes()[:-500])
    pictures = pictures_by_name("ct")
    assert len(pictures) == 3 and all(error(p, RAMP_8_BITS) <= 1 for p in pictures.values())
    out, err = capsys.readouterr()
    assert "-1000 is black and 1000 is white" in out and "cut.dcm: damaged" in err

    save("ct/photo.png", draw_picture(0))
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    load("ct", cache_dir="fresh")
    assert (
        '4 DICOM pictures. To read DICOM, run `pip install ".[dicom]"`' in capsys.readouterr().err
    )


@pytest.mark.parametrize("dtype", ["u1", "u2"])
def test_dicom_padding_is_black_even_where_low_values_are_white(dtype):
    samples = (20 + 235 * RAMP).astype(dtype)
    samples[:4], samples[4:8] = 0, 5
    padding = pydicom.Dataset()
    padding.add_new("PixelPaddingValue", "US", 0)
    padding.add_new("PixelPaddingRangeLimit", "US", 5)
    write_dicom("xray/1", samples, "MONOCHROME1", padding)
    picture = pictures_by_name("xray")["1"]
    assert not picture[:8].any() and picture[8].min() > 150


@pytest.mark.parametrize("is_shared", [True, False])
def test_every_frame_of_an_enhanced_dicom_is_rescaled(is_shared):
    def group(intercept):
        item, line = pydicom.Dataset(), pydicom.Dataset()
        line.RescaleSlope, line.RescaleIntercept = 1, intercept
        item.PixelValueTransformationSequence = [line]
        return item

    units, offsets = (2000 * RAMP - 1000).round(), [1024, 1024 if is_shared else 3000]
    groups = {"PerFrameFunctionalGroupsSequence": [group(-offset) for offset in offsets]}
    groups = {"SharedFunctionalGroupsSequence": [group(-1024)]} if is_shared else groups
    write_dicom("ct/1", np.array([units + offsets[0], units.T + offsets[1]], "u2"), **groups)
    pictures = pictures_by_name("ct", value_range="-1000,1000")
    assert error(pictures["1"], RAMP_8_BITS) <= 1
    assert error(pictures["1#page2"], RAMP_8_BITS.swapaxes(0, 1)) <= 1


def test_a_stored_range_that_clips_most_pictures_is_named(capsys):
    load(write_tiffs({"a": (4095 * RAMP).astype("u2")}), value_range="uint16=0,1023")
    assert "--value-range auto" in capsys.readouterr().err


def test_the_flag_overrides_the_range_and_the_cache_follows():
    write_tiffs({"a": (4095 * RAMP).astype("u2")})
    for value_range, expected in [("auto", RAMP), ("-4095,4095", 0.5 + RAMP / 2), ("auto", RAMP)]:
        picture = pictures_by_name("deep", value_range=value_range)["a.tif"]
        assert error(picture, 255 * expected[..., None]) <= 1
    assert load("deep")[0].catalog.stats.decoded == 0


def test_maps_have_a_range_of_their_own():
    write_tiffs({"a": (4095 * RAMP).astype("u2")})
    write_tiffs({"a": (RAMP > 0.5).astype("u2")}, "masks")
    loader, batch = load("deep", guides="masks")
    assert loader.resolved["value_range"] == "map_uint16=0,1;uint16=0,4095"
    assert batch.guides.max() == batch.pixels.max() == 255
    resumed, _ = load("deep", guides="masks", **loader.resolved)
    assert resumed.catalog.preprocessing.key == loader.catalog.preprocessing.key


def test_a_run_keeps_its_range_when_brighter_pictures_arrive(train):
    write_tiffs({index: (4095 * RAMP - index).clip(0).astype("u2") for index in range(4)})
    train(0, "--data", "deep")
    write_tiffs({"new": (16383 * RAMP).astype("u2")})
    assert "4095 is white" in train(1, "--data", "deep").out
    assert saved().header.settings["value_range"] == "uint16=0,4095"


@pytest.mark.parametrize(
    ("make", "warning"),
    [
        (lambda seed: noise(32, 32, 3, seed=seed) // 32, "nearly all black"),
        (lambda seed: 255 - noise(32, 32, 3, seed=seed) // 32, "nearly all white"),
        (
            lambda seed: noise(32, 32, 3) // 2 + noise(32, 32, 3, seed=seed) // 64,
            "nearly all alike",
        ),
        (lambda seed: np.where(noise(32, 32, seed=seed) > 250, 255, 0).astype("u1"), None),
    ],
    ids=["black", "white", "alike", "stars"],
)
def test_pictures_with_nothing_to_learn_are_warned_of(capsys, make, warning):
    for seed in range(6):
        save(f"flat/{seed}.png", Image.fromarray(make(seed)))
    load("flat")
    err = capsys.readouterr().err
    assert warning in err if warning else err == ""
