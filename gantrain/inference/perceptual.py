"""The distance from images to a target picture, in pixels and in a backbone's features."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gantrain.inference.sampler import from_uint8, postprocess
from gantrain.networks.backbone.features import Backbone
from gantrain.runtime.devices import CPU

_FEATURE_WEIGHT = 0.03


class PerceptualLoss:
    """Its methods take a generator's raw output, and return one loss for each image."""

    def __init__(self, target: Tensor, backbone: Backbone | None) -> None:
        self._target, self._backbone = _premultiplied(target[None]), backbone
        self._target_features = self._features(self._target)

    def pixel_error(self, images: Tensor) -> Tensor:
        return (_premultiplied(postprocess(images)) - self._target).square().mean((1, 2, 3))

    def __call__(self, images: Tensor, *, with_features: bool) -> Tensor:
        """Pixels alone would settle for a blur."""
        # A straight-through clamp, or a pixel that is too bright would get no gradient.
        images = _premultiplied(images + (postprocess(images) - images).detach())
        loss = (images - self._target).square().mean((1, 2, 3))
        if not with_features:
            return loss
        for features, target in zip(self._features(images), self._target_features, strict=True):
            weight = _FEATURE_WEIGHT / len(self._target_features)
            loss = loss + weight * (features - target).square().sum(1).mean((1, 2))
        return loss

    def _features(self, images: Tensor) -> list[Tensor]:
        if self._backbone is None:
            return []
        rgb = images[:, : 1 if images.shape[1] < 3 else 3].expand(-1, 3, -1, -1)
        # Normalised along channels, as in LPIPS (Zhang et al., 2018).
        return [F.normalize(features, dim=1, eps=1e-3) for features in self._backbone(rgb)]


def psnr(picture: np.ndarray, other: np.ndarray) -> float:
    one, two = _premultiplied(torch.stack([from_uint8(each, CPU) for each in (picture, other)]))
    error = (one - two).square().mean().item()
    return 10 * math.log10(2**2 / error) if error else math.inf


def _premultiplied(images: Tensor) -> Tensor:
    """Colour counts only as far as it is opaque."""
    if images.shape[1] in (1, 3):
        return images
    colour, alpha = images[:, :-1], images[:, -1:]
    return torch.cat([colour * (alpha + 1) / 2, alpha], 1)
