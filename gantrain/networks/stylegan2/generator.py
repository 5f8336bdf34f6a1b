"""StyleGAN2's generator (Karras et al., 2020). Tensors bear the names that NVIDIA's files use."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gantrain.networks.mapped import MappedGenerator
from gantrain.networks.ops import resample
from gantrain.networks.ops.attention import equalised_attention
from gantrain.networks.ops.guidance import Guidance
from gantrain.networks.ops.layers import (
    ACTIVATION_GAIN,
    Linear,
    activate,
    channels_last,
    sizes_up_to,
)
from gantrain.networks.ops.modulation import modulated_conv
from gantrain.networks.stylegan2.mapping import Mapping
from gantrain.runtime.devices import full_precision


class StyleGenerator(MappedGenerator):
    def __init__(
        self,
        *,
        widths: list[int],  # channels at 4, 8, 16, ... pixels
        channels: int,
        latent_dim: int,
        style_dim: int,
        mapping_layers: int,
        mapping_rate: float,
        clamp: float | None,
        classes: int = 0,
        guided: bool = False,
        attention_layers: Sequence[int] = (),  # blocks, counted from the last, that attend first
        learned_constant: bool = True,
    ) -> None:
        super().__init__(
            latent_dim=latent_dim,
            image_size=2 ** (len(widths) + 1),
            channels=channels,
            num_ws=2 * len(widths),
            classes=classes,
            guided=guided,
        )
        self.mapping = Mapping(latent_dim, classes, style_dim, mapping_layers, mapping_rate)
        self.mapping.register_buffer("w_avg", torch.zeros(style_dim))
        self.synthesis = nn.ModuleDict()
        for index, size in enumerate(sizes_up_to(self.image_size)):
            self.synthesis[f"b{size}"] = Block(
                widths[index - 1] if index else 0,
                *(widths[index], size, channels, style_dim),
                clamp=clamp,
                guided=guided,
                attends=len(widths) - index in attention_layers,
                learned_constant=learned_constant,
            )

    def synthesize(self, styles: Tensor, guides: Tensor | None = None) -> Tensor:
        num_ws, x, image = styles.unbind(1), styles, None
        for index, block in enumerate(self.synthesis.values()):
            # A block's last slot, which colours its output, is also the next block's first.
            x, image = block(x, image, num_ws[max(0, 2 * index - 1) : 2 * index + 2], guides)
        assert image is not None
        return image


class Block(nn.Module):
    """Doubles the size, and adds its detail to the image.

    The first is given all the styles in place of a map, and starts from a constant or from them.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int,
        channels: int,
        style_dim: int,
        clamp: float | None,
        *,
        guided: bool,
        attends: bool,
        learned_constant: bool,
    ) -> None:
        super().__init__()
        self.attention = equalised_attention(inputs) if attends else None
        self.start = None if inputs or learned_constant else Linear(style_dim, outputs * size**2)
        if inputs:
            self.conv0 = StyledConv(inputs, outputs, size, style_dim, clamp, enlarges=True)
        elif learned_constant:
            self.const = nn.Parameter(torch.randn(outputs, size, size))
        self.guidance = Guidance(outputs) if guided else None
        self.conv1 = StyledConv(outputs, outputs, size, style_dim, clamp, enlarges=False)
        self.torgb = ToImage(outputs, channels, style_dim, clamp)

    def forward(
        self,
        x: Tensor,
        image: Tensor | None,
        num_ws: tuple[Tensor, ...],
        guides: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        if image is not None:
            x = self.conv0(self.attention(x) if self.attention else x, num_ws[0])
        elif self.start:
            x = channels_last(self.start(x.mean(1)).unflatten(1, (-1, 4, 4)))
        else:
            x = channels_last(self.const.expand(x.shape[0], -1, -1, -1))
        if self.guidance:
            x = self.guidance(x, guides)
        x = self.conv1(x, num_ws[-2])
        detail = self.torgb(x, num_ws[-1]).float()
        if image is None:
            return x, detail
        with full_precision(x.device):
            return x, detail + resample.spread(image, resample.SMOOTH_ENLARGING, (1, 1), (2, 2))


class StyledConv(nn.Module):
    """A 3x3 convolution, modulated by a style and demodulated; then noise, bias and activation."""

    noise_const: Tensor

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int,
        style_dim: int,
        clamp: float | None,
        enlarges: bool,
    ) -> None:
        super().__init__()
        self.affine = Linear(style_dim, inputs, bias=1)
        self.weight = nn.Parameter(torch.randn(outputs, inputs, 3, 3))
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.noise_strength = nn.Parameter(torch.zeros(()))
        self.register_buffer("noise_const", torch.randn(size, size))
        self.clamp, self.enlarges = clamp, enlarges

    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        with full_precision(x.device):
            style = self.affine(w)
        noise = self.noise_const
        if self.training:
            noise = torch.randn(len(x), 1, *noise.shape, device=x.device)
        x = modulated_conv(x, self.weight, style, self.enlarges, ACTIVATION_GAIN)
        x = x.add_((noise * (self.noise_strength * ACTIVATION_GAIN)).to(x.dtype))
        x = x.add_((self.bias * ACTIVATION_GAIN).to(x.dtype)[:, None, None])
        return activate(x, self.clamp)


class ToImage(nn.Module):
    def __init__(self, inputs: int, channels: int, style_dim: int, clamp: float | None) -> None:
        super().__init__()
        self.affine = Linear(style_dim, inputs, bias=1)
        self.weight = nn.Parameter(torch.randn(channels, inputs, 1, 1))
        self.bias = nn.Parameter(torch.zeros(channels))
        self.clamp = clamp

    def forward(self, x: Tensor, w: Tensor) -> Tensor:
        # With so few outputs, a kernel for each image is cheaper than scaling the input.
        style = self.affine(w) / math.sqrt(x.shape[1])
        kernels = style[:, :, None] * self.weight.flatten(1).T  # [N, inputs, channels]
        pixels = x.permute(0, 2, 3, 1).flatten(1, 2) @ kernels + self.bias  # [N, H*W, channels]
        image = pixels.unflatten(1, x.shape[2:]).permute(0, 3, 1, 2)
        return image if self.clamp is None else F.hardtanh(image, -self.clamp, self.clamp)
