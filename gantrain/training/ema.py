"""The averaged generator, from which pictures are drawn."""

import torch
from torch import nn
from torch.optim.swa_utils import get_ema_multi_avg_fn


@torch.no_grad()
def update_ema(
    average: nn.Module,
    network: nn.Module,
    *,
    images_per_step: int,
    images_seen: int,
    half_life_steps: float,
    ramp: float,
) -> None:
    # Early on the half-life is a share of the run so far, so that the random start is soon gone.
    half_life_images = min(half_life_steps * images_per_step, ramp * images_seen)
    kept = 0.5 ** (images_per_step / half_life_images)
    get_ema_multi_avg_fn(kept)(list(average.parameters()), list(network.parameters()), None)
