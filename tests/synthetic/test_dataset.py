import csv
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from torchvision.datasets import ImageFolder

import gantrain as package
from gantrain.runs.lock import lock_folder
from gantrain.synthetic import folder, screening
from gantrain.synthetic.folder import folder_names
from tests.models import gap, pixels
from tests.support import draw_pictures, files_under
from tests.synthetic.conftest import CLASSES, tinted


def manifest(out="dataset"):
    with Path(out, "manifest.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.fixture
def dataset(gantrain):
    return lambda *words, status=0: gantrain("dataset", "--num-workers", 0, *words, status=status)


def test_torchvision_loads_it_and_the_manifest_can_make_each_picture_again(
    draws, dataset, gantrain
):
    dataset("--per-class", 3, "--unfiltered", "--trunc-psi", 0.5)
    loaded, rows = ImageFolder("dataset"), manifest()
    assert loaded.classes == list(CLASSES) and loaded.targets == [0, 0, 0, 1, 1, 1]
    assert [Path("dataset", row["file"]) for row in rows] == [Path(p) for p, _ in loaded.samples]
    assert len({row["seed"] for row in rows}) == 6 and min(float(r["distance"]) for r in rows) > 0

    row = rows[-1]
    source = "--load-from", Path("checkpoints", row["checkpoint"]), "--trunc-psi", row["trunc_psi"]
    gantrain("generate", *source, "--seeds", row["seed"], "--class", row["class"], "--out", "a.png")
    assert gap(pixels("a.png"), pixels(Path("dataset", row["file"]))) <= 1


def test_copies_duplicates_and_wrong_classes_are_dropped_and_counted(draws):
    noisy = (tinted(4, 0) + np.random.default_rng(0).integers(0, 6, (32, 32, 3))).clip(0, 255)
    planted = {0: tinted(0, 0), 2: tinted(2, 0)[:, ::-1], 4: noisy.astype(np.uint8)}
    # The seed 82 draws 1082 too.
    planted |= {
        6: tinted(500, 1),
        40: tinted(1082, 0),
        42: tinted(1082, 0) ^ 1,
        80: tinted(1082, 0),
    }
    planted |= {seed: tinted(0, 0) for seed in range(8, 80, 2) if seed not in planted}
    draws(planted.get)
    blue, red = package.dataset(per_class=3, num_workers=0)["classes"]
    seeds = [int(row["seed"]) for row in manifest() if row["class"] == "blue"]
    assert seeds[0] == 40 and seeds[1] > 80 and (blue["generated"], red["generated"]) == (3, 3)
    assert blue["copies"] >= 37 and blue["duplicates"] == 3 and blue["off_class"] >= 1

    package.dataset(per_class=3, num_workers=0, unfiltered=True, out="all")
    assert [float(row["distance_ratio"]) for row in manifest("all")[:3]] == [0, 0, 0]


def test_a_class_that_cannot_be_filled_is_an_error_that_says_why(draws, dataset, monkeypatch):
    monkeypatch.setattr(screening, "_FREE_TRIES", 16)
    draws(lambda seed: tinted(1000 + seed, 1))
    error = dataset("--per-class", 2, status=1).err
    assert "cannot fill blue" in error and "0 of 2" in error and "unlike their class" in error
    assert [row["class"] for row in manifest()] == ["red", "red"]


def test_topping_up_gives_a_whole_balanced_data_set(draws, dataset):
    draws()
    assert "red: 6 real and 4 generated" in dataset("--per-class", 10, "--top-up").out
    counts = Counter((row["class"], row["source"]) for row in manifest())
    assert counts == {("blue", "real"): 12, ("red", "real"): 6, ("red", "generated"): 4}
    assert Counter(ImageFolder("dataset").targets) == {0: 12, 1: 10}


def test_it_continues_after_a_kill_at_any_write(draws, dataset, monkeypatch):
    draws()
    words = "--per-class", 7, "--top-up"
    write, writes = folder.write_atomically, []
    monkeypatch.setattr(folder, "write_atomically", lambda *a, **k: writes.append(write(*a, **k)))
    dataset(*words, "--out", "whole")
    whole = {p.relative_to("whole"): x for p, x in files_under("whole").items()}

    def dying(*arguments, **options):
        if not next(lives):
            raise KeyboardInterrupt
        write(*arguments, **options)

    monkeypatch.setattr(folder, "write_atomically", dying)
    for last in (0, 5, len(writes) - 2, len(writes) - 1):
        lives = iter([True] * last + [False] + [True] * 100)
        dataset(*words, "--out", f"o{last}", status=130)
        dataset(*words, "--out", f"o{last}")
        assert {p.relative_to(f"o{last}"): x for p, x in files_under(f"o{last}").items()} == whole


def test_a_folder_grows_from_its_own_checkpoint_and_refuses_another(draws, dataset, gantrain):
    dataset("--per-class", 1, "--unfiltered")
    gantrain("--num-train-steps", 1, "--extractor", "none", "--num-workers", 0)
    extractor = "--extractor", package.info(load_from=0)["settings"]["extractor"]
    dataset("--per-class", 2, "--unfiltered")
    assert [row["step"] for row in manifest()] == ["0"] * 4
    before = files_under("dataset")
    other = dataset("--per-class", 3, "--unfiltered", "--load-from", 1, *extractor, status=2)
    assert "another checkpoint" in other.err
    assert "another --unfiltered" in dataset("--per-class", 3, status=2).err
    assert files_under("dataset") == before


def test_a_users_folder_the_data_and_a_busy_folder_are_refused(draws, dataset, trained):
    mine = draw_pictures(Path("mine"), [0])
    for out in (mine, mine / "0.png"):
        assert "Choose another --out" in dataset("--out", out, status=2).err
    assert list(mine.iterdir()) == [mine / "0.png"]
    assert "inside the data" in dataset("--out", trained / "data/train/x", status=2).err
    Path("busy").mkdir()
    with lock_folder(Path("busy")):
        assert "Another process" in dataset("--out", "busy", status=2).err


def test_a_run_without_classes_gives_one_folder(train, dataset, extractor):
    train(0, "--extractor", extractor, "--num-image-tiles", 1)
    dataset("--per-class", 2, "--unfiltered")
    assert ImageFolder("dataset").classes == ["pictures"] and len(manifest()) == 2


def test_odd_class_names_stay_inside_and_stay_text(train, dataset, extractor):
    names = "../x", "a/b", "=1"
    draw_pictures(Path("flat"), range(6))
    rows = "".join(f"{seed}.png,{names[seed % 3]}\n" for seed in range(6))
    Path("labels.csv").write_text(f"file,label\n{rows}")
    labels = "--data", "flat", "--conditional", "--labels", "labels.csv"
    train(0, *labels, "--extractor", extractor, "--num-image-tiles", 1)
    before = set(Path().iterdir())
    dataset("--per-class", 1, "--unfiltered", "--out", "dataset")
    assert set(Path().iterdir()) == before | {Path("dataset")}
    assert ImageFolder("dataset").classes == ["=1", "_x", "a_b"]
    assert {row["class"] for row in manifest()} == {"../x", "a/b", "'=1"}
    assert all(Path("dataset", row["file"]).is_file() for row in manifest())
    assert not any(cell.startswith("=") for row in manifest() for cell in row.values())


@given(st.lists(st.text("aA./\\_ =", min_size=1, max_size=4), min_size=1, unique=True))
@example(["manifest.csv", "x" * 300, "x" * 301])
def test_each_class_gets_a_visible_folder_of_its_own(classes):
    names = folder_names(classes)
    assert len({name.casefold() for name in names} - {"manifest.csv"}) == len(classes)
    for name in names:
        assert not name.startswith((".", "__")) and not name.endswith((".", " "))
        assert not set(name) & set("/\\") and len(name) < 70


def test_only_names_that_would_be_misread_are_changed():
    classes = ["a/b", "a_b", "café", "train", "toy train", "strainer", "CON", "test2"]
    expected = ["a_b-2", "a_b", "café", "train~", "toy train~", "strainer", "CON~", "test~2"]
    assert folder_names(classes) == expected
