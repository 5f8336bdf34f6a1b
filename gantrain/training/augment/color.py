"""Colour transforms: DiffAugment's three (Zhao et al., 2020) and ADA's. They leave alpha alone."""

import math
from collections.abc import Callable
from functools import wraps

import torch
from torch import Tensor

from gantrain.training.augment.random import PerImage, Probability, broadcast

Transform = Callable[..., Tensor]


def _on_color_channels(transform: Transform) -> Transform:
    @wraps(transform)
    def apply(images: Tensor, prob: Probability, **strength: float) -> Tensor:
        if images.shape[1] in (1, 3):
            return transform(images, prob, **strength)
        return torch.cat([transform(images[:, :-1], prob, **strength), images[:, -1:]], 1)

    return apply


@_on_color_channels
def brightness(images: Tensor, prob: Probability, amount: float = 0.5) -> Tensor:
    return images + _jitter(images, prob, 0, amount)


@_on_color_channels
def saturation(images: Tensor, prob: Probability, amount: float = 1.0) -> Tensor:
    return torch.lerp(images.mean(1, keepdim=True), images, _jitter(images, prob, 1, amount))


@_on_color_channels
def contrast(images: Tensor, prob: Probability, amount: float = 0.5) -> Tensor:
    return torch.lerp(
        images.mean((1, 2, 3), keepdim=True), images, _jitter(images, prob, 1, amount)
    )


def color(images: Tensor, prob: Probability, light: bool = False) -> Tensor:
    images = brightness(images, prob, amount=0.325 if light else 0.5)
    return contrast(saturation(images, prob, amount=0.5 if light else 1.0), prob)


def _jitter(images: Tensor, prob: Probability, neutral: float, amount: float) -> Tensor:
    sample = PerImage(images, prob)
    values = sample.with_prob(sample.uniform(neutral - amount, neutral + amount), neutral)
    return broadcast(values).to(images.dtype)


@_on_color_channels
def recolor(images: Tensor, prob: Probability) -> Tensor:
    """ADA's brightness, contrast, luma flip, hue and saturation.

    A colour is split into its grey part and its chroma. Hue and saturation act on the chroma alone.
    """
    sample = PerImage(images, prob)
    shift = sample.with_prob(0.2 * sample.normal())
    gain = sample.with_prob((0.5 * sample.normal()).exp2(), 1)
    flip = sample.with_prob(1 - 2.0 * sample.integers(2), 1)
    hue = sample.with_prob(sample.uniform(-math.pi, math.pi))
    chroma_gain = gain * sample.with_prob(sample.normal().exp2(), 1)

    grey = images.mean(1, keepdim=True)
    rotated = images.roll(1, 1) - images.roll(-1, 1)  # sqrt(3) x the chroma, rotated by 90 degrees
    result = (grey + broadcast(shift)) * broadcast(gain * flip)
    result = torch.addcmul(result, images - grey, broadcast(chroma_gain * hue.cos()))
    return torch.addcmul(result, rotated, broadcast(chroma_gain * hue.sin()), value=3**-0.5)
