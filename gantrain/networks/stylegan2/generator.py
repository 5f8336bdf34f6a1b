"""StyleGAN2's generator (Karras et al., 2020)."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gantrain.networks.mapped import MappedGenerator
from gantrain.networks.ops import resample
from gantrain.networks.ops.attention import equalised_attention
from gantrain.networks.ops.convolve import scaled
from gantrain.networks.ops.guidance import Guidance
from gantrain.networks.ops.layers import (
    ACTIVATION_GAIN,
    Linear,
    activate,
    channels_last,
)
from gantrain.networks.ops.modulation import modulated_conv
from gantrain.networks.ops.shapes import Pyramid, wrapped
from gantrain.networks.stylegan2.mapping import Mapping
from gantrain.runtime.precision import full_precision

NoiseSource = Callable[[Tensor, int], Tensor]  # `Generator.noise`


class StyleGenerator(MappedGenerator):
    def __init__(
        self,
        *,
        widths: list[int],  # channels at each level, from the first map
        style_dim: int,
        mapping_layers: int,
        mapping_rate: float,
        clamp: float | None,
        image_size: int | str | None = None,
        first_map: Sequence[int] = (4, 4),
        resize: bool = False,  # from the last map to the image, which is otherwise cropped
        attention_layers: Sequence[int] = (),  # blocks, counted from the last, that attend first
        learned_constant: bool = True,
        **spec: Any,
    ) -> None:
        pyramid = Pyramid.of(len(widths), image_size, first_map)
        super().__init__(image_size=str(pyramid.image), num_ws=2 * len(widths), **spec)
        self.pyramid, self.resize = pyramid, resize
        self.mapping = Mapping(
            self.latent_dim, self.classes, style_dim, mapping_layers, mapping_rate
        )
        self.mapping.register_buffer("w_avg", torch.zeros(style_dim))
        self.synthesis = nn.ModuleDict()
        for level, width in enumerate(widths):
            self.synthesis[f"b{4 << level}"] = Block(  # named by its side in a square model
                widths[level - 1] if level else 0,
                width,
                LayerSpec(pyramid.shape_at(level), style_dim, clamp, self.tileable),
                channels=self.channels,
                guided=self.guided,
                attends=len(widths) - level in attention_layers,
                learned_constant=learned_constant,
            )

    def render(self, ws: Tensor, guides: Tensor | None) -> Tensor:
        if guides is not None:
            guides = self.pyramid.to_canvas(guides, resize=self.resize)
        each_w, x, image = ws.unbind(1), ws, None
        for level, block in enumerate(self.synthesis.values()):
            # A block's last w, which goes to its output layer, is also the next block's first.
            own = each_w[max(0, 2 * level - 1) : 2 * level + 2]
            x, image = block(x, image, own, guides, self.noise)
        assert image is not None
        return self.pyramid.to_image(image, resize=self.resize)


class LayerSpec(NamedTuple):
    """What the layers of one block share."""

    shape: tuple[int, int]  # of their output
    style_dim: int
    clamp: float | None
    wrap: bool


class Block(nn.Module):
    """Doubles the size, and adds its detail to the image.

    The first block gets `ws` in place of a feature map, and starts from a constant or from them.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        spec: LayerSpec,
        *,
        channels: int,
        guided: int,
        attends: bool,
        learned_constant: bool,
    ) -> None:
        super().__init__()
        self.spec, starts_from_w = spec, not (inputs or learned_constant)
        self.attention = equalised_attention(inputs, spec.wrap) if attends else None
        self.start = (
            Linear(spec.style_dim, outputs * math.prod(spec.shape)) if starts_from_w else None
        )
        if inputs:
            self.conv0 = StyledConv(inputs, outputs, spec, upsample=True)
        elif learned_constant:
            self.const = nn.Parameter(torch.randn(outputs, *spec.shape))
        self.guidance = Guidance(guided, outputs, spec.wrap) if guided else None
        self.conv1 = StyledConv(outputs, outputs, spec, upsample=False)
        self.torgb = ToImage(outputs, channels, spec.style_dim, spec.clamp)

    def forward(
        self,
        x: Tensor,
        image: Tensor | None,
        ws: tuple[Tensor, ...],
        guides: Tensor | None,
        noise: NoiseSource,
    ) -> tuple[Tensor, Tensor]:
        if image is not None:
            x = self.conv0(self.attention(x) if self.attention else x, ws[0], noise)
        elif self.start:
            x = channels_last(self.start(x.mean(1)).unflatten(1, (-1, *self.spec.shape)))
        else:
            x = channels_last(self.const.expand(x.shape[0], -1, -1, -1))
        if self.guidance:
            x = self.guidance(x, guides)
        x = self.conv1(x, ws[-2], noise)
        detail = self.torgb(x, ws[-1]).float()
        if image is None:
            return x, detail
        with full_precision(x.device):
            return x, detail + wrapped(_upsample_image, image, self.spec.wrap)


def _upsample_image(image: Tensor) -> Tensor:
    return resample.correlate_transposed(image, resample.SMOOTH_UPSAMPLING, (1, 1), (2, 2))


class StyledConv(nn.Module):
    """A 3x3 convolution, modulated by a style and demodulated; then noise, bias and activation."""

    noise_const: Tensor

    def __init__(self, inputs: int, outputs: int, spec: LayerSpec, *, upsample: bool) -> None:
        super().__init__()
        self.affine = Linear(spec.style_dim, inputs, bias=1)
        self.weight = nn.Parameter(torch.randn(outputs, inputs, 3, 3))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.noise_strength = nn.Parameter(torch.zeros(()))
        self.register_buffer("noise_const", torch.randn(spec.shape))
        self.spec, self.upsample = spec, upsample

    def forward(self, x: Tensor, w: Tensor, noise_source: NoiseSource) -> Tensor:
        with full_precision(x.device):
            style = self.affine(w)
        noise = noise_source(self.noise_const, x.shape[0]) * self.noise_strength
        x = wrapped(
            lambda x: modulated_conv(
                x, self.weight, style, self.upsample, ACTIVATION_GAIN, self.bias
            ),
            x,
            self.spec.wrap,
        )
        x = x.add_(scaled(noise, ACTIVATION_GAIN, x.dtype))
        return activate(x, self.spec.clamp)


class ToImage(nn.Module):
    def __init__(self, inputs: int, channels: int, style_dim: int, clamp: float | None) -> None:
        super().__init__()
        self.affine = Linear(style_dim, inputs, bias=1)
        self.weight = nn.Parameter(torch.randn(channels, inputs, 1, 1))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.clamp = clamp

    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        # With so few outputs, a kernel for each image is cheaper than scaling the input.
        style = self.affine(w, gain=1 / math.sqrt(x.shape[1]))
        kernels = style[:, :, None] * self.weight.flatten(1).T  # [N, inputs, channels]
        pixels = x.permute(0, 2, 3, 1).flatten(1, 2) @ kernels + self.bias  # [N, H*W, channels]
        image = pixels.unflatten(1, x.shape[2:]).permute(0, 3, 1, 2)
        return image if self.clamp is None else F.hardtanh(image, -self.clamp, self.clamp)
