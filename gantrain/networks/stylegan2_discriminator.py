"""StyleGAN2's residual discriminator. Tensors bear the names that NVIDIA's files use."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gantrain.devices import full_precision
from gantrain.networks import resample
from gantrain.networks.base import Discriminator, Features, Logits
from gantrain.networks.layers import ACTIVATION_GAIN, Conv, Linear, activate, channels_last
from gantrain.networks.mapping import Mapping

_LABEL_LAYERS, _LABEL_RATE = 8, 0.01


class ResidualDiscriminator(Discriminator):
    def __init__(
        self,
        *,
        widths: list[int],  # channels at 4, 8, 16, ... pixels
        channels: int,
        deviation_group: int,
        clamp: float | None,
        classes: int = 0,
        guided: bool = False,
        attention_layers: Sequence[int] = (),
        quantized_layers: Sequence[int] = (),
        codebook_size: int = 256,
    ) -> None:
        super().__init__()
        self._blocks = []
        for level in range(len(widths) - 1, 0, -1):
            image_channels = channels + guided if level == len(widths) - 1 else 0
            self._blocks.append(Block(image_channels, widths[level], widths[level - 1], clamp))
            self.add_module(f"b{4 << level}", self._blocks[-1])
        width = widths[0]
        self.summary_dim = 4 * 4 * width
        self.b4 = Verdict(width, width if classes else 1, deviation_group, clamp)
        self.mapping = Mapping(0, classes, width, _LABEL_LAYERS, _LABEL_RATE) if classes else None

    def forward(self, features: Features, labels: Tensor | None = None) -> Logits:
        x = self.b4(self._last_map(features[0]))
        if self.mapping:
            x = (x * self.mapping(None, labels)).sum(1, keepdim=True) / math.sqrt(x.shape[1])
        return [x]

    def summarize(self, images: Tensor) -> Tensor:
        return self._last_map(images).flatten(1)

    def _last_map(self, images: Tensor) -> Tensor:
        x = channels_last(images)
        for block in self._blocks:
            x = block(x)
        return x


class Block(nn.Module):
    """Halves the size. The first also takes in the image."""

    def __init__(self, image_channels: int, inputs: int, outputs: int, clamp: float | None) -> None:
        super().__init__()
        self.fromrgb = Conv(image_channels, inputs, 1) if image_channels else None
        self.conv0 = Conv(inputs, inputs, 3)
        self.conv1 = Conv(inputs, outputs, 3)
        self.skip = Conv(inputs, outputs, 1, bias=False)
        self.clamp = clamp

    def forward(self, x: Tensor) -> Tensor:
        if self.fromrgb:
            x = channels_last(activate(self.fromrgb(x, gain=ACTIVATION_GAIN), self.clamp))
        half = math.sqrt(0.5)  # The sum of the two paths keeps the variance of one.
        skip = self.skip(resample.correlate(x, resample.SMOOTH, (1, 1), (2, 2)), gain=half)
        x = activate(self.conv0(x, padding=1, gain=ACTIVATION_GAIN), self.clamp)
        x = resample.correlate(x, resample.SMOOTH, (2, 2))
        x = self.conv1(x, stride=2, gain=ACTIVATION_GAIN * half)
        return skip + activate(x, self.clamp and self.clamp * half)


class Verdict(nn.Module):
    def __init__(self, width: int, outputs: int, deviation_group: int, clamp: float | None) -> None:
        super().__init__()
        self.conv = Conv(width + 1, width, 3)
        self.fc = Linear(width * 16, width)
        self.out = Linear(width, outputs)
        self.deviation_group, self.clamp = deviation_group, clamp

    def forward(self, x: Tensor) -> Tensor:
        with full_precision(x.device):
            x = with_minibatch_deviation(x.float(), self.deviation_group)
            x = activate(self.conv(x, padding=1, gain=ACTIVATION_GAIN), self.clamp)
            return self.out(activate(self.fc(x.flatten(1), gain=ACTIVATION_GAIN)))


def with_minibatch_deviation(x: Tensor, preferred_group: int) -> Tensor:
    """Append a channel that says how much the images of a group differ, which exposes collapse."""
    count = len(x)
    # A group of one shows nothing, so a count such as 5 or 7 forms one larger group.
    sizes = (size for size in range(preferred_group, 1, -1) if count % size == 0)
    group = next(sizes, count)
    grouped = x.unflatten(0, (group, -1))  # [group, groups, C, H, W]
    deviation = ((grouped - grouped.mean(0)).square().mean(0) + 1e-8).sqrt().mean((1, 2, 3))
    channel = deviation.repeat(group)[:, None, None, None].expand(-1, 1, *x.shape[2:])
    return torch.cat([x, channel], 1)
