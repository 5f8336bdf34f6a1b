"""Differentiable augmentation of all that the discriminator sees, and the control of its strength.

Every transform takes images and a probability, and fires for each image alone. Its few random
numbers are drawn on the CPU, where they can steer the work without waiting for the device.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from gantrain.runtime.devices import full_precision
from gantrain.training.augment import color, geometry, texture

# In the order in which they are applied.
TRANSFORMS: dict[str, Callable[[Tensor, float], Tensor]] = {
    "blit": geometry.blit,
    "geometry": geometry.warp,
    "recolor": color.recolor,
    "color": color.color,
    "brightness": color.brightness,
    "saturation": color.saturation,
    "contrast": color.contrast,
    "lightcolor": partial(color.color, light=True),
    "lightbrightness": partial(color.brightness, reach=0.325),
    "lightsaturation": partial(color.saturation, reach=0.5),
    "lightcontrast": partial(color.contrast, reach=0.25),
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
    """With no fixed probability, it follows ADA (Karras et al., 2020): rising while the
    discriminator is too sure of the real images, and falling otherwise.
    """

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

    @property
    def prob(self) -> float:
        return self.adapted_prob.item() if self.fixed_prob is None else self.fixed_prob

    def forward(self, images: Tensor, guides: Tensor | None) -> tuple[Tensor, Tensor | None]:
        images, prob = images.float(), self.prob
        with full_precision(images.device):
            for name in self.types if prob else ():
                if guides is not None and name in _MOVING:
                    both = TRANSFORMS[name](torch.cat([images, guides], 1), prob)
                    images, guides = both[:, :-1], both[:, -1:].detach()
                else:
                    images = TRANSFORMS[name](images, prob)
        return images, guides

    def observe(self, real_sign: float, images: int) -> None:
        """Take in a step's mean sign of the verdicts on real images."""
        if self.fixed_prob is not None or not self.types:
            return
        self.sign_sum += real_sign
        self.steps_summed += 1
        if self.steps_summed >= self.every:
            direction = torch.sign(self.sign_sum / self.steps_summed - self.target)
            self.adapted_prob += direction * self.every * images / self.ramp_images
            self.adapted_prob.clamp_(0, 1)
            self.sign_sum.zero_()
            self.steps_summed.zero_()
