"""Random numbers, one for each image, sampled on the images' device."""

from typing import NamedTuple

import torch
from torch import Tensor

from gantrain.networks.ops.platform import constant

Probability = float | Tensor  # a tensor where it changes between replays of a CUDA graph


class PerImage(NamedTuple):
    images: Tensor
    prob: Probability

    def uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return self.images.new_empty(len(self.images), *shape, dtype=torch.float32).uniform_(
            low, high
        )

    def normal(self, *shape: int) -> Tensor:
        return torch.randn(len(self.images), *shape, device=self.images.device)

    def integers(self, high: int, *shape: int) -> Tensor:
        return torch.randint(high, [len(self.images), *shape], device=self.images.device)

    def bernoulli(self, *shape: int) -> Tensor:
        return torch.rand(len(self.images), *shape, device=self.images.device) < self.prob

    def with_prob(self, values: Tensor, otherwise: float = 0) -> Tensor:
        """Each row of `values` with probability `prob`, and the neutral value in the other rows."""
        return torch.where(
            self.bernoulli(*[1] * (values.ndim - 1)),
            values,
            constant(otherwise, values.device, values.dtype),
        )


def broadcast(values: Tensor) -> Tensor:
    """With trailing axes, to broadcast against images."""
    return values.view(*values.shape, *[1] * (4 - values.ndim))
