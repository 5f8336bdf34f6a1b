"""What earlier releases promised: scripts keep working, and runs open, generate and train on."""

import inspect
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import gantrain as package
from tests.released import cases

INTERFACE = json.loads((cases.HERE / "interface.json").read_text())
FORMATS = [cases.HERE / "format_1"]
# Rounding differs between CPUs, and Adam amplifies it. A changed method is off by far more.
TOLERANCE = {"rtol": 5e-3, "atol": 5e-3}


def recorded_losses(folder, name):
    return json.loads((folder / "losses.json").read_text())[name]


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
@pytest.mark.parametrize("name", cases.RUNS[1])
def test_a_run_folder_opens_generates_and_trains_on(gantrain, folder, name):
    for part in ("checkpoints", "samples"):
        shutil.copytree(folder / part / name, Path(part, name))
    facts = json.loads(gantrain("info", "--name", name, "--json").out)
    assert facts["step"] == cases.SAVED_STEP
    assert facts.keys() >= set(INTERFACE["info"])
    assert facts["settings"].keys() >= set(INTERFACE["info settings"])

    expected = np.asarray(Image.open(folder / f"{name}.png"), int)
    assert np.abs(cases.pictures(Path("checkpoints", name)) - expected).max() <= 1

    cases.write_inputs()
    assert "data has changed" not in gantrain(*cases.train_command(1, name, cases.LAST_STEP)).text
    np.testing.assert_allclose(cases.losses(name), recorded_losses(folder, name), **TOLERANCE)


@pytest.mark.parametrize("name", ["stylegan2", "stylegan2-conditional", "stylegan2-guided"])
def test_a_new_stylegan2_run_follows_the_released_trajectory(gantrain, name):
    cases.write_inputs()
    gantrain(*cases.train_command(1, name, cases.SAVED_STEP, new=True))
    expected = recorded_losses(FORMATS[0], name)[: cases.SAVED_STEP]
    np.testing.assert_allclose(cases.losses(name), expected, **TOLERANCE)
    facts = json.loads(gantrain("info", "--name", name, "--json").out)
    assert facts["settings"].keys() >= set(INTERFACE["info settings"])


@pytest.mark.parametrize("command", INTERFACE["flags"])
def test_every_released_flag_is_still_known(gantrain, command):
    for flag in INTERFACE["flags"][command]:
        # No flag takes a NUL, so the error tells a known flag from an unknown one.
        error = gantrain(command, f"{flag}=\0", status=2).err
        assert re.search(rf"{flag} must be", error), error


@pytest.mark.parametrize("name", INTERFACE["signatures"])
def test_every_released_signature_still_binds(model, name):
    owner, _, attribute = name.rpartition(".")
    holder = package.load_generator(model("fast")) if owner else package
    now = inspect.signature(getattr(holder, attribute)).parameters
    released = INTERFACE["signatures"][name]
    for position, (parameter, kind, default) in enumerate(released):
        assert now[parameter].kind.name == kind and repr(now[parameter].default) == default
        assert kind != "POSITIONAL_OR_KEYWORD" or list(now)[position] == parameter
    added = now.keys() - {parameter for parameter, _, _ in released}
    assert all(now[parameter].default is not inspect.Parameter.empty for parameter in added)


def test_every_released_export_and_attribute_remains(model):
    assert set(package.__all__) >= set(INTERFACE["exports"])
    assert issubclass(package.UsageError, package.GantrainError)
    generator = package.load_generator(model("fast", "conditional"))
    assert (generator.image_size, generator.channels, generator.guided) == (32, 3, False)
    assert generator.classes == ["daisy", "roses", "tulips"]
    assert generator.latents([0]).shape == (1, generator.latent_dim)
