import numpy as np
import pytest
import torch
import torch.nn.functional as F

from gantrain.config.method import AUGMENTATION_TYPES
from gantrain.training.augment import TRANSFORMS, Augmentation, color, geometry
from tests.training.test_step import new_settings


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def smooth_images(count, channels=3):
    return F.interpolate(torch.randn(count, channels, 4, 4), 32, mode="bicubic")


def test_every_type_that_the_flag_takes_exists():
    assert set(AUGMENTATION_TYPES) == set(TRANSFORMS)


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_fires_for_each_image_alone_and_passes_gradients(name):
    images = smooth_images(100).requires_grad_()

    def share_changed(prob):
        change = (TRANSFORMS[name](images, prob) - images).abs().amax((1, 2, 3))
        return (change > 1e-3).float().mean()

    assert share_changed(0) == 0 and 0.02 < share_changed(0.1) < 0.55 and share_changed(1) > 0.9
    [slope] = torch.autograd.grad(
        TRANSFORMS[name](images, 1).pow(3).sum(), images, create_graph=True
    )
    assert torch.autograd.grad(slope.square().sum(), images)[0].abs().sum() > 0


@pytest.mark.parametrize("channels", [2, 4])
@pytest.mark.parametrize("transform", [color.color, color.recolor])
def test_colour_leaves_alpha_alone(transform, channels):
    images = smooth_images(4, channels)
    changed = transform(images, 1)
    assert torch.equal(changed[:, -1], images[:, -1]) and not torch.equal(changed, images)


def test_recolor_turns_hue_without_skewing_it():
    across_grey = torch.tensor([[1.0, -1, 0], [1, 1, -2]]).T
    images = F.normalize(across_grey, dim=0).expand(20, 3, 2)[..., None]
    changed = color.recolor(images, 1)[..., 0]
    first, second = (changed - changed.mean(1, keepdim=True)).unbind(2)
    torch.testing.assert_close(first.norm(dim=1), second.norm(dim=1))
    assert F.cosine_similarity(first, second).abs().max() < 1e-4


def test_the_warp_is_exact_for_identity_and_whole_shifts_and_true_for_a_turn():
    images, identity = smooth_images(1), torch.eye(2)[None]
    same = geometry.affine(images, identity, torch.zeros(1, 2))
    torch.testing.assert_close(same, images, atol=1e-4, rtol=0)
    shifted = geometry.affine(images, identity, torch.tensor([[3.0, 0]]))
    torch.testing.assert_close(shifted[..., :-3], images[..., 3:], atol=1e-4, rtol=0)
    turned = geometry.affine(images, torch.tensor([[[0.0, -1], [1, 0]]]), torch.zeros(1, 2))
    # The filter is a little lopsided, which a turn shows as a shift of under half a pixel.
    assert (turned - images.rot90(1, (2, 3))).abs().mean() < 0.05


def test_blit_reaches_all_eight_symmetries(monkeypatch):
    monkeypatch.setattr(geometry, "_MAX_SHIFT", 0)
    image = smooth_images(1)
    symmetries = [
        side.rot90(turns, (2, 3)) for side in (image, image.flip(3)) for turns in range(4)
    ]
    blitted = geometry.blit(image.expand(100, -1, -1, -1), 1)
    assert torch.equal(blitted.unique(dim=0), torch.cat(symmetries).unique(dim=0))


@pytest.mark.parametrize("name", ["translation", "offset", "blit"])
def test_the_gradient_of_a_shift_is_its_adjoint(name):
    images = torch.randn(3, 1, 8, 12, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(
        lambda x: torch.manual_seed(1) and TRANSFORMS[name](x, 1), images, fast_mode=True
    )


@pytest.mark.parametrize("margin", [0, 2, 11])
def test_reflection_goes_on_beyond_a_short_side(margin):
    images = torch.randn(1, 2, 4, 13)
    expected = np.pad(images, [(0, 0)] * 2 + [(margin, margin)] * 2, "reflect")
    assert np.array_equal(geometry.reflect_pad(images, margin), expected)


def test_ada_rises_while_the_discriminator_is_sure_and_falls_to_zero():
    augmentation = Augmentation(("blit",), None, target=0.6, every=4, ramp_images=500_000)
    for real_sign, steps, expected in ((0.9, 3, 0), (0.9, 5, 2), (0.5, 4, 1), (0.5, 12, 0)):
        for _ in range(steps):
            augmentation.observe(real_sign, 16)
        assert augmentation.prob == pytest.approx(expected * 4 * 16 / 500_000)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, 1.0),
        ({"aug_types": ("translation", "color")}, 1.0),
        ({"aug_types": ("color", "blit")}, "auto"),
        ({"aug_prob": "auto"}, "auto"),
        ({"recipe": "stylegan2"}, "auto"),
    ],
)
def test_only_the_default_types_of_fast_always_apply(flags, expected):
    assert new_settings(**{"recipe": "fast"} | flags).aug_prob == expected
