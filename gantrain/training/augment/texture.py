"""Transforms that corrupt an image: filtering, noise and cutout."""

import torch
from torch import Tensor

from gantrain.networks.ops import resample
from gantrain.networks.ops.platform import constant
from gantrain.training.augment.geometry import reflect_pad
from gantrain.training.augment.random import PerImage, Probability, broadcast

# The share of a natural image's power in each of four octaves, the lowest first.
_BAND_POWER = (10 / 13, 1 / 13, 1 / 13, 1 / 13)


def band_filter(images: Tensor, prob: Probability) -> Tensor:
    """Give each of four frequency bands a gain of its own, at constant expected power."""
    sample = PerImage(images, prob)
    gains = (sample.normal(4) * sample.bernoulli(4)).exp2()
    gains /= (gains.square() * constant(_BAND_POWER, images.device)).sum(1, keepdim=True).sqrt()
    filtered, remainder = torch.zeros_like(images), images
    for band, dilation in ((3, 1), (2, 2), (1, 4)):
        gap = (0.0,) * (dilation - 1)
        taps = (0.25, *gap, 0.5, *gap, 0.25)
        lower = resample.correlate(
            reflect_pad(remainder, dilation), resample.outer(taps, taps), (0, 0)
        )
        filtered = filtered + (remainder - lower) * broadcast(gains[:, band])
        remainder = lower
    return filtered + remainder * broadcast(gains[:, 0])


def noise(images: Tensor, prob: Probability) -> Tensor:
    sample = PerImage(images, prob)
    deviation = sample.with_prob(0.1 * sample.normal().abs())
    return images + torch.randn_like(images) * broadcast(deviation)


def cutout(images: Tensor, prob: Probability) -> Tensor:
    """Zero a rectangle of half the width and height, about a random centre."""
    sample = PerImage(images, prob)
    half, centres = 0.25 * sample.bernoulli(1), sample.uniform(0, 1, 2, 1)
    rows, columns = (
        ((torch.arange(side, device=images.device) + 0.5) / side - centres[:, axis]).abs() < half
        for axis, side in enumerate(images.shape[2:])
    )
    return images.masked_fill(rows[:, None, :, None] & columns[:, None, None, :], 0)
