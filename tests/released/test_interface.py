"""What earlier releases promised: scripts keep working."""

import inspect
import json
import re

import pytest

import gantrain as package
from tests.released import cases

INTERFACE = json.loads((cases.HERE / "interface.json").read_text())


@pytest.mark.parametrize("command", INTERFACE["flags"])
def test_every_released_flag_is_still_known(gantrain, command):
    for flag in INTERFACE["flags"][command]:
        # No flag takes a NUL, so the error tells a known flag from an unknown one.
        error = gantrain(command, f"{flag}=\0", status=2).err
        assert re.search(rf"{flag.replace('attn-data', 'guides')} must be", error), error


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
