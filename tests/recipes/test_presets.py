"""A new run's choice of preset."""

from typing import ClassVar

import pytest

from gantrain.config.machine import Machine
from gantrain.recipes import Fast
from tests.support import saved


def defaults(machine, recipe=Fast, **given):
    chosen = {}
    for _ in range(3):
        chosen = recipe.new_run_defaults(
            recipe.Settings(**recipe.defaults | chosen | given), machine
        )
    return recipe.Settings(**recipe.defaults | chosen | given)


@pytest.mark.parametrize(
    ("machine", "preset", "capacity", "batch"),
    [
        (Machine("cpu", 500e9, 4), "laptop", 8, 16),
        (Machine("mps", 64e9), "laptop", 8, 16),
        (Machine("cuda", 6e9), "laptop", 8, 16),
        (Machine("cuda", 15e9), "gpu", 16, 32),
        (Machine("cuda", 24e9, 3), "gpu", 16, 96),
        (Machine("cuda", 80e9, 8), "quality", 24, 384),
    ],
)
def test_the_device_chooses_the_preset_and_each_gpu_gets_a_batch(machine, preset, capacity, batch):
    chosen = defaults(machine)
    assert (chosen.preset, chosen.network_capacity, chosen.batch_size) == (preset, capacity, batch)


def test_a_flag_or_a_subclass_overrides_the_choice():
    class Small(Fast):
        defaults: ClassVar = {"batch_size": 4}

    large = Machine("cuda", 80e9)
    assert defaults(large, preset="laptop") == defaults(Machine())
    small = defaults(large, Small)
    assert (small.batch_size, small.network_capacity, small.learning_rate) == (4, 24, 4e-3)


def test_the_choice_is_said_once_and_stored_and_every_preset_is_one_method(train):
    assert "laptop preset" in train(0).out
    assert "preset" not in train(1).out
    assert saved().header.settings["preset"] == "laptop"
    assert "preset" not in train(0, "--preset", "quality", "--name", "large").out
    assert saved("large").header.architecture == saved().header.architecture
