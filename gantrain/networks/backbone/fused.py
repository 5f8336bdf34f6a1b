"""Faster equivalents for a frozen ResNet's layers: folded batch norms, and CPU kernels."""

import itertools
from functools import cache, cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from gantrain.networks.backbone.int8 import Int8Conv, has_int8_kernels
from gantrain.networks.ops.platform import is_eager_fp32_on_a_cpu

# Winograd's transforms cost in proportion to the map, and save in proportion to the channels.
_MIN_WINOGRAD_CHANNELS, _MAX_WINOGRAD_SIDE = 256, 16


def fuse_resnet(network: nn.Module, int8: bool = False) -> None:
    """With `int8`, speed is bought with rounding errors, on the CPUs that have such kernels."""
    # In timm's ResNets, layers run in the order in which they are declared. Elsewhere that is not
    # certain, so other families are left as they are.
    if not any(type(part).__module__ == "timm.models.resnet" for part in network.modules()):
        return
    for part in list(network.modules()):
        for (name, layer), (next_name, following) in itertools.pairwise(
            list(part.named_children())
        ):
            if type(layer) is nn.Conv2d and type(following) is nn.BatchNorm2d:
                part.add_module(name, _fastest(fuse_conv_bn_eval(layer, following), int8))
                part.add_module(next_name, nn.Identity())
            elif type(layer) is nn.ReLU and type(following) is nn.MaxPool2d:
                part.add_module(name, following)  # They commute, and the ReLU gets 4x fewer values.
                part.add_module(next_name, layer)


def _fastest(conv: nn.Conv2d, int8: bool) -> nn.Module:
    shape = (conv.kernel_size, conv.stride, conv.padding, conv.dilation, conv.groups)
    if shape == ((7, 7), (2, 2), (3, 3), (1, 1), 1):
        return StemConv(conv)
    keeps_size = (conv.kernel_size, conv.padding) in (((1, 1), (0, 0)), ((3, 3), (1, 1)))
    if int8 and keeps_size and shape[3:] == ((1, 1), 1) and has_int8_kernels():
        return Int8Conv(conv)
    is_wide = conv.in_channels >= _MIN_WINOGRAD_CHANNELS
    return WinogradConv(conv) if is_wide and shape == ((3, 3), *[(1, 1)] * 3, 1) else conv


class WinogradConv(nn.Module):
    """A 3x3 convolution as products of polynomials (Lavin and Gray, 2016).

    A tile of m x m outputs takes (m + 2)**2 matrix products, not 9 m**2. The kernel is frozen, so
    it is transformed only once.
    """

    def __init__(self, plain: nn.Conv2d) -> None:
        super().__init__()
        self.plain = plain
        self._kernels: dict[int, Tensor] = {}  # by the tile's side

    def forward(self, x: Tensor) -> Tensor:
        count, channels, height, width = x.shape
        if not is_eager_fp32_on_a_cpu(x) or max(height, width) > _MAX_WINOGRAD_SIDE:
            return self.plain(x)
        # With one large tile for each image, reading the kernels would take longer than using them.
        tile = 2 if height * width <= 16 else 4
        points, rows, columns = tile + 2, -(-height // tile), -(-width // tile)
        into_rows, back_rows = _winograd_transforms(height, tile, x.dtype)
        into_columns, back_columns = _winograd_transforms(width, tile, x.dtype)

        x = x.permute(2, 3, 0, 1)
        x = _along_both_axes(into_rows, into_columns, x)  # [points*rows, points*columns, N*C]
        x = x.view(points, rows, points, columns, -1).transpose(1, 2)
        x = x.reshape(points**2, -1, channels) @ self._kernel(tile)
        x = x.view(points, points, rows, columns, -1).transpose(1, 2)
        x = _along_both_axes(
            back_rows, back_columns, x.reshape(points * rows, points * columns, -1)
        )
        x = x.view(height, width, count, -1).permute(2, 0, 1, 3)
        return (x.contiguous() + self.plain.bias).permute(0, 3, 1, 2)  # type: ignore[operator]

    def _kernel(self, tile: int) -> Tensor:
        if tile not in self._kernels:
            weight = self.plain.weight.detach().permute(2, 3, 1, 0)
            matrix = _evaluation(tile + 2, 3).to(weight.dtype)
            transformed = _along_both_axes(matrix, matrix, weight)
            self._kernels[tile] = transformed.view(-1, *weight.shape[2:])
        return self._kernels[tile]


def _along_both_axes(first: Tensor, second: Tensor, x: Tensor) -> Tensor:
    """[a, b, ...] to [m, n, the rest flattened], for matrices [m, a] and [n, b]."""
    rows = (first @ x.reshape(len(x), -1)).view(len(first), x.shape[1], -1)
    return torch.bmm(second.expand(len(rows), -1, -1), rows)


def _evaluation(points: int, coefficients: int) -> Tensor:
    """Evaluates a polynomial at 0, 1, -1, 2, -2 and so on, and lastly at infinity."""
    finite = torch.tensor([0, 1, -1, 2, -2][: points - 1], dtype=torch.float64)
    powers = finite[:, None] ** torch.arange(coefficients)
    return torch.cat([powers, torch.eye(coefficients)[-1:]])


@cache
def _winograd_transforms(size: int, tile: int, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """For one axis of a whole map: from pixels to each point of each tile, and back."""
    points, tiles = tile + 2, -(-size // tile)
    into = torch.zeros(points, tiles, tiles * tile + 2, dtype=dtype)
    back = torch.zeros(tiles * tile, points, tiles, dtype=dtype)
    for index in range(tiles):
        start = index * tile
        into[:, index, start : start + points] = _evaluation(points, points).inverse().T
        back[start : start + tile, :, index] = _evaluation(points, tile).T
    return into.flatten(0, 1)[:, 1 : size + 1].contiguous(), back.flatten(1)[:size]


class StemConv(nn.Module):
    """The first convolution, whose gradient has too few channels to fill a CPU's vectors.

    Here a 4x4 block of that gradient's pixels is the channels of one ordinary convolution.
    """

    def __init__(self, plain: nn.Conv2d) -> None:
        super().__init__()
        self.plain = plain

    def forward(self, x: Tensor) -> Tensor:
        fits = is_eager_fp32_on_a_cpu(x) and x.shape[2] % 4 == x.shape[3] % 4 == 0
        return _StemPass.apply(x, self) if fits else self.plain(x)

    @cached_property
    def adjoint_kernel(self) -> Tensor:
        # Pixel `a` of a block meets the `t`th of five outputs through tap a + 5 - 2t.
        taps = torch.arange(4)[:, None] + 5 - 2 * torch.arange(5) + 3
        padded = F.pad(self.plain.weight.detach(), (3, 2, 3, 2))
        kernel = padded[:, :, taps[:, None, :, None], taps[None, :, None, :]]
        kernel = kernel.permute(1, 2, 3, 0, 4, 5).flatten(0, 2)  # [3*4*4, outputs, 5, 5]
        return kernel.contiguous(memory_format=torch.channels_last)


class _StemPass(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, stem: StemConv) -> Tensor:
        context.stem = stem
        return stem.plain(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        blocks = F.conv2d(gradient, context.stem.adjoint_kernel, stride=2, padding=3)
        return F.pixel_shuffle(blocks[:, :, 1:, 1:], 4), None
