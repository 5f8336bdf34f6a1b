"""Spectral normalisation (Miyato et al., 2018) that does not depend on how a batch is split."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gantrain.runtime.devices import full_precision


class SpectralConv(nn.Conv2d):
    """A convolution divided by its largest singular value.

    torch's version refines its estimate in every forward pass, and so would depend on how a batch
    is split. This one does when it is told to, once for each update.
    """

    left: Tensor
    right: Tensor

    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1, padding: int = 0):
        super().__init__(inputs, outputs, size, stride, padding)
        self.register_buffer("left", torch.randn(outputs))
        self.register_buffer("right", torch.zeros(inputs * size**2))
        for _ in range(15):
            self.refine_norm()

    @property
    def _matrix(self) -> Tensor:
        return self.weight.permute(0, 2, 3, 1).flatten(1)  # no copy when channels-last

    @torch.no_grad()
    def refine_norm(self) -> None:
        self.right.copy_(F.normalize(self.left @ self._matrix, dim=0))
        self.left.copy_(F.normalize(self._matrix @ self.right, dim=0))

    def forward(self, x: Tensor) -> Tensor:
        with full_precision(x.device):
            norm = self.left @ self._matrix @ self.right
        return F.conv2d(x, self.weight / norm, self.bias, self.stride, self.padding)
