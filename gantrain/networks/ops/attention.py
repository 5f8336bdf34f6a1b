"""Self-attention whose cost grows with a map's area, not with its square (Shen et al., 2018)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gantrain.networks.ops.layers import LEAKY_SLOPE, channels_last
from gantrain.networks.ops.shapes import wrapped

HEAD_WIDTH = 64
MAX_HEADS = 8


class Attention(nn.Module):
    """A residual block of linear attention, and then a residual MLP.

    Made of products and softmaxes, because torch's fused attention has no second derivative.
    """

    def __init__(self, width: int, *, heads: int, equalised: bool, wrap: bool = False) -> None:
        super().__init__()
        conv, inner = _EqualisedConv if equalised else nn.Conv2d, heads * HEAD_WIDTH
        self.wrap = wrap
        self.norm = _ChannelNorm(width)
        self.queries = conv(width, inner, 1, bias=False)
        self.surroundings = conv(width, width, 3, padding=1, groups=width, bias=False)
        self.keys_and_values = conv(width, 2 * inner, 1, bias=False)
        self.out = conv(inner, width, 1)
        self.second_norm = _ChannelNorm(width)
        self.widen = conv(width, 2 * width, 1)
        self.narrow = conv(2 * width, width, 1)
        if equalised:  # It starts as the identity, and so leaves its network's scales as they are.
            nn.init.zeros_(self.out.weight)
            nn.init.zeros_(self.narrow.weight)

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.out(F.gelu(self._attend(self.norm(x))))
        return x + self.narrow(F.leaky_relu(self.widen(self.second_norm(x)), LEAKY_SLOPE))

    def _attend(self, x: Tensor) -> Tensor:
        maps = (
            self.queries(x),
            *self.keys_and_values(wrapped(self.surroundings, x, self.wrap)).chunk(2, 1),
        )
        # Each becomes [N, heads, HEAD_WIDTH, positions].
        queries, keys, values = (part.flatten(2).unflatten(1, (-1, HEAD_WIDTH)) for part in maps)
        context = values @ keys.softmax(3).transpose(2, 3)  # a value for each channel of the keys
        attended = context @ queries.softmax(2) / math.sqrt(HEAD_WIDTH)
        return channels_last(attended.flatten(1, 2).unflatten(2, x.shape[2:]))


def equalised_attention(width: int, wrap: bool = False) -> Attention:
    """For the stylegan2 recipe, where narrow maps are large and cannot afford every head."""
    return Attention(
        width, heads=min(MAX_HEADS, math.ceil(2 * width / HEAD_WIDTH)), equalised=True, wrap=wrap
    )


class _ChannelNorm(nn.Module):
    """Layer normalisation of each position's channels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.bias = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        normal = F.layer_norm(x.permute(0, 2, 3, 1).float(), x.shape[1:2], self.weight, self.bias)
        return normal.permute(0, 3, 1, 2).to(x.dtype)


class _EqualisedConv(nn.Conv2d):
    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight / math.sqrt(self.weight[0].numel())
        return F.conv2d(x, weight, self.bias, padding=self.padding, groups=self.groups)
