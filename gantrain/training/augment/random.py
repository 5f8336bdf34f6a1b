"""Random numbers, one for each image."""

import torch
from torch import Tensor


def uniform(count: int, low: float, high: float) -> Tensor:
    return low + (high - low) * torch.rand(count)


def sometimes(prob: float, drawn: Tensor, otherwise: float = 0) -> Tensor:
    """Each row of `drawn` with probability `prob`, and the neutral value in the others."""
    fires = torch.rand(len(drawn), *[1] * (drawn.ndim - 1)) < prob
    return torch.where(fires, drawn, otherwise)


def beside(images: Tensor, drawn: Tensor) -> Tensor:
    """`drawn` on the device of `images`, with trailing axes to broadcast against them."""
    return drawn.to(images.device, non_blocking=True).view(*drawn.shape, *[1] * (4 - drawn.ndim))
