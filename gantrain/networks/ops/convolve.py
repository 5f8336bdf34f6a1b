"""A convolution whose kernel is scaled as it is used."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from gantrain.networks.ops.linear import linear_map
from gantrain.networks.ops.platform import compute_dtype, is_eager_fp32_on_a_cpu

_MAX_UNFOLDED_SIDE = 4


def scaled(x: Tensor, gain: float, dtype: torch.dtype) -> Tensor:
    """`(x * gain).to(dtype)`, by one kernel."""
    if x.dtype == dtype or torch.compiler.is_compiling():
        return (x * gain).to(dtype)
    return linear_map(x, *(partial(_product, gain=gain, dtype=to) for to in (dtype, x.dtype)))


def _product(x: Tensor, gain: float, dtype: torch.dtype) -> Tensor:
    return torch.mul(x, gain, out=torch.empty_like(x, dtype=dtype))


def plain_convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    gain: float,
    stride: int = 1,
    padding: int = 0,
) -> Tensor:
    return F.conv2d(x, scaled(weight, gain, compute_dtype(x)), bias, stride, padding)


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    gain: float,
    stride: int = 1,
    padding: int = 0,
) -> Tensor:
    """On a CPU, small maps are unfolded into one matrix product, which is faster.

    They have the largest weights, and this way those are neither scaled nor rearranged.
    """
    side = weight.shape[-1]
    spans = [length + 2 * padding - side + 1 for length in x.shape[2:]]
    # Only in training: an exported graph is better off with the convolution.
    is_small = max(spans) <= _MAX_UNFOLDED_SIDE * stride and (
        weight.requires_grad or x.requires_grad
    )
    if not (is_small and is_eager_fp32_on_a_cpu(x)):
        return plain_convolve(x, weight, bias, gain=gain, stride=stride, padding=padding)
    x = F.pad(x.permute(0, 2, 3, 1) * gain, (0, 0, *[padding] * 4))  # [N, H, W, C]
    down, across = ([slice(n, n + span, stride) for n in range(side)] for span in spans)
    patches = torch.cat([x[:, rows, columns] for rows in down for columns in across], 3)
    return F.linear(patches, weight.permute(0, 2, 3, 1).flatten(1), bias).permute(0, 3, 1, 2)
