"""R3GAN's networks (Huang et al., 2024): plain residual blocks, with no normalisation or noise."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gantrain.networks.base import Discriminator, Features, Generator, Logits
from gantrain.networks.ops import resample
from gantrain.networks.ops.guidance import Guidance
from gantrain.networks.ops.layers import LEAKY_SLOPE, channels_last
from gantrain.networks.ops.shapes import Pyramid, wrapped

_BLOCKS_PER_LEVEL = 2
_CHANNELS_PER_GROUP = 16
_LABEL_DIM = 64


class R3Generator(Generator):
    def __init__(
        self, *, widths: list[int], first_map: Sequence[int], resize: bool, **spec: Any
    ) -> None:
        super().__init__(**spec)
        self.pyramid, self.resize = Pyramid.of(len(widths), spec["image_size"], first_map), resize
        self.embedding = _linear(self.classes, _LABEL_DIM) if self.classes else None
        self.basis = nn.Parameter(torch.randn(widths[0], *self.pyramid.shape_at(0)))
        self.scales = _linear(self.latent_dim + _LABEL_DIM * bool(self.classes), widths[0])
        self.levels = nn.ModuleList(_blocks(width, len(widths), self.tileable) for width in widths)
        self.projections = nn.ModuleList(itertools.starmap(_projection, itertools.pairwise(widths)))
        guided = widths if self.guided else []
        self.guidance = nn.ModuleList(
            Guidance(self.guided, width, self.tileable) for width in guided
        )
        self.to_image = _conv(widths[-1], self.channels)

    def render(self, ws: Tensor, guides: Tensor | None) -> Tensor:
        z, labels = ws[:, 0, : self.latent_dim], ws[:, 0, self.latent_dim :]
        if self.embedding:
            z = torch.cat([z, self.embedding(labels)], 1)
        x = channels_last(self.basis * self.scales(z)[:, :, None, None])
        for level, blocks in enumerate(self.levels):
            if level:
                x = wrapped(_upsample, self.projections[level - 1](x), self.tileable)
            if guides is not None:
                x = self.guidance[level](x, self.pyramid.to_canvas(guides, resize=self.resize))
            x = blocks(x)
        return self.pyramid.to_image(self.to_image(x), resize=self.resize)


class R3Discriminator(Discriminator):
    """The generator's mirror image."""

    def __init__(
        self,
        *,
        widths: list[int],
        first_map: Sequence[int],
        resize: bool,
        image_size: int | str,
        channels: int,
        classes: int,
        guided: int,
    ) -> None:
        super().__init__()
        self.pyramid, self.resize = Pyramid.of(len(widths), image_size, first_map), resize
        last, widths = widths[0], widths[::-1]
        self.from_image = _conv(channels + guided, widths[0])
        self.levels = nn.ModuleList(_blocks(width, len(widths), wrap=False) for width in widths)
        self.projections = nn.ModuleList(itertools.starmap(_projection, itertools.pairwise(widths)))
        self.pool = nn.Parameter(torch.randn(last, *self.pyramid.shape_at(0)))  # a depthwise kernel
        self.output = _linear(last, _LABEL_DIM if classes else 1)
        self.embedding = _linear(classes, _LABEL_DIM, gain=_LABEL_DIM**-0.5) if classes else None

    def forward(self, features: Features, labels: Tensor | None = None) -> Logits:
        x = self.from_image(channels_last(self.pyramid.to_canvas(features[0], resize=self.resize)))
        for level, blocks in enumerate(self.levels):
            if level:
                x = self.projections[level - 1](_downsample(x))
            x = blocks(x)
        x = self.output((x * self.pool).sum((2, 3)) / math.sqrt(self.pool[0].numel()))
        return [(x * self.embedding(labels)).sum(1, keepdim=True) if self.embedding else x]

    def layers_from_input(self) -> list[list[nn.Parameter]]:
        return [list(layer.parameters()) for layer in (self.from_image, *self.levels)]


class ResidualBlock(nn.Module):
    """1x1, grouped 3x3, 1x1. It starts as the identity, as in Fixup (Zhang et al., 2019)."""

    def __init__(self, width: int, block_count: int, wrap: bool) -> None:
        super().__init__()
        inner, self.wrap = 2 * width, wrap
        gain = math.sqrt(2 / (1 + LEAKY_SLOPE**2)) * block_count**-0.25
        groups = inner // math.gcd(inner, _CHANNELS_PER_GROUP)
        self.expand = _conv(width, inner, gain=gain, bias=True)
        self.mix = _conv(inner, inner, size=3, groups=groups, gain=gain, bias=True)
        self.contract = _conv(inner, width, gain=0)
        self.activation = nn.LeakyReLU(LEAKY_SLOPE)

    def forward(self, x: Tensor) -> Tensor:
        hidden = wrapped(self.mix, self.activation(self.expand(x)), self.wrap)
        return x + self.contract(self.activation(hidden))


def _blocks(width: int, levels: int, wrap: bool) -> nn.Sequential:
    count = _BLOCKS_PER_LEVEL * levels
    return nn.Sequential(*(ResidualBlock(width, count, wrap) for _ in range(_BLOCKS_PER_LEVEL)))


def _projection(inputs: int, outputs: int) -> nn.Module:
    return nn.Identity() if inputs == outputs else _conv(inputs, outputs)


def _conv(
    inputs: int,
    outputs: int,
    *,
    size: int = 1,
    groups: int = 1,
    gain: float = 1,
    bias: bool = False,
) -> nn.Conv2d:
    conv = nn.Conv2d(inputs, outputs, size, padding=size // 2, groups=groups, bias=bias)
    nn.init.normal_(conv.weight, std=gain / math.sqrt(conv.weight[0].numel()))
    if conv.bias is not None:
        nn.init.zeros_(conv.bias)
    return conv


def _linear(inputs: int, outputs: int, gain: float = 1) -> nn.Linear:
    linear = nn.Linear(inputs, outputs, bias=False)
    nn.init.normal_(linear.weight, std=gain / math.sqrt(inputs))
    return linear


def _upsample(x: Tensor) -> Tensor:
    return resample.correlate_transposed(x, resample.SMOOTH_UPSAMPLING, (1, 1), (2, 2))


def _downsample(x: Tensor) -> Tensor:
    return resample.correlate(x, resample.SMOOTH, (1, 1), (2, 2))
