"""`gantrain metrics`, and the best checkpoint."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter

from gantrain.data.cache.workers import Workers
from gantrain.evaluation import inception
from gantrain.runs.scores import NUMBERS
from gantrain.runtime import devices
from tests.models import gap, pixels
from tests.scoring_support import give_scores, score_rows
from tests.support import checkpoints_of, differing, draw_picture, draw_pictures, files_under, saved

SQUARE = {"size": (32, 32)}


@pytest.fixture
def score(metrics):
    """Scores some pictures against 20 real ones."""
    draw_pictures(Path("real"), range(20), **SQUARE)

    def run(pictures, *words):
        shutil.rmtree("fake", ignore_errors=True)
        Path("fake").mkdir()
        for number, picture in enumerate(pictures):
            picture.save(f"fake/{number}.png")
        outcome = metrics("--data", "real", "--fake", "fake", "--json", *words)
        return json.loads(outcome.out) | {"printed": outcome.err}

    return run


def others():
    return [draw_picture(seed, **SQUARE) for seed in range(100, 120)]


def test_twenty_pictures_get_numbers_a_baseline_and_a_caveat(score):
    result = score(others())
    assert all(isinstance(result[name], float) for name in NUMBERS)
    assert result["extractor"].startswith("dinov2")
    assert (result["real_count"], result["fake_count"]) == (20, 20)
    assert set(NUMBERS) < result["real_against_real"].keys()
    assert "mean little" in result["caveat"] and "real against real" in result["printed"]
    assert not any(
        word in result["printed"] for word in ("FID", "KID", "collapsed", "copy the data")
    )


def test_real_pictures_score_better_than_blurred_ones_and_one_picture_covers_little(score):
    real = score(others())
    blurred = score(picture.filter(ImageFilter.GaussianBlur(8)) for picture in others())
    repeated = score(others()[:1] * 20)
    assert real["fd"] < blurred["fd"] and real["kd"] < blurred["kd"]
    assert repeated["coverage"] < real["coverage"] / 2
    assert repeated["recall"] == 0 and "collapsed" in repeated["printed"]


def test_copies_are_warned_of_and_shown_above_their_originals(score):
    result = score([draw_picture(seed, **SQUARE) for seed in range(20)], "--nearest", "pairs.png")
    assert result["copies"] == 1 and "copy the data" in result["printed"]
    samples, reals = np.split(pixels("pairs.png"), 2)
    assert gap(samples, reals) == 0 and samples.std() > 10


def test_real_features_are_computed_once_until_cleared_or_corrupt(score, looked_at):
    def cost(*words):
        looked_at.clear()
        return score(others()[:5], *words)["fd"], len(looked_at)

    fd, first = cost()
    assert first == 25 and cost() == (fd, 5) and cost("--clear-fid-cache") == (fd, 25)
    (store,) = Path("cache").rglob("features/*.sqlite")
    store.write_bytes(b"no database" * 100)
    assert cost() == (fd, 25)
    draw_pictures(Path("real"), [50], **SQUARE)
    assert cost()[1] == 6


def test_cache_dir_and_cache_gb_are_obeyed(score):
    sizes = {}
    for name, budget in (("roomy", 1), ("full", 0)):
        score(others()[:2], "--cache-dir", name, "--cache-gb", budget)
        assert list(Path(name).glob("features/*.sqlite"))
        sizes[name] = sum(map(len, files_under(name).values()))
    assert sizes["roomy"] >= sizes["full"] + 20 * 32 * 32 * 3 and not Path("cache").exists()


def test_the_counts_and_the_size_can_be_chosen(score):
    result = score(others(), "--num-images", 6, "--num-reals", 9)
    assert (result["real_count"], result["fake_count"], result["image_size"]) == (9, 6, 32)
    assert score(others(), "--image-size", 8)["fd"] != score(others())["fd"]


def test_folders_are_scored_at_their_own_shape_or_at_the_one_given(metrics):
    draw_pictures(Path("real"), range(6), size=(96, 32))
    draw_pictures(Path("fake"), range(6), size=(48, 16))
    words = "--data", "real", "--fake", "fake", "--json"
    own = json.loads(metrics(*words, "--nearest", "wide.png").out)
    assert own["image_size"] == "48x16" and own["copies"] == 1
    assert own["variety"] == pytest.approx(1, abs=0.05)
    tall = json.loads(metrics(*words, "--image-size", "16x24", "--nearest", "tall.png").out)
    assert tall["image_size"] == "16x24" and tall["data"] != own["data"]
    assert pixels("wide.png").shape[:2] == (2 * 16, 6 * (48 + 1))
    assert pixels("tall.png").shape[:2] == (2 * 24, 6 * (16 + 1))


@pytest.mark.parametrize("source", ["folder", "checkpoint"])
def test_device_and_num_workers_reach_the_work(source, metrics, model, pictures, monkeypatch):
    words = "--data", pictures, "--num-images", 2, "--num-reals", 2
    words += ("--fake", pictures) if source == "folder" else ("--load-from", model("fast"))
    stand_in, moved_to, workers = torch.device("cpu", 0), [], []
    move, start = torch.nn.Module.to, Workers.__init__

    def to(module, *device, **options):
        moved_to.extend(device)
        return move(module, *device, **options)

    monkeypatch.setattr(devices, "usable_devices", lambda choice: [{"cuda:3": stand_in}[choice]])
    monkeypatch.setattr(torch.nn.Module, "to", to)
    monkeypatch.setattr(Workers, "__init__", lambda self, n: workers.append(n) or start(self, 0))
    metrics(*words, "--device", "cuda:3", "--num-workers", 37)
    assert moved_to == [stand_in] * (1 if source == "folder" else 2)  # extractor and generator
    assert set(workers) == {37}


def test_only_the_standard_inception_is_called_fid(score, monkeypatch):
    from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3

    with monkeypatch.context() as patch:
        patch.setattr(torch, "load", lambda *_, **__: None)
        patch.setattr(torch.nn.Module, "load_state_dict", lambda *_: None)
        torch.save(FeatureExtractorInceptionV3("", ["2048"], "unread").state_dict(), "random.pth")
    monkeypatch.setattr("gantrain.evaluation.distances.frechet_distance", lambda *_: 1.0)  # slow
    few = others()[:2], "--num-reals", 2

    own = score(*few, "--extractor", "random.pth")
    assert own["extractor"].startswith("inception") and "FID" not in own["printed"]
    monkeypatch.setattr(inception, "_cached_path", lambda: Path("random.pth"))
    standard = score(*few, "--extractor", "inception")
    assert standard["is_fid"] and standard["label"] == "approx. FID"
    assert "approx. FID" in standard["printed"] and "FID-50k" not in standard["printed"]


@pytest.mark.parametrize(
    ("words", "cure"),
    [
        ("--data real --fake missing", "--fake"),
        ("--data missing --fake real", "--data"),
        ("--data real --fake empty", "empty"),
        ("--data empty --fake real", "empty"),
        ("--data real --fake one", "at least 2"),
        ("--data one --fake real", "at least 2"),
        ("--fake real", "--data"),
        ("--data real --fake real --all", "Drop one"),
        ("--data real --fake real --nearest one/0.png", "exists"),
        ("--data real --fake real --extractor one/0.png", "damaged"),
        ("--data real --fake real --image-size 32x4", "WIDTHxHEIGHT"),
        ("--data real --fake real --out scores.txt", ".json or .csv"),
        ("--data real --fake real --device cuda:99", "--device cuda:99"),
        ("--data real --fake real --protocol fid50k", "at least 50,000"),
        ("--protocol fid50k --num-images 8", "Drop one"),
        ("--protocol fid50k --extractor dinov2", "uses Inception"),
        ("--name a,b --nearest pairs.png", "for one run"),
        ("--name a,b --load-from some/file", "for one run"),
        ("", "Train first"),
    ],
)
def test_bad_input_names_its_cure(words, cure, gantrain, metrics):
    draw_pictures(Path("real"), range(3))
    draw_pictures(Path("one"), [0])
    Path("empty").mkdir()
    assert cure in metrics(*words.split(), status=2).err


def test_an_extractor_can_be_fetched_for_an_offline_machine(
    metrics, gantrain, pictures, extractor, monkeypatch
):
    folders = "--data", pictures, "--fake", pictures
    assert "gantrain fetch" in metrics(*folders, "--extractor", "dinov2", status=1).err
    with monkeypatch.context() as online:
        online.setattr("gantrain.runtime.downloads.from_hub", lambda *_: extractor)
        gantrain("fetch", "--backbone", "none", "--extractor-out", "carried")
    assert metrics(*folders, "--extractor", "carried").out == metrics(*folders).out


def test_a_run_is_never_scored_by_its_own_backbone(train, metrics, backbone):
    import safetensors.torch

    weights = safetensors.torch.load_file(backbone)
    safetensors.torch.save_file(weights, "test_resnet.safetensors")
    train(0, "--backbone", "test_resnet.safetensors")
    named = {"timm_model": "vit_small_patch14_dinov2"}
    safetensors.torch.save_file(weights, "test_resnet.safetensors", named)
    assert "--extractor inception" in metrics(status=2).err


def test_all_checkpoints_are_scored_and_ranked(train, metrics, gantrain):
    train(2, "--save-every", 1, "--num-image-tiles", 2)
    assert "metrics --all" in gantrain("generate", "--load-from", "best", status=2).err

    result = json.loads(metrics("--all", "--num-images", 8, "--json").out)
    fds = [row["fd"] for row in result["checkpoints"]]
    assert len(set(fds)) == 3 and result["best"] == np.argmin(fds)
    assert [row["fd"] for row in score_rows()] == fds
    alone = json.loads(metrics("--load-from", 1, "--num-images", 8, "--json").out)
    assert (alone["checkpoint"], alone["fd"]) == (1, fds[1])


def test_every_command_takes_the_best_checkpoint(train, metrics, gantrain):
    train(3, "--save-every", 1, "--num-image-tiles", 2)
    give_scores({1: 20.0, 2: 10.0, 3: 30.0})
    draw_picture(0).save("photo.png")

    for words in (
        "generate --num-image-tiles 1 --out {}.png",
        "interpolate --seeds 1,2 --interpolation-num-steps 2 --out {}.gif",
        "project photo.png --steps 1 --backbone none --out {}.safetensors",
        "export --out {}_g.safetensors",
    ):
        made = {}
        for choice in ("best", "2", "3"):
            gantrain(*words.format(choice).split(), "--load-from", choice)
            path = Path(words.format(choice).split()[-1])
            made[choice] = content_of(path)
        assert made["best"] == made["2"] != made["3"], words
    assert json.loads(gantrain("info", "--load-from", "best", "--json").out)["step"] == 2
    assert json.loads(metrics("--load-from", "best", "--num-images", 4, "--json").out)["step"] == 2
    train(2, "--load-from", "best")
    assert differing(saved(), saved(number=2)) == []


def content_of(path):
    import safetensors.numpy

    if path.suffix == ".safetensors":
        return {name: a.tobytes() for name, a in safetensors.numpy.load_file(path).items()}
    return Image.open(path).convert("RGB").tobytes()


def test_the_best_is_on_the_current_branch_and_is_never_pruned(train):
    train(3, "--save-every", 1, "--num-image-tiles", 2)
    give_scores({1: 20.0, 2: 30.0, 3: 10.0})
    assert saved(number="best").header.step == 3
    train(5, "--load-from", 2, "--keep-last", 1)
    assert saved(number="best").header.step == 1
    assert checkpoints_of().numbers() == [1, 2, 3, 7]


def test_more_samples_decide_between_the_leader_and_the_newest(train):
    train(3, "--save-every", 1, "--num-image-tiles", 2)
    give_scores({0: 40.0, 1: 30.0, 2: 20.0, 3: 21.0})
    give_scores({1: 9.0, 3: 10.0}, fake_count=256)
    assert saved(number="best").header.step == 2
    give_scores({2: 8.0, 3: 7.0}, fake_count=1000)
    assert saved(number="best").header.step == 3


def test_scores_of_different_methods_are_not_compared(train):
    train(2, "--save-every", 1, "--num-image-tiles", 2)
    give_scores({1: 20.0, 2: 10.0})
    give_scores({1: 1.0}, fake_count=1000)
    with checkpoints_of().scores.path.open("a") as file:
        file.write('{"checkpoint": 1, "step": 1, "fd"')
    assert saved(number="best").header.step == 2
    give_scores({0: 5.0})
    assert saved(number="best").header.step == 0
