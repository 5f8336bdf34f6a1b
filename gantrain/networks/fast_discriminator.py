"""Small heads on a frozen network's features, after Projected GAN (Sauer et al., 2021), and one
on the pixels.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gantrain.devices import full_precision
from gantrain.networks.backbone import Backbone
from gantrain.networks.base import Discriminator, Features, Logits
from gantrain.networks.layers import LEAKY_SLOPE, channels_last


class FastDiscriminator(Discriminator):
    def __init__(
        self,
        *,
        image_size: int,
        channels: int,
        pixel_width: int,  # of the pixel head's first layer
        feature_width: int,  # of the finest feature map, once mixed
        most_width: int,
        backbone: Backbone | None = None,
    ) -> None:
        super().__init__()
        # Hidden from nn.Module, so that its weights stay out of checkpoints and optimisers.
        self._backbone = (backbone,) if backbone else ()
        self.heads = nn.ModuleList([Head(channels, image_size, pixel_width, most_width)])
        if backbone:
            self.mixer = Mixer([shape[0] for shape in backbone.shapes], feature_width)
            for width, shape in zip(self.mixer.widths, backbone.shapes, strict=True):
                self.heads.append(Head(width, 2 * shape[-1], 2 * width, most_width))

    def perceive(self, images: Tensor) -> Features:
        features = [channels_last(images)]
        for backbone in self._backbone:
            features += self.mixer(backbone(as_opaque_colour(images)))
        return features

    def forward(self, features: Features) -> Logits:
        return [head(feature) for head, feature in zip(self.heads, features, strict=True)]

    def after_update(self) -> None:
        for module in self.modules():
            if isinstance(module, SpectralConv):
                module.refine_norm()


def as_opaque_colour(images: Tensor) -> Tensor:
    """What a backbone can take. On a ground of random colour, alpha cannot be faked with paint."""
    if images.shape[1] in (1, 3):
        return images.expand(-1, 3, -1, -1)
    ground = 2 * torch.rand(len(images), 3, 1, 1, device=images.device) - 1
    return ground + (images[:, :-1] - ground) * (images[:, -1:] + 1) / 2


class Mixer(nn.Module):
    """Fixed random mixing across channels and scales, so that no head can ignore most features."""

    def __init__(self, inputs: list[int], finest_width: int) -> None:
        super().__init__()
        inner = [finest_width << level for level in range(len(inputs))]
        self.widths = [finest_width, *inner[:-1]]
        self.across_channels = nn.ModuleList(map(FixedMix, inputs, inner))
        self.across_scales = nn.ModuleList(map(FixedMix, inner, self.widths))

    def forward(self, taps: Features) -> Features:
        mixed: Features = []
        for level in reversed(range(len(taps))):
            x = self.across_channels[level](taps[level])
            if mixed:
                x = x + _resized(mixed[0], x.shape[-1])
            mixed.insert(0, _resized(self.across_scales[level](x), 2 * x.shape[-1]))
        return mixed


def _resized(x: Tensor, size: int) -> Tensor:
    return x if x.shape[-1] == size else F.interpolate(x, size, mode="bilinear")


class FixedMix(nn.Module):
    weight: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.randn(outputs, inputs, 1, 1) / (3 * inputs) ** 0.5)

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x, self.weight)


class Head(nn.Sequential):
    """Halves a map down to 4x4 or less, and gives a logit for each patch that is left."""

    def __init__(self, inputs: int, size: int, width: int, most_width: int) -> None:
        super().__init__()
        while size > 4:
            width = min(width, most_width)
            self.extend([SpectralConv(inputs, width, 4, 2, 1), nn.LeakyReLU(LEAKY_SLOPE)])
            inputs, size, width = width, size // 2, 2 * width
        self.append(SpectralConv(inputs, 1, min(3, size)))


class SpectralConv(nn.Conv2d):
    """A convolution divided by its largest singular value.

    torch's version refines its estimate in every forward pass, and so would depend on how a batch
    is split. This one does when it is told to, once for each update.
    """

    left: Tensor
    right: Tensor

    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1, padding: int = 0):
        super().__init__(inputs, outputs, size, stride, padding)
        self.register_buffer("left", torch.randn(outputs))
        self.register_buffer("right", torch.zeros(inputs * size**2))
        for _ in range(15):
            self.refine_norm()

    @property
    def _matrix(self) -> Tensor:
        return self.weight.permute(0, 2, 3, 1).flatten(1)  # no copy when channels-last

    @torch.no_grad()
    def refine_norm(self) -> None:
        self.right.copy_(F.normalize(self.left @ self._matrix, dim=0))
        self.left.copy_(F.normalize(self._matrix @ self.right, dim=0))

    def forward(self, x: Tensor) -> Tensor:
        with full_precision(x.device):
            norm = self.left @ self._matrix @ self.right
        return F.conv2d(x, self.weight / norm, self.bias, self.stride, self.padding)
