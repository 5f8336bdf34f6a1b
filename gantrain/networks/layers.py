"""Layers with an equalised learning rate: stored at unit variance, and scaled when used."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

LEAKY_SLOPE = 0.2
ACTIVATION_GAIN = math.sqrt(2)


def activate(x: Tensor, clamp: float | None = None, gain: float = 1.0) -> Tensor:
    x = F.leaky_relu(x, LEAKY_SLOPE) * (ACTIVATION_GAIN * gain)
    return x if clamp is None else F.hardtanh(x, -clamp * gain, clamp * gain)


def unit_rms(x: Tensor) -> Tensor:
    return x * (x.square().mean(1, keepdim=True) + 1e-8).rsqrt()


def channels_last(x: Tensor) -> Tensor:
    return x.contiguous(memory_format=torch.channels_last)


def sizes_up_to(image_size: int) -> list[int]:
    """4, 8, ... `image_size`."""
    return [2**power for power in range(2, image_size.bit_length())]


class Linear(nn.Module):
    def __init__(self, inputs: int, outputs: int, *, bias: float = 0, rate: float = 1) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs) / rate)
        self.bias = nn.Parameter(torch.full([outputs], bias / rate))
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        gain = self.rate / math.sqrt(self.weight.shape[1])
        return torch.addmm(self.bias, x, self.weight.T, beta=self.rate, alpha=gain)


class Conv(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int, *, bias: bool = True) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(outputs, inputs, size, size))
        self.bias = nn.Parameter(torch.zeros(outputs)) if bias else None
        self.gain = 1 / math.sqrt(inputs * size**2)

    def forward(self, x: Tensor, *, stride: int = 1, padding: int = 0, gain: float = 1) -> Tensor:
        bias = None if self.bias is None else self.bias * gain
        return F.conv2d(x, self.weight * (self.gain * gain), bias, stride, padding)
