"""`gantrain metrics`, and the best checkpoint."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageFilter

from gantrain.evaluation import inception
from gantrain.runs.scores import NUMBERS
from tests.models import gap, pixels
from tests.scoring_support import give_scores, score_rows
from tests.support import checkpoints_of, differing, draw_picture, draw_pictures, files_under, saved

SQUARE = {"size": (32, 32)}


@pytest.fixture
def metrics(gantrain, extractor):
    def run(*words, status=0):
        return gantrain(
            "metrics", "--extractor", extractor, "--num-workers", 0, *words, status=status
        )

    return run


@pytest.fixture
def score(metrics):
    """Of some pictures, against 20 real ones."""
    draw_pictures(Path("real"), range(20), **SQUARE)

    def run(pictures, *words):
        shutil.rmtree("fake", ignore_errors=True)
        Path("fake").mkdir()
        for number, picture in enumerate(pictures):
            picture.save(f"fake/{number}.png")
        outcome = metrics("--data", "real", "--fake", "fake", "--json", *words)
        return json.loads(outcome.out) | {"said": outcome.err}

    return run


def others():
    return [draw_picture(seed, **SQUARE) for seed in range(100, 120)]


def test_twenty_pictures_get_plain_numbers_a_scale_and_a_caveat(score):
    result = score(others())
    assert all(isinstance(result[name], float) for name in NUMBERS)
    assert result["extractor"].startswith("dinov2")
    assert (result["real_count"], result["fake_count"]) == (20, 20)
    assert set(NUMBERS) < result["real_against_real"].keys()
    assert "mean little" in result["caveat"] and "real against real" in result["said"]
    assert not any(word in result["said"] for word in ("FID", "KID", "collapsed", "copy the data"))


def test_real_pictures_score_better_than_blurred_ones_and_one_picture_covers_little(score):
    real = score(others())
    blurred = score(picture.filter(ImageFilter.GaussianBlur(8)) for picture in others())
    repeated = score(others()[:1] * 20)
    assert real["fd"] < blurred["fd"] and real["kd"] < blurred["kd"]
    assert repeated["coverage"] < real["coverage"] / 2
    assert repeated["recall"] == 0 and "collapsed" in repeated["said"]


def test_copies_are_warned_of_and_shown_above_their_originals(score):
    result = score([draw_picture(seed, **SQUARE) for seed in range(20)], "--nearest", "pairs.png")
    assert result["copies"] == 1 and "copy the data" in result["said"]
    samples, reals = np.split(pixels("pairs.png"), 2)
    assert gap(samples, reals) == 0 and samples.std() > 10


def test_real_features_are_computed_once_until_cleared_or_damaged(score, looked_at):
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


def test_the_cache_goes_where_it_is_told_and_keeps_to_its_budget(score):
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


def test_only_the_standard_inception_is_called_fid(score, monkeypatch):
    from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3

    with monkeypatch.context() as patch:
        patch.setattr(torch, "load", lambda *_, **__: None)
        patch.setattr(torch.nn.Module, "load_state_dict", lambda *_: None)
        torch.save(FeatureExtractorInceptionV3("", ["2048"], "unread").state_dict(), "random.pth")
    monkeypatch.setattr("gantrain.evaluation.distances.frechet_distance", lambda *_: 1.0)  # slow
    few = others()[:2], "--num-reals", 2

    own = score(*few, "--extractor", "random.pth")
    assert own["extractor"].startswith("inception") and "FID" not in own["said"]
    monkeypatch.setattr(inception, "_cached_path", lambda: Path("random.pth"))
    assert "FID" in score(*few, "--extractor", "inception")["said"]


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
        ("", "Train first"),
    ],
)
def test_bad_input_names_its_cure(words, cure, gantrain, metrics):
    draw_pictures(Path("real"), range(3))
    draw_pictures(Path("one"), [0])
    Path("empty").mkdir()
    assert cure in metrics(*words.split(), status=2).err


def test_weights_out_of_reach_can_be_carried(metrics, gantrain, pictures, extractor, monkeypatch):
    folders = "--data", pictures, "--fake", pictures
    assert "gantrain fetch" in metrics(*folders, "--extractor", "dinov2", status=1).err
    with monkeypatch.context() as online:
        online.setattr("gantrain.networks.backbone.pretrained.from_hub", lambda *_: extractor)
        gantrain("fetch", "--backbone", "none", "--extractor-out", "carried")
    assert metrics(*folders, "--extractor", "carried").out == metrics(*folders).out


def test_a_run_is_never_judged_by_its_own_backbone(train, metrics, backbone):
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


def test_the_best_is_on_the_present_branch_and_is_never_pruned(train):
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


def test_scores_taken_in_other_ways_are_not_compared(train):
    train(2, "--save-every", 1, "--num-image-tiles", 2)
    give_scores({1: 20.0, 2: 10.0})
    give_scores({1: 1.0}, fake_count=1000)
    with checkpoints_of().scores.path.open("a") as file:
        file.write('{"checkpoint": 1, "step": 1, "fd"')
    assert saved(number="best").header.step == 2
    give_scores({0: 5.0})
    assert saved(number="best").header.step == 0
