"""Growing by step count, the heads for detail, and the warm-up."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw

from gantrain.loop.resolve import new_recipe
from gantrain.networks.ops.shapes import random_crops
from gantrain.recipes import Fast, fast
from gantrain.training.schedule import Growth
from tests.support import differing, sampler_of, saved
from tests.training.test_step import QUIET, make_trainer, reals_for  # noqa: F401

NARROW = {"network_capacity": 1, "fmap_max": 4, "batch_size": 2}


@pytest.fixture
def soon(monkeypatch):
    monkeypatch.setattr(fast, "_FIRST_GROWTH_STEP", 2)
    monkeypatch.setattr(fast, "_STEPS_A_LEVEL", 1)


@pytest.mark.parametrize(
    ("size", "steps"), [(64, []), (128, []), ("160x96", []), (256, [400]), (1024, [400, 600, 800])]
)
def test_levels_past_128_px_come_at_fixed_steps(size, steps):
    assert new_recipe(image_size=size, backbone="none").architecture["growth"] == steps


@pytest.mark.parametrize(
    ("taken", "total", "costs"), [(1, 2, [1]), (1, 5, [1, 2, 2, 4]), (3, 6, [1, 2, 2]), (5, 7, [1])]
)
def test_the_time_left_counts_the_levels_to_come(taken, total, costs):
    assert Growth([2, 4]).slowdown(taken, total) == pytest.approx(np.mean(costs))


def test_a_recipe_with_its_own_penalties_sees_the_full_size_from_the_start():
    class Own(Fast):
        def penalties(self):
            return {}

    assert not new_recipe(recipe=Own, image_size=256, backbone="none").architecture["growth"]


def test_a_level_and_its_heads_are_idle_until_their_step(make_trainer, soon):  # noqa: F811
    trainer = make_trainer("fast", image_size="301x201", guides="maps", **NARROW)
    detail, head = (
        trainer.generator.to_image.weight,
        trainer.discriminator.detail_heads[1]["0"].bias,
    )
    before, batch = head.detach().clone(), reals_for(trainer)
    for _ in range(2):
        trainer.train(batch)
        assert trainer.generator.halvings == 1 and not detail.any() and torch.equal(head, before)
    trainer.train(batch)
    assert not torch.equal(head, before)
    # Adam's first update is as large as the rate, however long the weight has waited.
    rate = trainer.optimizers["generator"]._rate.item()
    assert detail.abs().max().item() == pytest.approx(rate, rel=0.01)


def test_a_run_resumes_exactly_across_its_growth_and_always_has_the_full_size(train, soon):
    flags = [
        *QUIET,
        "--image-size",
        256,
        "--network-capacity",
        1,
        "--fmap-max",
        4,
        "--batch-size",
        2,
    ]
    assert "starts at 128 px, and reaches 256 px at step 2" in train(3, *flags, "--name", "a").out
    train(1, *flags, "--name", "b")
    assert next(sampler_of(saved("b")).pictures([0])).shape == (256, 256, 3)
    train(3, *flags, "--name", "b")
    assert not differing(saved("a"), saved("b"))


def test_the_heads_for_detail_see_what_reducing_hides(make_trainer):  # noqa: F811
    discriminator = make_trainer("fast", image_size=256, **NARROW).discriminator
    stripes = torch.tensor([1.0, -1.0]).repeat(128).expand(1, 3, 256, 256)
    plain, striped = (
        discriminator(discriminator.extract_features(x)) for x in (0 * stripes, stripes)
    )
    whole = len(discriminator.heads)
    same = [torch.allclose(*pair, atol=1e-5) for pair in zip(plain, striped, strict=True)]
    assert same == [True] * whole + [False] * 4


def test_crops_are_windows_from_anywhere_in_the_picture():
    torch.manual_seed(0)
    picture = torch.arange(20.0).view(4, 5)
    crops = random_crops(picture.expand(200, 1, 4, 5), (2, 3))[:, 0]
    assert set(crops[:, 0, 0].tolist()) == {0, 1, 2, 5, 6, 7, 10, 11, 12}
    assert (crops - crops[:, :1, :1] == picture[:2, :3]).all()


def draw_icons(folder, count, *, aligned):
    folder.mkdir()
    random = np.random.default_rng(0)
    for number in range(count):
        icon = Image.new("RGB", (32, 32), "white")
        for corner in [(6, 6), (18, 12)] if aligned else random.integers(0, 28, (12, 2)).tolist():
            box = [*corner, *(np.add(corner, 9 if aligned else 3))]
            ImageDraw.Draw(icon).rectangle(box, tuple(random.integers(0, 160, 3)))
        icon.save(folder / f"{number}.png")
    return np.stack([Image.open(path) for path in folder.iterdir()])


@pytest.mark.parametrize("aligned", [True, False])
def test_only_pictures_that_share_their_edges_get_a_warm_up(train, monkeypatch, aligned):
    icons = draw_icons(Path("icons"), 64, aligned=aligned)

    def error(name):
        train(0, *QUIET, "--data", "icons", "--name", name, "--init-from", "none")
        return np.abs(
            np.stack([*sampler_of(saved(name)).pictures(range(8))]) - icons.mean(0)
        ).mean()

    warm, again = error("warm"), error("again")
    assert saved("warm").header.settings["aug_prob"] == ("auto" if aligned else 1)
    monkeypatch.setattr("gantrain.loop.weights.warm_up", lambda *_: None)
    assert warm == again and (warm < 0.8 * error("cold") if aligned else warm == error("cold"))
