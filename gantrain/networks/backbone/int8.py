"""A frozen convolution in 8-bit integers, forward and backward, for x86 CPUs.

oneDNN's integer kernels are two to four times as fast as its fp32 ones. The rounding error is
smaller than the noise of a batch.
"""

import platform
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.grad import conv2d_input

from gantrain.networks.ops.platform import is_eager_fp32_on_a_cpu

# Without VNNI, two products are summed in 16 bits, which full 8-bit weights would overflow.
_MAX_WEIGHT = 63


def has_int8_kernels() -> bool:
    return platform.machine() in ("x86_64", "AMD64") and torch.backends.mkldnn.is_available()


class Int8Conv(nn.Module):
    """Stands in for `plain`: a square kernel, padded to keep the size, with no groups."""

    def __init__(self, plain: nn.Conv2d) -> None:
        super().__init__()
        self.plain, self.stride, self.padding = plain, plain.stride[0], plain.kernel_size[0] // 2

    def forward(self, x: Tensor) -> Tensor:
        if is_eager_fp32_on_a_cpu(x) and torch.backends.mkldnn.enabled:
            return _Int8Pass.apply(x, self)
        return self.plain(x)

    @cached_property
    def kernel(self) -> "_Kernel":
        return _Kernel(self.plain.weight, self.plain.bias, self.stride, self.padding)

    def input_gradient(self, gradient: Tensor, shape: torch.Size) -> Tensor:
        if torch.is_grad_enabled():  # A gradient penalty differentiates this in turn.
            return conv2d_input(shape, self.plain.weight, gradient, self.stride, self.padding)
        kernel, first = self._adjoint
        rows, columns = gradient.shape[2:]
        blocks = kernel(gradient).permute(0, 2, 3, 1)
        blocks = blocks[:, first : first + rows, first : first + columns]
        pixels = blocks.unflatten(3, (self.stride, self.stride, -1)).transpose(2, 3)
        return pixels.flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)[..., : shape[2], : shape[3]]

    @cached_property
    def _adjoint(self) -> tuple["_Kernel", int]:
        """A kernel whose channels are a stride x stride block of the input's gradient.

        Also returns the place of the first block in that kernel's output.
        """
        stride, padding = self.stride, self.padding
        before, after = padding // stride, (stride - 1 + padding) // stride
        # Pixel `a` of a block meets the output `t` blocks away through tap a + padding - stride t.
        taps = torch.arange(stride)[:, None] + padding - stride * torch.arange(-before, after + 1)
        padded, taps = F.pad(self.plain.weight, [stride] * 4), taps + stride
        kernel = padded[:, :, taps[:, None, :, None], taps[None, :, None, :]]
        return _Kernel(
            kernel.permute(2, 3, 1, 0, 4, 5).flatten(0, 2), None, 1, after
        ), after - before


class _Kernel:
    """Weights have a scale for each output channel, and each input gets one from its range."""

    def __init__(self, weight: Tensor, bias: Tensor | None, stride: int, padding: int) -> None:
        self.scales = weight.abs().amax((1, 2, 3)).clamp(min=1e-12) / _MAX_WEIGHT
        self.weight = (
            (weight / self.scales[:, None, None, None]).round().to(torch.int8).contiguous()
        )
        self.bias, self.zero_points = bias, torch.zeros(len(weight), dtype=torch.long)
        self.geometry = ([stride] * 2, [padding] * 2, [1, 1], 1)
        self._packed_for: tuple[torch.Size, int] | None = None

    def __call__(self, x: Tensor) -> Tensor:
        low, high = float(x.amin()), float(x.amax())
        zero = 128 if low < 0 else 0
        scale = max(high, -low, 1e-30) / (255 - zero)
        # Converting truncates, so half is added. The way through int16 is the faster one.
        integers = torch.add(x.new_tensor(zero + 0.5), x, alpha=1 / scale).to(torch.int16)
        integers = integers.to(torch.uint8, memory_format=torch.channels_last)
        if self._packed_for != (x.shape, zero):  # The best layout depends on both.
            self._packed_for = x.shape, zero
            self._packed = torch.ops.onednn.qconv_prepack(
                self.weight, self.scales, 1.0, zero, *self.geometry, x.shape
            )
        return torch.ops.onednn.qconv2d_pointwise(
            *(integers, scale, zero, self._packed, self.scales, self.zero_points, self.bias),
            *(*self.geometry, 1.0, 0, torch.float32, "none", [], ""),
        )


class _Int8Pass(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, conv: Int8Conv) -> Tensor:
        context.conv, context.shape = conv, x.shape
        return conv.kernel(x.detach())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        return context.conv.input_gradient(gradient, context.shape), None
