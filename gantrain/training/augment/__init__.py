"""Differentiable augmentation of all that the discriminator sees, and the control of its strength.

Every transform takes images and a probability, and fires for each image independently.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from gantrain.networks.ops.platform import uses_gpu_path
from gantrain.runtime.precision import full_precision
from gantrain.training.augment import color, geometry, texture
from gantrain.training.augment.random import Probability

# In the order in which they are applied.
TRANSFORMS: dict[str, Callable[[Tensor, Probability], Tensor]] = {
    "blit": geometry.blit,
    "geometry": geometry.warp,
    "recolor": color.recolor,
    "color": color.color,
    "brightness": color.brightness,
    "saturation": color.saturation,
    "contrast": color.contrast,
    "lightcolor": partial(color.color, light=True),
    "lightbrightness": partial(color.brightness, amount=0.325),
    "lightsaturation": partial(color.saturation, amount=0.5),
    "lightcontrast": partial(color.contrast, amount=0.25),
    "offset": geometry.offset,
    "offset_h": partial(geometry.offset, down=False),
    "offset_v": partial(geometry.offset, across=False),
    "translation": geometry.translation,
    "filter": texture.band_filter,
    "noise": texture.noise,
    "cutout": texture.cutout,
}
# These move a picture's guide along with it. The others leave the guide alone.
_MOVING = {"blit", "geometry", "offset", "offset_h", "offset_v", "translation"}


class Augmentation(nn.Module):
    """With no fixed probability, this is ADA (Karras et al., 2020): the probability rises while
    the discriminator overfits the real images, and falls otherwise.
    """

    # The controller's state stays on the host.
    adapted_prob: Tensor
    sign_sum: Tensor
    steps_summed: Tensor

    def __init__(
        self,
        types: tuple[str, ...],
        fixed_prob: float | None,
        *,
        target: float,
        every: int,
        ramp_images: int,
    ) -> None:
        super().__init__()
        self.types = [name for name in TRANSFORMS if name in types]
        self.fixed_prob = fixed_prob
        self.target, self.every, self.ramp_images = target, every, ramp_images
        for name in ("adapted_prob", "sign_sum", "steps_summed"):
            self.register_buffer(name, torch.zeros((), dtype=torch.float64))
        self._device_prob: Tensor | None = None

    @property
    def prob(self) -> float:
        return float(self.adapted_prob.numpy()) if self.fixed_prob is None else self.fixed_prob

    def send_prob_to(self, device: torch.device) -> None:
        """Before each step. A CUDA graph must read the probability from a tensor."""
        if self._device_prob is None:
            self._device_prob = torch.zeros((), device=device)
        self._device_prob.fill_(self.prob)

    def forward(self, images: Tensor, guides: Tensor | None) -> tuple[Tensor, Tensor | None]:
        images = images.float()
        prob: Probability = self.prob
        if uses_gpu_path(images) and self._device_prob is not None and self.fixed_prob is None:
            prob = self._device_prob
        elif not prob:
            return images, guides
        with full_precision(images.device):
            for name in self.types:
                images, guides = apply_transform(name, images, guides, prob)
        return images, guides

    def observe(self, real_sign: float, images: int) -> None:
        """Take in a step's mean sign of the real logits."""
        if self.fixed_prob is not None or not self.types:
            return
        prob, sign_sum, steps = (
            x.numpy() for x in (self.adapted_prob, self.sign_sum, self.steps_summed)
        )
        sign_sum += real_sign
        steps += 1
        if steps >= self.every:
            change = (
                np.sign(sign_sum / steps - self.target) * self.every * images / self.ramp_images
            )
            prob[()], sign_sum[()], steps[()] = np.clip(prob + change, 0, 1), 0, 0


def apply_transform(
    name: str, images: Tensor, guides: Tensor | None, prob: Probability
) -> tuple[Tensor, Tensor | None]:
    if guides is None or name not in _MOVING:
        return TRANSFORMS[name](images, prob), guides
    both = TRANSFORMS[name](torch.cat([images, guides], 1), prob)
    channels = images.shape[1]
    return both[:, :channels], both[:, channels:].detach()
