"""The exponential moving average of the generator's weights, from which pictures are generated."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class EmaSchedule(NamedTuple):
    half_life_steps: float
    ramp: float  # Early on the half-life is this share of the run, so the first weights soon fade.
    min_half_life_steps: float = 0

    def decay(self, images_per_step: int, images_seen: int) -> float:
        ramped = max(self.min_half_life_steps, self.ramp * images_seen / images_per_step)
        return 0.5 ** (1 / min(self.half_life_steps, ramped))


@torch.no_grad()
def update_ema(ema: nn.Module, network: nn.Module, rate: Tensor) -> None:
    """`rate` is 1 - decay. A CUDA graph needs it in a tensor, which rules out `_foreach_lerp_`."""
    averages: list[Tensor] = list(ema.parameters())
    steps = torch._foreach_sub(list(network.parameters()), averages)
    torch._foreach_mul_(steps, rate)
    torch._foreach_add_(averages, steps)
