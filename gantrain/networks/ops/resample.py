"""Fixed filters that blur, upsample and downsample each channel separately."""

from functools import cache, partial

import torch
import torch.nn.functional as F
from torch import Tensor

from gantrain.networks.ops.linear import linear_map

Taps = tuple[tuple[float, ...], ...]  # rows of a two-dimensional filter
Pair = tuple[int, int]


def outer(column: tuple[float, ...], row: tuple[float, ...], gain: float = 1.0) -> Taps:
    return tuple(tuple(gain * a * b for b in row) for a in column)


_BINOMIAL = (1 / 8, 3 / 8, 3 / 8, 1 / 8)
SMOOTH = outer(_BINOMIAL, _BINOMIAL)
SMOOTH_UPSAMPLING = outer(_BINOMIAL, _BINOMIAL, gain=4)  # Three of four samples are zeros.


def correlate(x: Tensor, taps: Taps, padding: Pair, stride: Pair = (1, 1)) -> Tensor:
    """Slide `taps` over `x`. The strides must divide the padded size less the filter's."""
    return _filter(x, taps, padding, stride, False)


def correlate_transposed(x: Tensor, taps: Taps, padding: Pair, stride: Pair) -> Tensor:
    """The adjoint of `correlate`: each sample, `stride` from the next, spreads into `taps`."""
    return _filter(x, taps, padding, stride, True)


def _filter(x: Tensor, taps: Taps, padding: Pair, stride: Pair, adjoint: bool) -> Tensor:
    if torch.compiler.is_compiling():
        return plain_filter(x, taps, padding, stride, adjoint)
    # A filter's gradient is a filter. Autograd's own second derivative loops over channels.
    maps = (partial(_fastest, taps, padding, stride, way) for way in (adjoint, not adjoint))
    return linear_map(x, *maps)


def _fastest(taps: Taps, padding: Pair, stride: Pair, adjoint: bool, x: Tensor) -> Tensor:
    if adjoint and stride == (1, 1):  # The same sums, through a much faster kernel.
        padding = (len(taps) - 1 - padding[0], len(taps[0]) - 1 - padding[1])
        taps, adjoint = tuple(row[::-1] for row in taps[::-1]), False
    return plain_filter(x, taps, padding, stride, adjoint)


def plain_filter(x: Tensor, taps: Taps, padding: Pair, stride: Pair, adjoint: bool) -> Tensor:
    """What `correlate` and `correlate_transposed` compute, with derivatives left to autograd."""
    convolve = F.conv_transpose2d if adjoint else F.conv2d
    make_weight = _weight.__wrapped__ if torch.compiler.is_compiling() else _weight
    weight = make_weight(taps, x.shape[1], x.dtype, x.device)
    return convolve(x, weight, stride=stride, padding=padding, groups=x.shape[1])


@cache
def _weight(taps: Taps, channels: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(taps, dtype=dtype, device=device).repeat(channels, 1, 1, 1)
