"""Random numbers, one for each image."""

import torch
from torch import Tensor

from gantrain.training.batches import to_device


def uniform(count: int, low: float, high: float) -> Tensor:
    return low + (high - low) * torch.rand(count)


def sometimes(prob: float, values: Tensor, otherwise: float = 0) -> Tensor:
    """Each row of `values` with probability `prob`, and the neutral value in the other rows."""
    fires = torch.rand(len(values), *[1] * (values.ndim - 1)) < prob
    return torch.where(fires, values, otherwise)


def per_image(images: Tensor, values: Tensor) -> Tensor:
    """`values` on the device of `images`, with trailing axes to broadcast against them."""
    return to_device(values, images.device).view(*values.shape, *[1] * (4 - values.ndim))
