"""How far images are from a target picture: in pixels, and in a pretrained network's features."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gantrain.inference.sampler import finished, from_bytes
from gantrain.networks.backbone.features import Backbone
from gantrain.runtime.devices import CPU

_FEATURE_WEIGHT = 0.03


class PerceptualLoss:
    def __init__(self, target: Tensor, backbone: Backbone | None) -> None:
        self._target, self._backbone = _visible(target[None]), backbone
        self._features = self._features_of(self._target)

    def pixel_error(self, images: Tensor) -> Tensor:
        """[N], for a generator's output."""
        return (_visible(finished(images)) - self._target).square().mean((1, 2, 3))

    def distance(self, images: Tensor, *, with_features: bool) -> Tensor:
        """[N], for a generator's output. Pixels alone would settle for a blur."""
        # The gradient passes the clamp, or a pixel that is too bright would be so for ever.
        shown = _visible(images + (finished(images) - images).detach())
        distance = (shown - self._target).square().mean((1, 2, 3))
        if not with_features:
            return distance
        for own, wanted in zip(self._features_of(shown), self._features, strict=True):
            weight = _FEATURE_WEIGHT / len(self._features)
            distance = distance + weight * (own - wanted).square().sum(1).mean((1, 2))
        return distance

    def _features_of(self, visible: Tensor) -> list[Tensor]:
        if self._backbone is None:
            return []
        colour = visible[:, : 1 if visible.shape[1] < 3 else 3].expand(-1, 3, -1, -1)
        # Each place's features count by direction alone, as in LPIPS (Zhang et al., 2018).
        return [F.normalize(tap, dim=1, eps=1e-3) for tap in self._backbone(colour)]


def psnr(picture: np.ndarray, other: np.ndarray) -> float:
    """The peak signal-to-noise ratio of what can be seen of two pictures."""
    one, two = _visible(torch.stack([from_bytes(side, CPU) for side in (picture, other)]))
    error = (one - two).square().mean().item()
    return 10 * math.log10(2**2 / error) if error else math.inf


def _visible(images: Tensor) -> Tensor:
    """Colour counts only as far as it is opaque."""
    if images.shape[1] in (1, 3):
        return images
    colour, alpha = images[:, :-1], images[:, -1:]
    return torch.cat([colour * (alpha + 1) / 2, alpha], 1)
