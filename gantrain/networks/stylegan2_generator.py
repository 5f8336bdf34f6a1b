"""StyleGAN2's generator (Karras et al., 2020). Tensors bear the names that NVIDIA's files use."""

import math
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gantrain.devices import full_precision
from gantrain.networks import resample
from gantrain.networks.base import Generator
from gantrain.networks.layers import (
    ACTIVATION_GAIN,
    Linear,
    activate,
    channels_last,
    sizes_up_to,
    unit_rms,
)
from gantrain.networks.modulation import modulated_conv


class StyleGenerator(Generator):
    def __init__(
        self,
        *,
        widths: list[int],  # channels at 4, 8, 16, ... pixels
        channels: int,
        latent_dim: int,
        style_dim: int,
        mapping_layers: int,
        mapping_rate: float,
        mixing_prob: float,
        clamp: float | None,
    ) -> None:
        super().__init__()
        self.latent_dim, self.image_size = latent_dim, 2 ** (len(widths) + 1)
        self.mixing_prob = mixing_prob
        self.slots = 2 * len(widths)
        self.mapping = Mapping(latent_dim, style_dim, mapping_layers, mapping_rate)
        self.synthesis = nn.ModuleDict(
            {
                f"b{size}": Block(inputs, outputs, size, channels, style_dim, clamp)
                for size, inputs, outputs in zip(
                    sizes_up_to(self.image_size), [0, *widths], widths, strict=False
                )
            }
        )

    def forward(self, z: Tensor, truncation: float = 1.0) -> Tensor:
        return self.synthesize(self.styles(z, truncation))

    def styles(self, z: Tensor, truncation: float = 1.0) -> Tensor:
        """[N, slots, style_dim]. In training, the later slots may come from a second latent."""
        w = self.mapping(z)
        if truncation != 1:
            w = torch.lerp(self.mapping.w_avg, w, truncation)
        styles = w[:, None].repeat(1, self.slots, 1)
        if self.training and self.mixing_prob:
            cutoff = torch.randint(1, self.slots, (), device=z.device)
            mixes = torch.rand((), device=z.device) < self.mixing_prob
            is_late = mixes & (torch.arange(self.slots, device=z.device) >= cutoff)
            other = self.mapping(torch.randn_like(z))
            styles = torch.where(is_late[:, None], other[:, None], styles)
        return styles

    def synthesize(self, styles: Tensor) -> Tensor:
        slots, x, image = styles.unbind(1), None, None
        for index, block in enumerate(self.synthesis.values()):
            # A block's last slot, which colours its output, is also the next block's first.
            x, image = block(x, image, slots[max(0, 2 * index - 1) : 2 * index + 2])
        assert image is not None
        return image

    def calibrate(self, batches: Iterable[Tensor]) -> None:
        self.mapping.w_avg.copy_(torch.cat([self.mapping(z) for z in batches]).mean(0))


class Mapping(nn.Module):
    w_avg: Tensor

    def __init__(self, latent_dim: int, style_dim: int, layers: int, rate: float) -> None:
        super().__init__()
        for index in range(layers):
            inputs = style_dim if index else latent_dim
            self.add_module(f"fc{index}", Linear(inputs, style_dim, rate=rate))
        self.register_buffer("w_avg", torch.zeros(style_dim))

    def forward(self, z: Tensor) -> Tensor:
        with full_precision(z.device):
            x = unit_rms(z)
            for layer in self.children():
                x = activate(layer(x, gain=ACTIVATION_GAIN))
        return x


class Block(nn.Module):
    """Doubles the size, and adds its detail to the image. The first starts from a constant."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        size: int,
        channels: int,
        style_dim: int,
        clamp: float | None,
    ) -> None:
        super().__init__()
        if inputs:
            self.conv0 = StyledConv(inputs, outputs, size, style_dim, clamp, enlarges=True)
        else:
            self.const = nn.Parameter(torch.randn(outputs, size, size))
        self.conv1 = StyledConv(outputs, outputs, size, style_dim, clamp, enlarges=False)
        self.torgb = ToImage(outputs, channels, style_dim, clamp)

    def forward(
        self, x: Tensor | None, image: Tensor | None, slots: tuple[Tensor, ...]
    ) -> tuple[Tensor, Tensor]:
        if x is None:
            x = channels_last(self.const.expand(len(slots[0]), -1, -1, -1))
        else:
            x = self.conv0(x, slots[0])
        x = self.conv1(x, slots[-2])
        detail = self.torgb(x, slots[-1]).float()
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
