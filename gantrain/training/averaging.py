"""The averaged generator, from which pictures are drawn."""

import torch
from torch import nn


@torch.no_grad()
def update_average(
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
    torch._foreach_lerp_(list(average.parameters()), list(network.parameters()), 1 - kept)
