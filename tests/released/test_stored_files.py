"""What users stored with earlier releases opens, draws the same pictures, and trains on."""

import json
import lzma
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import timm
from PIL import Image

import gantrain as package
from gantrain.config.flags import MODEL, TRAINING
from gantrain.recipes.registry import find_recipe
from gantrain.runs import checkpoint
from tests.released import cases
from tests.support import checkpoints_of, differing, saved

INTERFACE = json.loads((cases.HERE / "interface.json").read_text())
FORMAT_2 = cases.HERE / "format_2"
RUNS = [(version, name) for version, runs in cases.RUNS.items() for name in runs]
# Rounding differs between CPUs, and Adam amplifies it. A changed method is off by far more.
TOLERANCE = {"rtol": 5e-3, "atol": 5e-3}
# These have pairing, whose backbone runs in 8 bits on some CPUs only.
PAIRED = {(2, name) for name in ("fast", "fast-starter", "fast-conditional-guided", "fast-grown")}


def copy_run(version, name):
    for part in ("checkpoints", "samples"):
        shutil.copytree(cases.HERE / f"format_{version}" / part / name, Path(part, name))
    for packed in Path("checkpoints", name).glob("*.xz"):
        packed.with_suffix("").write_bytes(lzma.decompress(packed.read_bytes()))
    return Path("checkpoints", name)


def recorded_losses(version, name):
    return json.loads((cases.HERE / f"format_{version}" / "losses.json").read_text())[name]


def gap(pictures, path):
    return np.abs(pictures - np.asarray(Image.open(path), int)).max()


def assert_draws(model, name, seeds=cases.SEEDS):
    for suffix, truncation in (("", 1.0), ("-truncated", 0.75)):
        assert gap(cases.pictures(model, seeds, truncation), FORMAT_2 / f"{name}{suffix}.png") <= 1


def stand_in_for_resnet18(monkeypatch, header):
    """The flags for untrained weights that pass for the real ones, which need a download."""
    from gantrain.networks.backbone.features import Backbone

    monkeypatch.setattr(Backbone, "sha256", header.architecture["backbone"]["sha256"])
    safetensors.torch.save_file(timm.create_model("resnet18").state_dict(), "resnet18.safetensors")
    return ["--backbone", "resnet18.safetensors"]


@pytest.mark.parametrize(("version", "name"), RUNS)
def test_a_run_opens_generates_and_trains_on(gantrain, monkeypatch, version, name):
    folder = copy_run(version, name)
    facts = json.loads(gantrain("info", "--name", name, "--json").out)
    assert facts["step"] == cases.saved_step(name)
    assert facts.keys() >= set(INTERFACE["info"])
    assert facts["settings"].keys() >= set(INTERFACE["info settings"])
    if version == 1:
        assert gap(cases.pictures(folder), cases.HERE / "format_1" / f"{name}.png") <= 1
    else:
        assert_draws(folder, name)

    cases.write_inputs()
    before, last = saved(name), 1 if name == "fast-starter" else cases.LAST_STEP
    backbone = stand_in_for_resnet18(monkeypatch, before.header) if name == "fast-starter" else []
    said = gantrain(*cases.train_command(version, name, last), *backbone)
    after = saved(name)
    assert "data has changed" not in said.text and after.header.step == last
    assert after.header.architecture == before.header.architecture
    assert differing(after.part("generator"), before.part("generator"))
    if (version, name) not in PAIRED:
        np.testing.assert_allclose(cases.losses(name), recorded_losses(version, name), **TOLERANCE)


@pytest.mark.parametrize(("version", "name"), RUNS)
def test_a_migrated_run_has_every_setting_that_its_recipe_stores(version, name):
    """A new setting fails here until the migration says what old runs had."""
    settings = checkpoint.read_header(max(copy_run(version, name).glob("*.safetensors"))).settings
    declared = find_recipe(settings["recipe"]).Settings.names_of_kind(MODEL, TRAINING)
    assert set(settings) >= set(declared)
    assert ("backbone" in settings) == (settings["recipe"] == "fast")


@pytest.mark.parametrize("name", cases.EXPORTS)
def test_an_export_draws_its_pictures_and_starts_a_run(gantrain, name):
    export = FORMAT_2 / f"{name}.safetensors"
    assert_draws(export, name)
    cases.write_inputs()
    start = [*cases.train_command(2, name, 0), *cases.TRAINING, "--init-from", export]
    gantrain(*start)
    assert gap(cases.pictures(Path("checkpoints", name)), FORMAT_2 / f"{name}.png") <= 2


@pytest.mark.parametrize("name", cases.EXPORTS)
def test_a_latent_draws_its_picture_from_the_run_and_from_the_export(name):
    for model in (copy_run(2, name), FORMAT_2 / f"{name}.safetensors"):
        assert_draws(model, f"{name}-latent", [FORMAT_2 / f"{name}-latent.safetensors"])


def test_stored_scores_stay_comparable_with_new_ones(gantrain, extractor):
    copy_run(2, "stylegan2")
    checkpoints = checkpoints_of("stylegan2")
    stored = checkpoints.scoreboard().series
    assert checkpoints.ranking() == [0, 1]
    cases.write_inputs()
    gantrain(*cases.train_command(2, "stylegan2", 3))
    package.score("stylegan2", num_images=16, extractor=extractor, num_workers=0)
    series = checkpoints.scoreboard().series
    assert list(series) == [0, 1, 2] and series[1] == stored[1]


@pytest.mark.parametrize("name", ["stylegan2", "stylegan2-conditional", "stylegan2-guided"])
def test_a_new_stylegan2_run_follows_the_released_trajectory(gantrain, name):
    cases.write_inputs()
    released_defaults = ("--learning-rate", 0.0025, "--r1-gamma", 0.0512)
    gantrain(*cases.train_command(1, name, cases.SAVED_STEP, new=True), *released_defaults)
    expected = recorded_losses(1, name)[: cases.SAVED_STEP]
    np.testing.assert_allclose(cases.losses(name), expected, **TOLERANCE)
    facts = json.loads(gantrain("info", "--name", name, "--json").out)
    assert facts["settings"].keys() >= set(INTERFACE["info settings"])
