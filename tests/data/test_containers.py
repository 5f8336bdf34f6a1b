"""NumPy files, Parquet, video, and data from Python."""

import io
import json
import os
import pickle
import zipfile
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pyarrow.parquet
import pytest
import torch
from PIL import Image
from torchvision import datasets, transforms

import gantrain
from gantrain.config.data_sources import data_sources
from gantrain.data.sources.video import Video
from gantrain.errors import UsageError
from tests.data.helpers import as_set, classes_by_name, load, noise, pictures_by_name
from tests.support import differing, draw_classes, saved

STACK = noise(6, 32, 32, 3)
LABELS = [0, 1, 1, 0, 1, 0]
ANIMALS = {str(index): ["cat", "dog"][label] for index, label in enumerate(LABELS)}


def in_order(data, **flags):
    pictures = pictures_by_name(data, **flags)
    return np.stack([pictures[name] for name in sorted(pictures, key=lambda n: (len(n), n))])


@pytest.mark.parametrize(
    ("array", "expected"),
    [
        (STACK, STACK),
        (STACK.transpose(0, 3, 1, 2).copy(), STACK),
        (np.asfortranarray(STACK), STACK),
        (STACK[..., 0], STACK[..., [0, 0, 0]]),
        (STACK[..., :1] > 127, (STACK[..., [0, 0, 0]] > 127) * 255),
        ((STACK / 127.5 - 1).astype(">f4"), STACK),
        (STACK.astype("i8"), STACK),
        (STACK[0], STACK[:1]),
    ],
)
@pytest.mark.parametrize("cache_gb", [0, 1])
def test_arrays_of_any_layout_and_type(array, expected, cache_gb):
    np.save("stack.npy", array)
    np.savez_compressed("stack.npz", array)
    for path in ("stack.npy", "stack.npz"):
        assert np.array_equal(in_order(path, cache_gb=cache_gb), expected)


def test_an_npz_has_its_splits_and_labels():
    arrays = {"x_train": STACK[:4], "x_test": STACK[4:], "masks": STACK}
    np.savez("set.npz", y_train=LABELS[:4], y_test=np.eye(2)[LABELS[4:]], **arrays)
    names = [f"x_train/{index}" for index in range(4)] + ["x_test/0", "x_test/1"]
    assert classes_by_name("set.npz") == dict(zip(names, map(str, LABELS), strict=True))
    np.savez("set.npz", images=STACK, labels=[0] * 6, animal=list(ANIMALS.values()))
    assert list(classes_by_name("set.npz", label_column="animal").values()).count("dog") == 3


