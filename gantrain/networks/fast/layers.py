"""The layers of the `fast` generator."""

from collections.abc import Sequence
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gantrain.networks.ops.guidance import Guidance
from gantrain.networks.ops.layers import channels_last
from gantrain.networks.ops.platform import (
    compute_dtype,
    constant,
    safe_for_batch_norm,
    uses_gpu_path,
)
from gantrain.networks.ops.shapes import Pyramid, area_resized, wrapped
from gantrain.runtime.precision import full_precision

POOLED_SIDE = 4  # of the map that a gate reads
# Folds nearest upsampling and a 3-tap kernel into a 4-tap transposed kernel, in 1D and 2D.
_ROW_TAPS = ((0, 0, 1), (0, 1, 1), (1, 1, 0), (1, 0, 0))
_FOLDED_TAPS = tuple(
    tuple(a * b for a in down for b in across) for down in _ROW_TAPS for across in _ROW_TAPS
)


class Block(nn.Module):
    """Upsample, convolve, add guide and noise, normalise, shift by style and class, and gate."""

    noise: Tensor

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        class_dim: int,
        style_dim: int,
        residual: bool,
        guidance: Guidance | None,
        wrap: bool,
        noise_shape: tuple[int, int] | None,  # None in the last block, where noise would be visible
    ) -> None:
        super().__init__()
        self.conv, self.wrap = nn.Conv2d(inputs, 2 * outputs, 3, bias=False), wrap
        self.noise_strength = nn.Parameter(torch.zeros(2 * outputs, 1, 1)) if noise_shape else None
        if noise_shape:
            self.register_buffer("noise", torch.randn(noise_shape))
        self.class_shift = nn.Linear(class_dim, 2 * outputs, bias=False) if class_dim else None
        self.guidance = guidance
        self.activation = GatedNorm(outputs)
        self.style_shift = nn.Linear(style_dim, 2 * outputs, bias=False) if style_dim else None
        if self.style_shift:
            nn.init.zeros_(self.style_shift.weight)
        self.residual = GatedConv(outputs, outputs, wrap) if residual else None

    def forward(
        self,
        x: Tensor,
        style: Tensor,
        embedded_class: Tensor,
        guides: Tensor | None,
        noise: Tensor | None,
    ) -> Tensor:
        x = wrapped(partial(upsample_and_convolve, weight=self.conv.weight), x, self.wrap)
        if self.guidance:
            x = self.guidance(x, guides)
        if noise is not None and self.noise_strength is not None:
            x = torch.addcmul(x, noise.to(x.dtype), self.noise_strength.to(x.dtype))
        shift = self.style_shift(style) if self.style_shift else None
        if self.class_shift:
            by_class = self.class_shift(embedded_class)
            shift = by_class if shift is None else shift + by_class
        x = self.activation(x, shift)
        return x + self.residual(x) if self.residual else x


class GatedConv(nn.Module):
    def __init__(self, inputs: int, outputs: int, wrap: bool) -> None:
        super().__init__()
        self.conv, self.wrap = nn.Conv2d(inputs, 2 * outputs, 3, padding=1, bias=False), wrap
        self.activation = GatedNorm(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(wrapped(self.conv, x, self.wrap))


class Encoder(nn.Module):
    """A guide's features for each level, from the first. With the blocks, it makes a U-Net."""

    def __init__(self, channels: int, widths: Sequence[int], wrap: bool) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            GatedConv(channels + finer, width, wrap)
            for width, finer in zip(widths, [*widths[1:], 0], strict=True)
        )

    def forward(self, guides: Tensor, pyramid: Pyramid) -> list[Tensor]:
        maps: list[Tensor] = []
        for level in reversed(range(len(self.layers))):
            x = area_resized(guides, pyramid.shape_at(level))
            if maps:
                x = torch.cat([x.to(maps[0].dtype), F.avg_pool2d(maps[0], 2)], 1)
            maps.insert(0, self.layers[level](channels_last(x)))
        return maps


def plain_upsample_and_convolve(x: Tensor, weight: Tensor) -> Tensor:
    return F.conv2d(F.interpolate(x, scale_factor=2), weight, padding=1)


def upsample_and_convolve(x: Tensor, weight: Tensor) -> Tensor:
    """The same with 4 products per output, not 9, as a transposed convolution.

    Taps that would meet the same repeated pixel are summed first, which gives a 4x4 kernel.
    """
    taps = constant(_FOLDED_TAPS, weight.device, compute_dtype(weight))  # [16, 9]
    folded = taps @ weight.permute(1, 2, 3, 0).flatten(1, 2)  # [inputs, 16, outputs]
    return F.conv_transpose2d(x, folded.unflatten(1, (4, 4)).permute(0, 3, 1, 2), None, 2, 1)


class GatedNorm(nn.Module):
    """Batch norm, then a gated linear unit.

    Training keeps no running statistics, because they would differ between ranks.
    """

    mean: Tensor
    variance: Tensor

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(2 * outputs))
        self.bias = nn.Parameter(torch.zeros(2 * outputs))
        self.register_buffer("mean", torch.zeros(2 * outputs), persistent=False)
        self.register_buffer("variance", torch.ones(2 * outputs), persistent=False)
        self.momentum = 0.0  # above 0 only while calibrating

    def forward(self, x: Tensor, shift: Tensor | None = None) -> Tensor:
        """`shift`, [N, channels], is added after the norm."""
        mean, variance = (None, None) if self.training else (self.mean, self.variance)
        uses_batch = self.training or self.momentum > 0
        x = F.batch_norm(
            safe_for_batch_norm(x),
            mean,
            variance,
            self.weight,
            self.bias,
            uses_batch,
            self.momentum,
        )
        if shift is not None:
            x = x + shift[:, :, None, None]
        if uses_gpu_path(x):
            return F.glu(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        # Splitting the last axis keeps the gradient channels-last. F.glu would take the sigmoid
        # of a strided half, which is several times slower on a CPU.
        values, gates = x.permute(0, 2, 3, 1).chunk(2, 3)
        return (values * gates.contiguous().sigmoid()).permute(0, 3, 1, 2)


class Gate(nn.Module):
    """Skip-layer excitation: from a small map, one factor for each channel of a large one."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.squeeze = nn.Linear(POOLED_SIDE**2 * inputs, outputs)
        self.excite = nn.Linear(outputs, outputs)

    def forward(self, x: Tensor) -> Tensor:
        pooled = area_resized(x, (POOLED_SIDE,) * 2).permute(0, 2, 3, 1).flatten(1)
        with full_precision(x.device):  # Casting these small weights would cost more kernels.
            factors = self.excite(F.silu(self.squeeze(pooled.float()))).sigmoid()
        return factors.to(x.dtype)[:, :, None, None]
