"""Colour transforms: DiffAugment's three (Zhao et al., 2020) and ADA's. They leave alpha alone."""

import math
from collections.abc import Callable
from functools import wraps

import torch
from torch import Tensor

from gantrain.training.augment.random import per_image, sometimes, uniform

Transform = Callable[..., Tensor]


def _sparing_alpha(transform: Transform) -> Transform:
    @wraps(transform)
    def spare(images: Tensor, prob: float, **strength: float) -> Tensor:
        if images.shape[1] in (1, 3):
            return transform(images, prob, **strength)
        return torch.cat([transform(images[:, :-1], prob, **strength), images[:, -1:]], 1)

    return spare


@_sparing_alpha
def brightness(images: Tensor, prob: float, reach: float = 0.5) -> Tensor:
    return images + per_image(images, sometimes(prob, uniform(len(images), -reach, reach)))


@_sparing_alpha
def saturation(images: Tensor, prob: float, reach: float = 1.0) -> Tensor:
    factor = per_image(images, sometimes(prob, uniform(len(images), 1 - reach, 1 + reach), 1))
    return images * factor + images.mean(1, keepdim=True) * (1 - factor)


@_sparing_alpha
def contrast(images: Tensor, prob: float, reach: float = 0.5) -> Tensor:
    factor = per_image(images, sometimes(prob, uniform(len(images), 1 - reach, 1 + reach), 1))
    return images * factor + images.mean((1, 2, 3), keepdim=True) * (1 - factor)


def color(images: Tensor, prob: float, light: bool = False) -> Tensor:
    images = brightness(images, prob, reach=0.325 if light else 0.5)
    return contrast(saturation(images, prob, reach=0.5 if light else 1.0), prob)


@_sparing_alpha
def recolor(images: Tensor, prob: float) -> Tensor:
    """ADA's brightness, contrast, luma flip, hue and saturation.

    The first three act along the grey axis or on everything, and the last two across that axis,
    so a colour is split into those two parts.
    """
    count = len(images)
    shift = sometimes(prob, 0.2 * torch.randn(count))
    gain = sometimes(prob, 2 ** (0.5 * torch.randn(count)), 1)
    flip = sometimes(prob, 1 - 2.0 * torch.randint(2, [count]), 1)
    hue = sometimes(prob, uniform(count, -math.pi, math.pi))
    vividness = gain * sometimes(prob, 2 ** torch.randn(count), 1)

    grey = images.mean(1, keepdim=True)
    chroma = images - grey
    quarter_turned = (images.roll(1, 1) - images.roll(-1, 1)) / math.sqrt(3)  # grey axis x colour
    return (
        chroma * per_image(images, vividness * hue.cos())
        + quarter_turned * per_image(images, vividness * hue.sin())
        + (grey + per_image(images, shift)) * per_image(images, gain * flip)
    )
