"""The defaults that `stylegan2` and `r3gan` take from the size and the batch."""

import pytest

from gantrain.recipes import R3GAN, StyleGAN2
from tests.training.test_step import new_settings


def scaled(recipe, **flags):
    settings = new_settings(recipe, **flags)
    return settings.network_capacity, settings.fmap_max, settings.learning_rate


@pytest.mark.parametrize("size", [256, "320x200", 1024])
def test_large_pictures_get_the_published_values(size):
    assert scaled(StyleGAN2, image_size=size, batch_size=64) == (16, 512, 2.5e-3)
    assert scaled(R3GAN, image_size=size) == (48, 768, 2e-4)


def test_small_pictures_get_narrow_networks_and_high_rates():
    assert scaled(StyleGAN2, image_size=32) == scaled(StyleGAN2, image_size=16) == (8, 64, 0.01)
    assert scaled(R3GAN, image_size=32) == (8, 96, 1.6e-3)


@pytest.mark.parametrize("recipe", [StyleGAN2, R3GAN])
def test_the_rate_follows_the_images_in_a_step(recipe):
    *_, whole = scaled(recipe, image_size=32)
    assert scaled(recipe, image_size=32, batch_size=4)[2] == whole / 2
    assert scaled(recipe, image_size=32, batch_size=4, gradient_accumulate_every=4)[2] == whole


def test_a_subclasses_own_default_holds_at_every_size():
    class Mine(StyleGAN2):
        defaults = StyleGAN2.defaults | {"learning_rate": 1e-4}

    assert scaled(Mine, image_size=32) == (8, 64, 1e-4)


def test_a_run_that_stored_the_published_rule_for_r1_keeps_it():
    settings = new_settings(StyleGAN2, image_size=32)
    architecture = StyleGAN2(settings).architecture
    assert StyleGAN2(settings, architecture).regularizers()["r1"].gamma == 2e-4 * 256**2 / 16
    del architecture["regularizers"][0]["min_area"]
    assert StyleGAN2(settings, architecture).regularizers()["r1"].gamma == 2e-4 * 32**2 / 16
