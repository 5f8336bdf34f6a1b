import json
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

from gantrain.evaluation.per_class import Labelled
from gantrain.synthetic.utility import _balanced_mean, compare_training_sets
from tests.synthetic.conftest import CLASSES, draw_tinted, tinted


def blobs(counts, seed, gap=2.5):
    """Two classes that differ in one of 64 features."""
    labels = torch.arange(2).repeat_interleave(torch.tensor(counts))
    features = torch.randn(len(labels), 64, generator=torch.Generator().manual_seed(seed))
    features[:, 0] += gap * labels
    return Labelled(features, labels)


@pytest.mark.parametrize(
    ("real", "gap", "verdict"),
    [((40, 4), 2.5, "helps"), ((200, 200), 2.5, "not help measurably"), ((40, 40), -2.5, "harm")],
)
def test_the_verdict_follows_what_the_synthetic_data_teaches(real, gap, verdict):
    synthetic = blobs((200, 200), 1, gap)
    result = compare_training_sets(CLASSES, blobs(real, 0), synthetic, blobs((300, 100), 2))
    assert verdict in result["verdict"] and result["helps"] == (verdict == "helps")
    for row in result["training_sets"].values():
        assert row["accuracy"] == pytest.approx(sum(row["by_class"].values()) / 2)


def test_reweighting_is_the_rival_that_synthetic_data_must_beat():
    real = blobs((400, 20), 0)
    result = compare_training_sets(CLASSES, real, real.where(real.labels < 0), blobs((300, 300), 2))
    sets = result["training_sets"]
    assert sets["reweighted"]["accuracy"] > sets["real"]["accuracy"] + 0.03
    assert result["gain"] == 0 and not result["helps"] and "reweighting" in result["verdict"]


def test_the_interval_holds_the_true_accuracy_95_times_in_100():
    labels, random = torch.tensor([0] * 100 + [1] * 30), torch.Generator().manual_seed(0)
    chances = torch.tensor([0.9, 0.6])[labels]
    trials = (torch.bernoulli(chances, generator=random) for _ in range(400))
    found = [_balanced_mean(is_right, labels, (0, 1)) for is_right in trials]
    assert 0.92 < sum(abs(mean - 0.75) <= margin for mean, margin in found) / 400 < 0.98


@pytest.fixture
def utility(gantrain, backbone):
    flags = "--utility", "--judge", backbone, "--num-images", 6, "--num-workers", 0
    return lambda *words, status=0: gantrain("metrics", *flags, *words, status=status)


def test_it_is_tested_on_the_held_out_split_or_on_the_pictures_given(draws, utility):
    draws()
    outcome = utility("--json", "--out", "table.csv")
    result = json.loads(outcome.out)["utility"]
    sizes = {title: row["pictures"] for title, row in result["training_sets"].items()}
    assert sizes == {"real": 18, "reweighted": 18, "synthetic": 6, "both": 24}
    assert result["test_pictures"] == 30 and result["judge"] == "test_resnet"
    assert result["training_sets"]["synthetic"]["accuracy"] > 0.9
    assert "does not help" in outcome.err and len(Path("table.csv").read_text().split()) == 5

    draw_tinted("swapped", 200, (4, 4), CLASSES[::-1])
    result = json.loads(utility("--test-data", "swapped", "--json").out)["utility"]
    assert result["test_pictures"] == 8 and result["training_sets"]["both"]["accuracy"] < 0.2


def test_a_test_set_that_overlaps_the_training_data_is_refused(draws, utility, trained):
    assert "overlap" in utility("--test-data", trained / "data/train", status=2).err
    shutil.copytree(trained / "data/val", "mine")
    Image.fromarray(tinted(3, 1)[:, ::-1]).save("mine/red/leak.bmp")
    assert "leak.bmp" in utility("--test-data", "mine", status=2).err


def test_it_needs_classes_unseen_pictures_and_an_impartial_judge(
    train, utility, trained, backbone, extractor
):
    few = "--extractor", extractor, "--num-image-tiles", 1
    train(0, *few, "--name", "plain")
    assert "--conditional" in utility("--name", "plain", status=2).err
    train(0, *few, "--data", trained / "data/train", "--conditional", "--backbone", backbone)
    assert "--test-data" in utility(status=2).err
    assert "another --judge" in utility("--test-data", trained / "data/val", status=2).err
    assert "Drop one" in utility("--all", status=2).err
