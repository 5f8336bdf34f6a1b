"""The generator of stylegan2_pytorch (Phil Wang, "lucidrains"), for the models that it trained.

It is not NVIDIA's: a block has one style, upsamples bilinearly and reads one shared map of uniform
noise, and only the mapping has a learning rate of its own.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gantrain.networks.mapped import MappedGenerator
from gantrain.networks.ops import resample
from gantrain.networks.ops.attention import MAX_HEADS, Attention
from gantrain.networks.ops.layers import LEAKY_SLOPE, activate, channels_last
from gantrain.networks.ops.modulation import modulated_conv
from gantrain.networks.ops.shapes import interpolated
from gantrain.runtime.precision import full_precision

UNIFORM_DEVIATION = 1 / math.sqrt(12)
_BLUR = resample.outer((1 / 4, 1 / 2, 1 / 4), (1 / 4, 1 / 2, 1 / 4))


class LucidrainsGenerator(MappedGenerator):
    noise_const: Tensor  # kept at mean 0 and variance 1, like every generator's

    def __init__(
        self,
        *,
        widths: list[int],  # channels at 4, 8, 16, ... pixels
        channels: int,
        latent_dim: int,
        mapping_layers: int,
        mapping_rate: float,
        attention_layers: list[int],  # blocks, counted from the last, that attend first
        learned_constant: bool,
    ) -> None:
        size = 2 << len(widths)
        super().__init__(
            latent_dim=latent_dim, image_size=size, channels=channels, num_ws=len(widths)
        )
        self.mapping = Mapping(latent_dim, mapping_layers, mapping_rate)
        self.const = nn.Parameter(torch.randn(widths[0], 4, 4)) if learned_constant else None
        if not learned_constant:
            self.start = nn.Linear(latent_dim, widths[0] * 16, bias=False)
        self.first_conv = nn.Conv2d(widths[0], widths[0], 3, padding=1)
        self.blocks = nn.ModuleList(
            Block(inputs, outputs, channels, latent_dim, len(widths) - index in attention_layers)
            for index, (inputs, outputs) in enumerate(
                zip([widths[0], *widths], widths, strict=False)
            )
        )
        self.register_buffer("noise_const", (torch.rand(size, size) - 0.5) / UNIFORM_DEVIATION)

    def render(self, ws: Tensor, guides: Tensor | None) -> Tensor:
        count = ws.shape[0]
        if self.const is None:
            x = self.start(ws.mean(1)).unflatten(1, (-1, 4, 4))
        else:
            x = self.const.expand(count, -1, -1, -1)
        if self.training or self.fresh_noise:
            noise = torch.rand(count, 1, *self.noise_const.shape, device=ws.device)
        else:
            noise = self.noise_const * UNIFORM_DEVIATION + 0.5
        x, image = self.first_conv(channels_last(x)), None
        for block, w in zip(self.blocks, ws.unbind(1), strict=True):
            x, image = block(x, image, w, noise)
        assert image is not None
        return 2 * image - 1  # Its pixels lie in [0, 1].


class Mapping(nn.Module):
    w_avg: Tensor

    def __init__(self, width: int, layers: int, rate: float) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(width, width) for _ in range(layers))
        self.rate = rate
        self.register_buffer("w_avg", torch.zeros(width))

    def forward(self, z: Tensor, labels: Tensor | None = None) -> Tensor:
        with full_precision(z.device):
            x = F.normalize(z)
            for layer in self.layers:
                x = F.leaky_relu(layer(x) * self.rate, LEAKY_SLOPE)
        return x


class Block(nn.Module):
    """Adds its detail to the image. All but the first double the size."""

    def __init__(
        self, inputs: int, outputs: int, channels: int, style_dim: int, attends: bool
    ) -> None:
        super().__init__()
        self.attention = Attention(inputs, heads=MAX_HEADS, equalised=False) if attends else None
        self.conv1 = StyledConv(inputs, outputs, style_dim)
        self.conv2 = StyledConv(outputs, outputs, style_dim)
        self.image_affine = nn.Linear(style_dim, outputs)
        self.to_image = nn.Conv2d(outputs, channels, 1, bias=False)

    def forward(
        self, x: Tensor, image: Tensor | None, w: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor]:
        if self.attention:
            x = self.attention(x)
        x = self.conv2(self.conv1(x if image is None else _upsampled(x), w, noise), w, noise)
        detail = self.to_image(x * (self.image_affine(w) + 1)[:, :, None, None]).float()
        if image is None:
            return x, detail
        with full_precision(x.device):
            return x, detail + blurred(_upsampled(image))


class StyledConv(nn.Module):
    def __init__(self, inputs: int, outputs: int, style_dim: int) -> None:
        super().__init__()
        self.affine = nn.Linear(style_dim, inputs)
        self.weight = nn.Parameter(torch.randn(outputs, inputs, 3, 3) / math.sqrt(4.5 * inputs))
        self.noise_strength = nn.Parameter(torch.zeros(outputs))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor, w: Tensor, noise: Tensor) -> Tensor:
        with full_precision(x.device):
            style = self.affine(w) + 1
        x = modulated_conv(x, self.weight, style, False, 1.0)
        corner = noise[..., : x.shape[2], : x.shape[3]]
        shift = corner * self.noise_strength[:, None, None] + self.bias[:, None, None]
        return activate(x.add_(shift.to(x.dtype)))


def _upsampled(x: Tensor) -> Tensor:
    return interpolated(x, (2 * x.shape[2], 2 * x.shape[3]))


def blurred(x: Tensor) -> Tensor:
    # Mirrored by slices, because reflection padding has no deterministic gradient on CUDA.
    x = torch.cat([x[:, :, 1:2], x, x[:, :, -2:-1]], 2)
    x = torch.cat([x[..., 1:2], x, x[..., -2:-1]], 3)
    return resample.correlate(channels_last(x), _BLUR, (0, 0))
