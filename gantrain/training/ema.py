"""The exponential moving average of the generator's weights, from which pictures are generated."""

from typing import NamedTuple

import torch
from torch import nn
from torch.optim.swa_utils import get_ema_multi_avg_fn


class EmaSchedule(NamedTuple):
    half_life_steps: float
    ramp: float  # Early on the half-life is this share of the run, so the first weights soon fade.
    min_half_life_steps: float = 0

    def decay(self, images_per_step: int, images_seen: int) -> float:
        ramped = max(self.min_half_life_steps, self.ramp * images_seen / images_per_step)
        return 0.5 ** (1 / min(self.half_life_steps, ramped))


@torch.no_grad()
def update_ema(ema: nn.Module, network: nn.Module, decay: float) -> None:
    get_ema_multi_avg_fn(decay)(list(ema.parameters()), list(network.parameters()), None)
