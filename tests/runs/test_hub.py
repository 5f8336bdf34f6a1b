"""hf:// names, against a fake Hub and a filled cache. Nothing here uses the network."""

import shutil
from pathlib import Path

import huggingface_hub
import pytest

from gantrain import GantrainError, UsageError, load_generator
from gantrain.runs import hub
from tests.models import gap, pixels


@pytest.fixture
def cache(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    repository = tmp_path / "hub" / "models--ann--roses"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "main").write_text("0" * 40)
    (snapshot := repository / "snapshots" / ("0" * 40)).mkdir(parents=True)
    return snapshot


@pytest.mark.parametrize(
    ("location", "asked"),
    [
        ("hf://ann/roses", "model ann/roses None model.safetensors"),
        ("hf://models/ann/roses/", "model ann/roses None model.safetensors"),
        ("hf://ann/roses@v2/old/g.pkl", "model ann/roses v2 old/g.pkl"),
        ("hf://ann/roses@refs/pr/1", "model ann/roses refs/pr/1 model.safetensors"),
        ("hf://spaces/ann/roses@refs/pr/1/my g.pt", "space ann/roses refs/pr/1 my g.pt"),
        ("ann/roses", "ann/roses"),
    ],
)
def test_the_hub_is_asked_before_the_cache(monkeypatch, cache, location, asked):
    (cache / hub.MODEL_FILE).touch()
    monkeypatch.setattr(hub.downloads, "probe_hub", lambda repository: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", "{repo_type} {0} {revision} {1}".format)
    assert hub.local_path(location) == Path(asked)


@pytest.mark.parametrize(
    "name", ["", "roses", "ann/roses/../../x", "../ann/roses", "a b/c", "a/b--c"]
)
def test_a_malformed_name_is_refused(name):
    with pytest.raises(UsageError, match="Write hf://user/repo"):
        hub.local_path(f"hf://{name}")


def test_a_model_that_cannot_be_fetched_is_named(cache):
    with pytest.raises(GantrainError, match="Cannot fetch hf://ann/tulips"):
        hub.local_path("hf://ann/tulips")


def test_offline_every_loader_takes_the_cached_model(gantrain, train, model, cache):
    gantrain("export", "--load-from", model("fast"), "--format", "hub", "--out", "model")
    shutil.copytree("model", cache, dirs_exist_ok=True)
    expected = load_generator(model("fast")).pictures(3)
    assert gap(load_generator("hf://ann/roses").pictures(3), expected) == 0
    said = gantrain(
        "generate",
        "--load-from",
        "hf://ann/roses",
        "--seeds",
        3,
        "--trunc-psi",
        1,
        "--out",
        "3.png",
    )
    assert "cached copy" in said.err and gap(pixels("3.png"), expected[0]) == 0
    train(1, "--init-from", "hf://ann/roses")
    start = load_generator("checkpoints/default/model_0.safetensors")
    assert gap(start.pictures(3), expected) <= 1