class Trap:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def npy_header(shape):
    header = io.BytesIO()
    fields = {"descr": "|u1", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()


def write_sparse(path, shape):
    Path(path).write_bytes(npy_header(shape))
    os.truncate(path, 128 + int(np.prod(shape)))


def write_lying_npz(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("images.npy", npy_header((10**9, 64, 64)))


@pytest.mark.parametrize(
    ("path", "write", "cause"),
    [
        ("a.npy", lambda path: np.save(path, np.array([Trap()])), "pickled Python objects"),
        ("a.npy", lambda path: Path(path).write_bytes(pickle.dumps(Trap())), "is damaged"),
        ("a.npz", lambda path: np.savez(path, x=STACK, y=[Trap()] * 6), "y is pickled"),
        ("a.npy", lambda path: np.save(path, STACK.reshape(6, -1)), r"shape \[6, 3072\]"),
        ("a.npz", lambda path: np.savez(path, a=STACK, b=STACK), "Cannot tell which array"),
        ("a.npy", lambda path: Path(path).write_bytes(npy_header((9, 8, 8))), "cut short"),
        ("a.npz", write_lying_npz, "cut short"),
        ("a.npy", lambda path: write_sparse(path, (3 * 10**6, 1, 1)), "limit of 2,000,000"),
        ("a.npy", lambda path: write_sparse(path, (1, 12000, 12000)), "limit of 128 MiB"),
        ("a.parquet", lambda path: Path(path).write_bytes(b"PAR1" * 9), "is damaged"),
        ("a.parquet", lambda path: write_table(path, {"url": ["x"]}), "no column of pictures"),
        ("a.mp4", lambda path: Path(path).write_bytes(b"\0\0\0\x18ftypisom"), "is damaged"),
        ("a.mp4", lambda path: Path(path).write_text("ffconcat version 1.0\nfile b"), "is damaged"),
    ],
)
def test_an_unusable_container_is_refused_by_name(path, write, cause):
    write(path)
    with pytest.raises(UsageError, match=cause) as refusal:
        classes_by_name(path)
    assert path in str(refusal.value) and not Path("unpickled").exists()


def png(pixels):
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "PNG")
    return content.getvalue()


def write_table(path, columns, **options):
    features = {"animal": {"names": ["cat", "dog"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pyarrow.parquet.write_table(pyarrow.table(columns, metadata=metadata), path, **options)


@pytest.mark.parametrize("cache_gb", [0, 1])
def test_parquet_has_its_pictures_and_the_names_of_its_labels(capsys, cache_gb):
    images = [{"bytes": content, "path": None} for content in [*map(png, STACK), b"junk", None]]
    columns = {"image": images, "animal": [*LABELS, 0, 0], "age": list("abababab")}
    write_table("set.parquet", columns, row_group_size=3)
    assert np.array_equal(in_order("set.parquet", cache_gb=cache_gb), STACK)
    err = capsys.readouterr().err
    assert "item 6: damaged" in err and "item 7: damaged or missing" in err
    assert classes_by_name("set.parquet") == ANIMALS
    assert classes_by_name("set.parquet", label_column="age")["1"] == "b"


def test_a_folder_of_shards_is_the_same_data_as_a_folder_of_files(monkeypatch):
    Path("hub/data").mkdir(parents=True)
    Path("files").mkdir()
    for index, pixels in enumerate(STACK):
        Path(f"files/{index}.png").write_bytes(png(pixels))
    for shard in range(2):
        write_table(f"hub/data/{shard}.parquet", {"jpg": list(map(png, STACK[shard::2]))})
    (shards, batch), (files, expected) = load("hub"), load("files")
    assert shards.catalog.fingerprint == files.catalog.fingerprint and shards.classes == []
    assert np.array_equal(batch.pixels, expected.pixels)
    monkeypatch.setattr("gantrain.data.sources.parquet.MAX_FILE_BYTES", 5000)
    with pytest.raises(UsageError, match="3 rows in a row group past the limit"):
        load("hub")


def write_video(path, count=20, rotation=0, pixel_aspect=1, **options):
    """At 10 frames a second. The left half shows the frame's number, and the right is white."""
    with av.open(path, "w", options=options) as container:
        stream = container.add_stream("libx264", 10, options={"crf": "5"}, width=64, height=32)
        stream.codec_context.sample_aspect_ratio = Fraction(pixel_aspect)
        if rotation:
            stream.set_display_rotation(rotation)
        for number in range(count):
            pixels = np.full((32, 64, 3), 255, np.uint8)
            pixels[:, :32] = 10 * number
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    return path


def frame_numbers(path, **flags):
    return np.rint(in_order(path, fit="stretch", **flags)[:, 16, 4, 0] / 10).tolist()


@pytest.mark.parametrize("path", ["clip.mp4", "clip.mkv"])
def test_a_videos_frames_are_thinned_by_the_flag_or_by_its_length(path, monkeypatch):
    write_video(path)
    assert frame_numbers(path, cache_gb=0) == frame_numbers(path) == list(range(20))
    assert frame_numbers(path, video_fps=2.5) == [0, 4, 8, 12, 16]
    assert frame_numbers(path, video_fps=0.001) == [0]
    monkeypatch.setattr("gantrain.data.sources.video.DEFAULT_MAX_FRAMES", 4)
    assert frame_numbers(path, cache_dir="fresh") == [0, 5, 10, 15]


def test_cutting_a_video_does_not_decode_it_again_for_each_cell(monkeypatch):
    passes, decode = [], Video._decode
    monkeypatch.setattr(Video, "_decode", lambda self: passes.append(1) or decode(self))
    loader, _ = load(write_video("clip.mp4", 5), cut="64x8")
    assert len(loader.catalog) == 20 and len(passes) == 2  # for the sizes, and for the cells


def test_frames_are_upright_and_have_square_pixels():
    loader, batch = load(write_video("phone.mp4", 1, rotation=90, pixel_aspect=2), fit="stretch")
    assert batch.pixels[0, 2, 16, 0] > 240 > 15 > batch.pixels[0, -2, 16, 0]  # anticlockwise
    assert loader.catalog.records[["width", "height"]].tolist() == [(32, 128)]


def test_a_video_that_is_cut_short_is_named_and_gives_what_it_has(capsys):
    path = write_video("cut.mp4", movflags="faststart")
    content = Path(path).read_bytes()
    os.truncate(path, len(content) - (len(content) - content.index(b"mdat")) // 6)
    assert 0 < len(frame_numbers(path)) < 20 and "cut.mp4" in capsys.readouterr().err


def test_a_missing_extra_is_named(monkeypatch):
    write_video("clip.mp4", 1)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(UsageError, match=r'pip install "\.\[video\]"'):
        load("clip.mp4")


class Items:
    def __init__(self, make, **attributes):
        self.make = make
        vars(self).update(attributes)

    def __len__(self):
        return len(STACK)

    def __getitem__(self, index):
        return self.make(STACK[index], LABELS[index])


class ClassLabel:
    names = ("cat", "dog")


@pytest.mark.parametrize(
    "dataset",
    [
        Items(lambda x, y: (Image.fromarray(x), y), classes=["cat", "dog"]),
        Items(lambda x, y: (x, ["cat", "dog"][y])),
        Items(lambda x, y: (transforms.ToTensor()(x), torch.tensor(y)), classes=["cat", "dog"]),
        Items(lambda x, y: {"image": x, "label": y, "mask": x}, features={"label": ClassLabel}),
        Items(lambda x, y: {"img": {"bytes": png(x)}, "label": y}, features={"label": ClassLabel}),
    ],
)
def test_data_sets_give_their_pictures_and_class_names(dataset):
    assert np.array_equal(in_order(dataset), STACK)
    assert classes_by_name(dataset) == ANIMALS


def test_arrays_tensors_and_lists_are_data_and_changes_to_them_are_seen():
    stack = STACK.copy()
    for data in (stack, torch.from_numpy(stack).permute(0, 3, 1, 2), list(stack)):
        assert np.array_equal(in_order(data), STACK)
    assert load(stack)[0].catalog.stats.decoded == 0
    stack[0] = 9
    assert np.array_equal(in_order(stack, num_workers=1), stack)
    assert np.array_equal(pickle.loads(pickle.dumps(data_sources(stack)))[0].dataset, stack)


def test_a_subset_of_an_image_folder_matches_the_folder():
    folder = draw_classes(Path("flowers"))
    subset = torch.utils.data.Subset(datasets.ImageFolder(folder), range(9))
    (loader, batch), (_, expected) = load(subset, conditional=True), load(folder)
    assert loader.classes == ["daisy", "roses", "tulips"]
    assert as_set(batch.pixels) == as_set(expected.pixels)


@pytest.mark.parametrize(
    ("dataset", "cause"),
    [
        (Items(lambda x, y: x + np.random.randint(200, size=x.shape, dtype="u1")), "differs each"),
        (Items(lambda x, y: {"photo": x}), "have the keys photo"),
        (Items(lambda x, y: x.ravel()), r"shape \[3072\] is not a picture"),
        (Items(lambda x, y: (x, x)), "the label is no class"),
        (STACK[0], "of one picture"),
        ({"train": STACK}, "dict of train"),
        (torch.utils.data.DataLoader(STACK), "of a DataLoader, pass its .dataset"),
        ("<Python ndarray>", "Pass it again"),
    ],
)
def test_unusable_python_data_is_refused(dataset, cause):
    with pytest.raises(UsageError, match=cause):
        classes_by_name(dataset)


def test_a_run_on_a_data_set_resumes_exactly():
    dataset = list(zip(STACK, LABELS, strict=True))
    tiny = {"image_size": 32, "network_capacity": 4, "fmap_max": 32, "backbone": "none"}
    tiny |= {"batch_size": 4, "device": "cpu", "num_workers": 0, "conditional": True}
    for name, steps in [("straight", 2), ("resumed", 1), ("resumed", 2)]:
        gantrain.train(dataset, name=name, num_train_steps=steps, **tiny)
    assert differing(saved("resumed"), saved("straight")) == []
    assert saved("resumed").header.settings["data"] == ["<Python list>"]
