"""NumPy files, Parquet, shards, and data from Python."""

import gc
import io
import json
import os
import pickle
import shutil
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet
import pytest
import torch
from PIL import Image
from torchvision import datasets, transforms

import gantrain
from gantrain.config.data_sources import data_sources
from gantrain.data.opening import open_catalog, open_held_out
from gantrain.errors import UsageError
from tests.data.helpers import (
    as_set,
    classes_by_name,
    in_order,
    load,
    noise,
    save,
    settings_of,
)
from tests.support import differing, draw_classes, draw_pictures, needs_posix, saved

STACK = noise(6, 32, 32, 3)
LABELS = [0, 1, 1, 0, 1, 0]
ANIMALS = {str(index): ["cat", "dog"][label] for index, label in enumerate(LABELS)}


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
    assert classes_by_name("set.npz", split="all") == dict(
        zip(names, map(str, LABELS), strict=True)
    )
    assert sorted(classes_by_name("set.npz")) == names[:4]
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


def test_shards_are_the_data_beside_a_teaser_and_keep_their_splits(capsys):
    save("hub/teaser.png", Image.fromarray(noise(32, 32, 3, seed=1)))
    for name, part in [
        ("train-00000-of-00001-9f2c", slice(4)),
        ("test-00000-of-00001", slice(4, 6)),
    ]:
        columns = {"image": list(map(png, STACK[part])), "animal": LABELS[part]}
        write_table(f"hub/{name}.parquet", columns)
    assert np.array_equal(in_order("hub"), STACK[:4])
    out, err = capsys.readouterr()
    assert "left out test (1 file)" in out and "teaser.png: the data is in the shards" in err
    with open_held_out(settings_of("hub")) as held_out:
        assert as_set(map(held_out.picture, range(2))) == as_set(STACK[4:])
        assert sorted(held_out.labels_in(["dog", "bird", "cat"])) == [0, 2]


@pytest.mark.parametrize("sidecar", ["cls", "json", "txt"])
def test_tar_shards_have_their_labels_and_are_no_classes(sidecar):
    Path("set").mkdir()
    for shard in range(2):
        with tarfile.open(f"set/part-00{shard}.tar", "w") as archive:
            for index in range(3 * shard, 3 * shard + 3):
                label = json.dumps({"label": LABELS[index]} if sidecar == "json" else LABELS[index])
                for suffix, content in [("png", png(STACK[index])), (sidecar, label.encode())]:
                    Path(f"{index}.{suffix}").write_bytes(content)
                    archive.add(f"{index}.{suffix}")
        write_table(f"set/part-00{shard}.parquet", {"url": ["x"]})
    for data in ("set", "set/part-000.tar,set/part-001.tar"):
        if sidecar == "txt":
            assert np.array_equal(in_order(data), STACK) and load(data)[0].classes == []
        else:
            assert classes_by_name(data) == {f"{i}.png": str(y) for i, y in enumerate(LABELS)}


@needs_posix
@pytest.mark.parametrize("cache_gb", [0, 1])
def test_many_shards_do_not_exhaust_the_open_files(monkeypatch, cache_gb):
    monkeypatch.setattr("gantrain.data.cache.scanner._MAX_OPEN_STORES", 1)
    Path("hub").mkdir()
    for index, pixels in enumerate(STACK):
        write_table(f"hub/{index}.parquet", {"image": [png(pixels)], "animal": [index % 2]})
    gc.collect()
    before = psutil.Process().num_fds()
    with open_catalog(settings_of("hub", cache_gb=cache_gb)) as catalog:
        assert as_set(map(catalog.picture, range(6))) == as_set(STACK)
        assert psutil.Process().num_fds() <= before + 1


@pytest.mark.parametrize(
    "write",
    [
        lambda path, pixels: np.save(path, pixels),
        lambda path, pixels: np.save(path, pixels.transpose(2, 0, 1)[None] / 255),
        lambda path, pixels: np.savez(path, heights=pixels, corner=[1, 2], box=np.ones((4, 2))),
        lambda path, pixels: np.savez(path, image=pixels, mask=pixels[..., 0]),
    ],
)
def test_a_folder_may_have_an_array_for_each_picture(write, capsys):
    Path("set").mkdir()
    for index, pixels in enumerate(STACK):
        write(f"set/{index}", pixels)
    np.save("set/labels", np.eye(6))
    np.save("set/trap", np.array([Trap()]))
    assert np.array_equal(in_order("set"), STACK) and not Path("unpickled").exists()
    assert len(load(shutil.make_archive("set", "zip", "set"))[0].catalog) == 6
    draw_pictures(Path("set"), range(4))  # Now they only go with the pictures.
    assert len(load("set")[0].catalog) == 4 and "8 NumPy files" in capsys.readouterr().err


def test_a_missing_extra_is_named(monkeypatch):
    Path("clip.mp4").write_bytes(b"\0\0\0\x18ftypisom")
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


@pytest.mark.parametrize(
    ("mean", "std", "is_declared"),
    [
        ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), False),
        ((0.4914, 0.4822, 0.4465), (0.247, 0.2435, 0.2616), False),
        ((0.7, 0.5, 0.2), (0.1, 0.3, 0.2), True),
        ((0.5,), (0.5,), True),
    ],
)
def test_normalize_is_undone_and_the_pictures_keep_their_identity(mean, std, is_declared):
    transform = transforms.Compose([transforms.ToTensor(), transforms.Normalize(mean, std)])
    dataset = Items(lambda x, _: transform(x), transform=transform if is_declared else None)
    assert np.array_equal(in_order(torch.utils.data.Subset(dataset, range(6))), STACK)
    np.save("normalized.npy", np.stack([dataset[index] for index in range(6)]))
    assert load(dataset)[0].catalog.fingerprint == load("normalized.npy")[0].catalog.fingerprint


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
