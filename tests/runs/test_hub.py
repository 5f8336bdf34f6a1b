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


def test_the_hub_is_asked_before_the_cache(monkeypatch, cache):
    (cache / hub.MODEL_FILE).touch()
    monkeypatch.setattr(huggingface_hub, "get_hf_file_metadata", lambda url, **_: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", "{0}/{revision}/{1}".format)
    assert hub.local_path("hf://ann/roses") == Path("ann/roses/None/model.safetensors")
    assert hub.local_path("hf://ann/roses@v2/old/g.pkl") == Path("ann/roses/v2/old/g.pkl")
    assert hub.local_path("ann/roses") == Path("ann/roses")


@pytest.mark.parametrize("name", ["", "roses", "ann/roses/../../x", "../ann/roses", "a b/c"])
def test_a_malformed_name_is_refused(name):
    with pytest.raises(UsageError, match="Write hf://user/repo"):
        hub.local_path(f"hf://{name}")


@pytest.mark.parametrize("name", ["hf://ann/tulips", "hf://ann/a--b"])
def test_a_model_that_cannot_be_fetched_is_named(cache, name):
    with pytest.raises(GantrainError, match=f"Cannot fetch {name}"):
        hub.local_path(name)


def test_offline_every_loader_takes_the_cached_model(gantrain, train, model, cache):
    gantrain("export", "--load-from", model("fast"), "--format", "hub", "--out", "model")
    shutil.copytree("model", cache, dirs_exist_ok=True)
    expected = load_generator(model("fast")).pictures(3, truncation=0.75)
    assert gap(load_generator("hf://ann/roses").pictures(3, truncation=0.75), expected) == 0
    said = gantrain("generate", "--load-from", "hf://ann/roses", "--seeds", 3, "--out", "3.png")
    assert "cached copy" in said.err and gap(pixels("3.png"), expected[0]) == 0
    train(1, "--init-from", "hf://ann/roses")
    start = load_generator("checkpoints/default/model_0.safetensors")
    assert gap(start.pictures(3, truncation=0.75), expected) <= 1
