"""How a guide map enters a generator."""

from torch import Tensor, nn

from gantrain.networks.ops.layers import channels_last
from gantrain.networks.ops.shapes import area_resized, wrapped


class Guidance(nn.Module):
    """Adds a convolution of the downsampled guide to a feature map."""

    def __init__(self, inputs: int, channels: int, wrap: bool = False, size: int = 3) -> None:
        super().__init__()
        self.conv, self.wrap = (
            nn.Conv2d(inputs, channels, size, padding=size // 2, bias=False),
            wrap and size > 1,
        )

    def forward(self, x: Tensor, guides: Tensor) -> Tensor:
        added = wrapped(self.conv, area_resized(guides, x.shape[2:]), self.wrap)
        return x + channels_last(added).to(x.dtype)
