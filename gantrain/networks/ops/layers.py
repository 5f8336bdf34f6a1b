"""Layers with an equalised learning rate: stored at unit variance, and scaled when used."""

import math
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gantrain.networks.ops.convolve import convolve, scaled
from gantrain.networks.ops.platform import compute_dtype

LEAKY_SLOPE = 0.2
ACTIVATION_GAIN = math.sqrt(2)


def activate(x: Tensor, clamp: float | None = None) -> Tensor:
    """Leaky ReLU and a clamp, in place. Its gain belongs in the layer before, where it is free."""
    is_traced = torch.compiler.is_compiling()  # The compiler fuses the plain form by itself.
    return plain_activate(x, clamp) if is_traced else _Activation.apply(x, clamp)


def plain_activate(x: Tensor, clamp: float | None = None) -> Tensor:
    x = F.leaky_relu(x, LEAKY_SLOPE)
    return x if clamp is None else F.hardtanh(x, -clamp, clamp)


class _Activation(torch.autograd.Function):
    """The slope can be read from the output, so neither the input nor a middle value is kept."""

    @staticmethod
    def forward(context: Any, x: Tensor, clamp: float | None) -> Tensor:
        F.leaky_relu_(x, LEAKY_SLOPE)
        if clamp is not None:
            x.clamp_(-clamp, clamp)
            clamp = _rounded(clamp, x.dtype)
        context.mark_dirty(x)
        context.save_for_backward(x)
        context.clamp = clamp
        return x

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:  # type: ignore[override]
        output, clamp = context.saved_tensors[0].detach(), context.clamp
        if clamp is not None:
            gradient = torch.ops.aten.hardtanh_backward(gradient, output, -clamp, clamp)
        return torch.ops.aten.leaky_relu_backward(gradient, output, LEAKY_SLOPE, True), None


@cache
def _rounded(value: float, dtype: torch.dtype) -> float:
    return torch.tensor(value, dtype=dtype).item()


def unit_rms(x: Tensor) -> Tensor:
    return x * (x.square().mean(1, keepdim=True) + 1e-8).rsqrt()


def channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def subsample(x: Tensor) -> Tensor:
    """Use this before a 1x1 convolution, in place of a stride of 2.

    On AVX2, oneDNN's backward pass of a strided, channels-last 1x1 convolution with few input
    channels corrupts the heap.
    """
    return channels_last(x[:, :, ::2, ::2])


class Linear(nn.Module):
    def __init__(self, inputs: int, outputs: int, *, bias: float = 0, rate: float = 1) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs) / rate)
        self.bias = nn.Parameter(torch.full([outputs], bias / rate))
        self.rate = rate

    def forward(self, x: Tensor, *, gain: float = 1) -> Tensor:
        gain *= self.rate
        return torch.addmm(
            self.bias, x, self.weight.T, beta=gain, alpha=gain / math.sqrt(x.shape[1])
        )


class Conv(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int, *, bias: bool = True) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs, size, size))
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None
        self.gain = 1 / math.sqrt(inputs * size**2)

    def forward(self, x: Tensor, *, stride: int = 1, padding: int = 0, gain: float = 1) -> Tensor:
        bias = None if self.bias is None else scaled(self.bias, gain, compute_dtype(x))
        return convolve(x, self.weight, bias, gain=self.gain * gain, stride=stride, padding=padding)
