"""What the trainer and the sampler ask of any generator and any discriminator.

Labels are one-hot rows [N, classes], which may be blended. Guides are grey maps [N, 1, size, size]
in [-1, 1]. A model that was trained without either takes None.
"""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

Features = list[Tensor]
Logits = list[Tensor]  # one [images, ...] tensor for each head

EXAMPLE_GUIDES = 16


class Inputs(NamedTuple):
    """All that decides a batch of images."""

    z: Tensor
    labels: Tensor | None = None
    guides: Tensor | None = None


class Generator(nn.Module):
    """Latents [N, latent_dim] to images [N, channels, size, size] in about [-1, 1].

    In training mode it may draw random numbers and use batch statistics. In evaluation mode, once
    calibrated, an image depends on its own inputs alone.
    """

    # Some of the maps that it was trained on, so that it can be calibrated and shown without data.
    example_guides: Tensor | None

    def __init__(
        self,
        *,
        latent_dim: int,
        image_size: int,
        channels: int,
        num_ws: int,
        classes: int = 0,
        guided: bool = False,
    ) -> None:
        super().__init__()
        self.latent_dim, self.image_size, self.channels = latent_dim, image_size, channels
        self.width = self.height = image_size
        self.fresh_noise = False  # whether evaluation mode samples noise, as training does
        self.tileable = self.pixel_art = False
        self.num_ws, self.classes = num_ws, classes
        self.mixing_prob = 0.0  # In training, how often later slots come from a second latent.
        examples = torch.zeros(EXAMPLE_GUIDES, 1, image_size, image_size) if guided else None
        self.register_buffer("example_guides", examples)

    def forward(
        self,
        z: Tensor,
        labels: Tensor | None = None,
        guides: Tensor | None = None,
        truncation: float = 1.0,
    ) -> Tensor:
        return self.synthesize(self.styles(z, labels, truncation), guides)

    def styles(self, z: Tensor, labels: Tensor | None = None, truncation: float = 1.0) -> Tensor:
        """[N, slots, numbers]: the space in which pictures are mixed, blended and searched for."""
        raise NotImplementedError

    def synthesize(self, styles: Tensor, guides: Tensor | None = None) -> Tensor:
        raise NotImplementedError

    def calibrate(self, batches: Iterable[Inputs]) -> None:
        """In evaluation mode, measure on random inputs what that mode needs."""
        raise NotImplementedError

    def random_latents(self, count: int) -> Tensor:
        return torch.randn(count, self.latent_dim, device=next(self.parameters()).device)


class Discriminator(nn.Module):
    """Judges in two stages, of which only the second is trained.

    What the first makes of a fake stays valid when the second is updated, so one pass serves the
    updates of both networks.
    """

    embedding_dim: int
    contrast_head: nn.Module  # only under --cl-reg, which attaches it

    def extract_features(self, images: Tensor, guides: Tensor | None = None) -> Features:
        return [images if guides is None else torch.cat([images, guides], 1)]

    def forward(self, features: Features, labels: Tensor | None = None) -> Logits:
        raise NotImplementedError

    def logits_and_loss(
        self, features: Features, labels: Tensor | None
    ) -> tuple[Logits, Tensor | float]:
        """The logits, and any loss that the network's own layers ask it to lower."""
        return self(features, labels), 0.0

    def embed(self, images: Tensor) -> Tensor:
        """[N, embedding_dim]: the last map, flattened. `images` is the first of `perceive`'s."""
        raise NotImplementedError

    def layers_from_input(self) -> list[list[nn.Parameter]]:
        """The layers that --freeze-d counts. The last, which give the logits, are not there."""
        raise NotImplementedError

    def calibrate(self, batches: Iterable[Tensor]) -> None:
        """Adapt to batches of real images, once, before the first step."""

    def after_update(self) -> None:
        """Bring up to date whatever follows from the weights."""
