"""How a guide map enters a network."""

import torch.nn.functional as F
from torch import Tensor, nn

from gantrain.networks.ops.layers import channels_last


def reduced(guides: Tensor, size: int) -> Tensor:
    if guides.shape[-1] % size:
        return F.interpolate(guides, size, mode="area")
    return F.avg_pool2d(guides, guides.shape[-1] // size)


class Guidance(nn.Module):
    """Adds to a feature map what the guide shows around each place."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(1, channels, 3, padding=1, bias=False)

    def forward(self, x: Tensor, guides: Tensor) -> Tensor:
        return x + channels_last(self.conv(reduced(guides, x.shape[-1]))).to(x.dtype)
