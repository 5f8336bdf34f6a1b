"""StyleGAN2's modulated convolution: a style scales the input channels of a 3x3 kernel, and each
output channel's kernel is then brought back to unit length.
"""

import math

import torch.nn.functional as F
from torch import Tensor

from gantrain.networks.ops import resample
from gantrain.networks.ops.convolve import convolve
from gantrain.networks.ops.layers import channels_last
from gantrain.runtime.devices import full_precision


def modulated_conv(x: Tensor, weight: Tensor, style: Tensor, upsample: bool, gain: float) -> Tensor:
    """Scales the input and the output, not the kernel, so one convolution serves the batch."""
    with full_precision(x.device):
        energy = style.square() @ weight.square().sum((2, 3)).T  # [N, outputs]
        # These two factors cancel in the end. They keep the sums within the range of fp16.
        peak = style.detach().abs().amax(1, keepdim=True) + 1e-8
        fan_in_root = math.sqrt(weight[0].numel())
        demodulation = (energy + 1e-8).rsqrt() * (peak * fan_in_root * gain)
    x = x * (style / peak).to(x.dtype)[:, :, None, None]
    if upsample:
        x = F.conv_transpose2d(x, channels_last(weight.transpose(0, 1) / fan_in_root), stride=2)
        x = resample.correlate(x, resample.SMOOTH_UPSAMPLING, (1, 1))
    else:
        x = convolve(x, weight, gain=1 / fan_in_root, padding=1)
    return x * demodulation.to(x.dtype)[:, :, None, None]


def plain_modulated_conv(
    x: Tensor, weight: Tensor, style: Tensor, upsample: bool, gain: float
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
    return x.reshape(count, -1, *x.shape[2:])
