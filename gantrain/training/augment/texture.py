"""Transforms that corrupt an image: filtering, noise and cutout."""

import torch
from torch import Tensor

from gantrain.networks.ops import resample
from gantrain.training.augment.geometry import reflect_pad
from gantrain.training.augment.random import per_image, sometimes

# How the power of natural images falls into four octaves, the lowest first.
_BAND_POWER = torch.tensor([10, 1, 1, 1]) / 13


def band_filter(images: Tensor, prob: float) -> Tensor:
    """Give each of four frequency bands a gain of its own, at constant expected power."""
    gains = 2 ** sometimes(prob, torch.randn(len(images) * 4)).view(-1, 4)
    gains /= (gains.square() * _BAND_POWER).sum(1, keepdim=True).sqrt()
    filtered, remainder = torch.zeros_like(images), images
    for band, reach in ((3, 1), (2, 2), (1, 4)):
        gap = (0.0,) * (reach - 1)
        taps = (0.25, *gap, 0.5, *gap, 0.25)
        lower = resample.correlate(
            reflect_pad(remainder, reach), resample.outer(taps, taps), (0, 0)
        )
        filtered = filtered + (remainder - lower) * per_image(images, gains[:, band])
        remainder = lower
    return filtered + remainder * per_image(images, gains[:, 0])


def noise(images: Tensor, prob: float) -> Tensor:
    deviation = sometimes(prob, 0.1 * torch.randn(len(images)).abs())
    return images + torch.randn_like(images) * per_image(images, deviation)


def cutout(images: Tensor, prob: float) -> Tensor:
    """Zero a rectangle of half the width and height, about a random centre."""
    count = len(images)
    reach = sometimes(prob, torch.full([count, 1], 0.25))
    centres = torch.rand(count, 2, 1)
    rows, columns = (
        (((torch.arange(side) + 0.5) / side - centres[:, axis]).abs() < reach).to(images.device)
        for axis, side in enumerate(images.shape[2:])
    )
    return images.masked_fill(rows[:, None, :, None] & columns[:, None, None, :], 0)
