"""StyleGAN2's modulated convolution: a style scales the input channels of a 3x3 kernel, and each
output channel's kernel is then brought back to unit length.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gantrain.networks.ops import resample
from gantrain.networks.ops.convolve import convolve, scaled
from gantrain.networks.ops.layers import channels_last
from gantrain.networks.ops.platform import compute_dtype
from gantrain.runtime.precision import full_precision


def modulated_conv(
    x: Tensor,
    weight: Tensor,
    style: Tensor,
    upsample: bool,
    gain: float,
    bias: Tensor | None = None,
) -> Tensor:
    """Scales the input and the output, not the kernel, so one convolution serves the batch."""
    fan_in_root, is_fp16 = math.sqrt(weight[0].numel()), compute_dtype(x) == torch.float16
    with full_precision(x.device):
        energy = (style * style) @ (weight * weight).sum((2, 3)).T  # [N, outputs]
        demodulation = (energy + 1e-8).rsqrt()
        if is_fp16:  # This factor cancels in the end, and keeps the sums within range.
            peak = style.detach().abs().amax(1, keepdim=True) + 1e-8
            style, demodulation = style / peak, demodulation * peak
    x = x * style.to(x.dtype)[:, :, None, None]
    if upsample:
        x = F.conv_transpose2d(
            x,
            channels_last(scaled(weight.transpose(0, 1), 1 / fan_in_root, compute_dtype(x))),
            stride=2,
        )
        x = resample.correlate(x, resample.SMOOTH_UPSAMPLING, (1, 1))
    else:
        x = convolve(x, weight, gain=1 / fan_in_root, padding=1)
    scale = scaled(demodulation, fan_in_root * gain, x.dtype)[:, :, None, None]
    if bias is None:
        return x * scale
    shift = scaled(bias, gain, x.dtype)[:, None, None]
    is_traced = torch.compiler.is_compiling()  # The compiler fuses the plain form by itself.
    return x * scale + shift if is_traced else _ScaleAndShift.apply(x, scale, shift)


class _ScaleAndShift(torch.autograd.Function):
    """One pass over the map. Autograd's own gradient of addcmul would make one more."""

    @staticmethod
    def forward(context: Any, x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
        context.save_for_backward(x, scale)
        return torch.addcmul(shift, x, scale, out=torch.empty_like(x))

    @staticmethod
    def backward(context: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor]:  # type: ignore[override]
        x, scale = context.saved_tensors
        return (
            grad * scale,
            (grad * x).sum((2, 3), keepdim=True),
            grad.sum((0, 2, 3))[:, None, None],
        )


def plain_modulated_conv(
    x: Tensor,
    weight: Tensor,
    style: Tensor,
    upsample: bool,
    gain: float,
    bias: Tensor | None = None,
) -> Tensor:
    """As the paper defines it: a kernel for each image."""
    count = len(x)
    kernels = weight * style[:, None, :, None, None]  # [N, outputs, inputs, 3, 3]
    kernels = gain * kernels * (kernels.square().sum((2, 3, 4), keepdim=True) + 1e-8).rsqrt()
    x = x.reshape(1, -1, *x.shape[2:])  # The images become groups of channels.
    if upsample:
        x = F.conv_transpose2d(x, kernels.transpose(1, 2).flatten(0, 1), stride=2, groups=count)
        x = resample.plain_filter(x, resample.SMOOTH_UPSAMPLING, (1, 1), (1, 1), False)
    else:
        x = F.conv2d(x, kernels.flatten(0, 1), padding=1, groups=count)
    x = x.reshape(count, -1, *x.shape[2:])
    return x if bias is None else x + gain * bias[:, None, None]
