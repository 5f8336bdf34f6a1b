"""What the trainer and the sampler ask of any generator and any discriminator."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

Features = list[Tensor]
Logits = list[Tensor]  # one [images, ...] tensor for each head


class Generator(nn.Module):
    """Latents [N, latent_dim] to images [N, channels, size, size] in about [-1, 1].

    In training mode it may draw random numbers and use batch statistics. In evaluation mode, once
    calibrated, an image depends on its latent alone.
    """

    latent_dim: int
    image_size: int

    def forward(self, z: Tensor, truncation: float = 1.0) -> Tensor:
        raise NotImplementedError

    def calibrate(self, batches: Iterable[Tensor]) -> None:
        """In evaluation mode, measure on batches of latents what that mode needs."""
        raise NotImplementedError

    def random_latents(self, count: int) -> Tensor:
        return torch.randn(count, self.latent_dim, device=next(self.parameters()).device)


class Discriminator(nn.Module):
    """Judges in two stages, of which only the second is trained.

    What the first makes of a fake stays valid when the second is updated, so one pass serves the
    updates of both networks.
    """

    def perceive(self, images: Tensor) -> Features:
        return [images]

    def forward(self, features: Features) -> Logits:
        raise NotImplementedError

    def calibrate(self, batches: Iterable[Tensor]) -> None:
        """Adapt to batches of real images, once, before the first step."""

    def after_update(self) -> None:
        """Bring up to date whatever follows from the weights."""
