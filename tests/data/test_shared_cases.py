"""The sample inputs in ../shared/data/cases."""

import numpy as np
import pytest
import tifffile

from gantrain.errors import UsageError
from tests.data.helpers import CASES, classes_by_name, in_order, load
from tests.support import needs_shared_data

pytestmark = needs_shared_data


@pytest.mark.parametrize(
    ("case", "count"),
    [
        *(("tiff_pages/data", 24), ("raw_thumbnails/data", 4), ("unread_formats/data", 8)),
        *((f"array_per_picture/{name}", 8) for name in ("colour", "grey", "heights")),
        *((f"containers/{n}", 8) for n in ("stack.npy", "stack.npz", "train.parquet", "clip.mp4")),
    ],
)
def test_counts(case, count):
    assert len(load(CASES / case)[0].catalog) == count


@pytest.mark.parametrize(
    ("case", "classes"),
    [
        ("labels_become_shards/zipped_folder.zip", "0 1"),
        ("labels_become_shards/backslashes.zip", "0 1"),
        ("multi_label/one_hot.zip", "0 1"),
        ("csv_labels/data", "blue red"),
        ("split_folders/digits.tar.gz", "0 1 2"),
        ("zip_names/folders.zip", "crème 山"),
        ("tar_shards/data", "0 1"),
        ("split_with_domain/joined", "A B"),
        ("split_with_domain/underscored", "A B"),
        ("label_spellings/data", "oak pine"),
    ],
)
def test_classes(case, classes):
    assert set(classes_by_name(CASES / case).values()) == set(classes.split())


def test_a_table_finds_unmarked_utf8_names():
    assert len(classes_by_name(CASES / "zip_names/table.zip")) == 8


@pytest.mark.parametrize(
    ("case", "control", "flags"),
    [
        *((f"valid_tiff_called_damaged/{name}", "control", {}) for name in ("lzw", "planar")),
        *((f"extra_bands/four_{name}", "control", {}) for name in ("16bit", "float")),
        ("camera_jpeg/with_preview.jpg", "plain.jpg", {"crop_size": 512}),
        ("dicom/mono1_pad.dcm", "mono1_nopad.dcm", {"value_range": "0,4095"}),
        ("dicom/ct_enh.dcm", "ct.dcm", {"value_range": "-1000,1000"}),
    ],
)
def test_pictures_like_their_controls(case, control, flags):
    pictures, expected = (
        in_order(p, **flags) for p in (CASES / case, (CASES / case).parent / control)
    )
    assert np.allclose(pictures, expected, atol=2)


@pytest.mark.parametrize(
    ("case", "count", "extremes"),
    [
        *((f"dark_16bit/{name}", 8, (0, 255)) for name in ("twelve_bit", "data")),
        *((f"float_scale/{name}", 8, (0, 255)) for name in ("data", "signed")),
        ("float_scale/colour", 12, (20, 200)),
    ],
)
def test_value_ranges(case, count, extremes):
    assert [(p.min(), p.max()) for p in load(CASES / case)[1].pixels] == [extremes] * count


@pytest.mark.parametrize("case", ["float", "int16"])
def test_heights_span_the_grey_scale(case):
    pixels = load(CASES / "nodata" / case, image_size=48)[1].pixels
    assert pixels[pixels > 0].min() < 5 and pixels.max() == 255


def test_videos():
    def corners(name):
        return in_order(CASES / "video" / name, fit="stretch")[0, [1, 1, -2], [1, -2, -2]]

    frames = load(CASES / "video/vfr.mp4", video_fps=1)[0].catalog.names()
    assert sorted(map(int, frames)) == [0, 60, *range(120, 130)]
    assert (corners("alpha.mov") == 255).all()
    assert corners("hflip.mp4")[:, 0].argmax() == 1
    assert np.allclose(corners("untagged720.mp4"), (200, 40, 60), atol=2)


@pytest.mark.parametrize(
    ("pictures", "maps", "greys"),
    [
        ("index_masks", "zero_one", {0, 255}),
        ("index_masks", "palette", {0, 130, 255}),
        ("mask_name_endings", "masks", {0, 255}),
    ],
)
def test_maps(pictures, maps, greys):
    folder = CASES / pictures
    guides = load(folder / "pictures", guides=folder / maps, image_size=48)[1].guides
    assert len(guides) == 8 and set(np.unique(guides)) == greys


@pytest.mark.parametrize(
    ("case", "flags", "cause"),
    [
        ("zip_deflate64/data.zip", {}, "Unpack it"),
        ("index_masks/pictures", {"guides": CASES / "index_masks/other_shape"}, "96x48"),
    ],
)
def test_refusals(case, flags, cause):
    with pytest.raises(UsageError, match=cause):
        load(CASES / case, **flags)


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        ("labels_become_shards/trailing_comma.zip", "dataset.json is not valid JSON"),
        ("multi_label/three_columns.zip", "columns of labels"),
        ("multi_label/vectors.zip", "not one-hot"),
        ("multi_label/listed_twice.zip", "listed twice"),
    ],
)
def test_unusable_labels(case, cause):
    with pytest.raises(UsageError, match=cause):
        classes_by_name(CASES / case)


def test_the_first_of_two_bands(capsys):
    folder = CASES / "extra_bands/two_float"
    first = [255 * tifffile.imread(folder / f"{number}.tif")[..., :1] for number in range(8)]
    assert np.allclose(in_order(folder, image_size=48), first, atol=1)
    assert "dropped the bands" in capsys.readouterr().out


def test_sprites(capsys):
    assert len(load(CASES / "sprite_strip/strip.png", cut="32x32")[0].catalog) == 40
    load(CASES / "sprite_strip/strip.png")
    assert "--cut 32x32" in capsys.readouterr().err
    art = load(CASES / "pixel_art/data", pixel_art=True, transparent=True)[1].pixels.reshape(-1, 4)
    assert set(art[:, 3]) == {0, 255} and len(np.unique(art[:, :3], axis=0)) == 3
