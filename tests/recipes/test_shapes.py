"""Any width and height, tiles, and pixel art."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, strategies

from gantrain.config.method import AUGMENTATION_TYPES
from gantrain.config.size import Size
from gantrain.networks.ops.palette import snap_to_palette
from gantrain.networks.ops.shapes import Pyramid, area_resized
from gantrain.recipes.registry import RECIPES
from gantrain.training.augment import TRANSFORMS, geometry
from tests.support import sampler_of, saved
from tests.training.test_step import reals_for

SMALL = {"network_capacity": 2, "fmap_max": 8, "batch_size": 2}


@given(strategies.integers(16, 2048), strategies.floats(1, 8))
def test_the_last_map_covers_any_image_with_little_to_spare(long_side, ratio):
    size = Size(long_side, max(16, int(long_side / ratio) + 1))
    pyramid = Pyramid.for_image(size)
    assert pyramid.canvas.width >= size.width and pyramid.canvas.height >= size.height
    assert pyramid.canvas.area < 2.5 * size.area and 8 <= pyramid.first_map.area <= 51


@pytest.mark.parametrize("recipe_name", RECIPES)
@pytest.mark.parametrize("size", ["45x19", "16x128"])
def test_any_shape_trains_with_classes_alpha_and_guides(make_trainer, recipe_name, size):
    trainer = make_trainer(
        recipe_name,
        image_size=size,
        conditional=True,
        transparent=True,
        guides="maps",
        aug_prob=0.9,
        **SMALL,
    )
    assert np.isfinite(list(trainer.train(reals_for(trainer)).values())).all()
    generator, (width, height) = trainer.generator, Size.of(size)
    images = generator(generator.random_latents(3), torch.eye(3), generator.example_guides[:3])
    assert images.shape == (3, 4, height, width) and generator.image_size == (width, height)


@pytest.mark.parametrize("name", AUGMENTATION_TYPES)
def test_every_augmentation_keeps_a_wide_shape(name):
    torch.manual_seed(0)
    images = torch.randn(8, 3, 17, 70)
    augmented = TRANSFORMS[name](images, 1.0)
    assert augmented.shape == images.shape and not torch.equal(augmented, images)


def test_a_warp_moves_a_wide_image_by_the_pixels_asked_for():
    images = F.interpolate(torch.randn(1, 1, 3, 9), (24, 72), mode="bicubic")
    moved = geometry.affine(images, torch.eye(2)[None], torch.tensor([[5.0, 2.0]]))
    torch.testing.assert_close(moved[..., 2:-4, 2:-7], images[..., 4:-2, 7:-2], atol=0.02, rtol=0)


def test_area_resizing_agrees_with_torch():
    x = torch.randn(2, 3, 10, 14)
    for shape in ((5, 7), (4, 4), (16, 3)):
        torch.testing.assert_close(area_resized(x, shape), F.adaptive_avg_pool2d(x, shape))


@pytest.mark.parametrize("tileable", [True, False])
def test_a_tileable_generator_commutes_with_wrapping_shifts(make_trainer, kind, tileable):
    """Shifting the first map by one position must shift the picture, across its edges too."""
    own = {"attn_layers": (2,)} if kind == "stylegan2" else {}
    generator = make_trainer(kind, tileable=tileable, **SMALL, **own).generator
    generator.mixing_prob, z = 0, torch.randn(4, generator.latent_dim)
    before = generator(z)
    if kind == "fast":
        first = generator.stem.weight.data.view(4, 4, -1)
        first.copy_(first.roll((1, 1), (0, 1)))
    else:
        first = generator.synthesis.b4.const.data
        first.copy_(first.roll((1, 1), (1, 2)))
    assert torch.allclose(generator(z), before.roll((8, 8), (2, 3)), atol=1e-4) == tileable


def test_the_discriminator_sees_tiles_shifted_and_reals_as_they_are(make_trainer):
    trainer = make_trainer("fast", tileable=True, aug_prob=0.0, **SMALL)
    [batch] = trainer.micro_batches(reals_for(trainer))
    made = []
    trainer.generator.register_forward_hook(lambda module, inputs, output: made.append(output))
    real = trainer.objectives.reals(batch)
    seen = trainer.objectives.fakes(batch, trainer.objectives.codes(batch, real)).features[0]
    assert torch.equal(real.features[0], batch.reals) and not torch.equal(seen, made[0])
    assert torch.equal(*(x.flatten(2).sort().values for x in (seen, made[0])))


def test_snapping_takes_the_nearest_colour_and_passes_gradients():
    palette = torch.tensor([[-1.0, -1, -1, -1], [1, -1, -1, 1], [-1, -1, 1, 1]])
    pixels = torch.tensor([[0.9, -1, -1, -0.1], [0.2, 0, -0.3, 0.1], [-3, 0, 0.5, 2]])
    images = pixels.T[None, :, None].requires_grad_()
    snapped = snap_to_palette(images, palette)
    assert torch.equal(snapped[0, :, 0].T, palette)
    assert torch.equal(torch.autograd.grad(snapped.sum(), images)[0], torch.ones_like(images))


def test_pixel_art_has_no_colour_outside_its_palette(train, kind):
    train(
        1, "--recipe", kind, "--image-size", 16, "--pixel-art", "--palette-size", 5, "--transparent"
    )
    palette = {tuple(color) for color in saved().header.architecture["generator"]["palette"]}
    pixels = np.stack(list(sampler_of(saved()).pictures(range(8)))).reshape(-1, 4)
    assert set(map(tuple, pixels.tolist())) <= palette and len(palette) <= 6
    assert set(pixels[:, 3].tolist()) <= {0, 255}


def test_a_size_beyond_the_memory_is_refused_before_any_picture_is_read(train, monkeypatch):
    monkeypatch.setattr("gantrain.recipes.memory.total_memory_bytes", lambda device: 1e9)
    monkeypatch.setattr("gantrain.data.catalog.Catalog.__init__", None)
    assert "Try --image-size 256." in train(1, "--image-size", 2048, status=2).err
