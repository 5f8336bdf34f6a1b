"""What the trainer and the sampler need from any generator and any discriminator.

Images are [N, channels, height, width] in about [-1, 1]. Labels are one-hot rows [N, classes],
which may be blended. Guides are [N, guided, height, width] in [-1, 1], where `guided` is 1 for
grey and 3 for colour. A model that was trained without labels or guides takes None.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from gantrain.config.size import Size
from gantrain.networks.ops.palette import snap_to_palette
from gantrain.networks.prior import MixturePrior

Features = list[Tensor]
Logits = list[Tensor]  # one [N, ...] tensor for each head

EXAMPLE_GUIDES = 16


class Inputs(NamedTuple):
    """Everything that determines a batch of images."""

    z: Tensor
    labels: Tensor | None = None
    guides: Tensor | None = None


class Network(nn.Module):
    def normalized_weights(self) -> list[nn.Parameter]:
        """Weights whose scale has no effect on the output, as a normalisation follows."""
        return []

    @torch.no_grad()
    def rescale_normalized_weights(self, rms: float) -> None:
        """Bring each of them to this root mean square, without changing the output."""
        for weight in self.normalized_weights():
            weight.mul_(rms / weight.square().mean().sqrt())


class Generator(Network):
    """Latents [N, latent_dim] to images. A subclass implements `render`.

    In training mode it may sample noise and use batch statistics. In evaluation mode, once
    calibrated, each image depends only on its own inputs.
    """

    # A few of the training guides, so that it can be calibrated and previewed without the data.
    example_guides: Tensor | None
    palette: Tensor | None  # [colours, channels] in [-1, 1]

    calibration_batch_size: int | None = None  # by default, what suits the image's size

    def __init__(
        self,
        *,
        latent_dim: int,
        image_size: int | str,  # a square's side, or "160x90"
        channels: int,
        classes: int = 0,
        guided: int = 0,  # the guides' channels
        tileable: bool = False,
        palette: Sequence[Sequence[int]] | None = None,  # for pixel art: colours, as bytes
        num_ws: int = 1,
    ) -> None:
        super().__init__()
        self.width, self.height = width, height = Size.of(image_size)
        self.image_size = width if width == height else (width, height)
        self.latent_dim, self.channels, self.classes = latent_dim, channels, classes
        self.num_ws, self.tileable, self.pixel_art = num_ws, tileable, palette is not None
        self.mixing_prob = 0.0  # of style mixing, in training
        self.guided = int(guided)
        self.halvings = 0  # of its pictures' sides, while a run is still growing
        self.prior: MixturePrior | None = None
        self.fresh_noise = False  # whether evaluation mode samples noise, as training does
        examples = torch.zeros(EXAMPLE_GUIDES, int(guided), height, width) if guided else None
        self.register_buffer("example_guides", examples)
        colors = None if palette is None else torch.tensor(palette) / 127.5 - 1
        self.register_buffer("palette", colors, persistent=False)

    def forward(
        self,
        z: Tensor,
        labels: Tensor | None = None,
        guides: Tensor | None = None,
        truncation: float = 1.0,
    ) -> Tensor:
        return self.synthesize(self.styles(z, labels, truncation), guides)

    def styles(self, z: Tensor, labels: Tensor | None = None, truncation: float = 1.0) -> Tensor:
        """`ws`, [N, num_ws, w_dim]: the space for mixing, interpolation, edits and projection.

        By default this is the latent followed by the label, so w_dim = latent_dim + classes.
        """
        z = z * truncation
        return (z if labels is None else torch.cat([z, labels], 1))[:, None]

    def synthesize(self, ws: Tensor, guides: Tensor | None = None) -> Tensor:
        images = self.render(ws, guides)
        if self.palette is None or self.training:
            return images
        return snap_to_palette(images, self.palette)

    def render(self, ws: Tensor, guides: Tensor | None) -> Tensor:
        raise NotImplementedError

    def calibrate(self, batches: Iterable[Inputs]) -> None:
        """Measure on random inputs what evaluation mode needs: by default, batch norms."""
        norms = [module for module in self.modules() if isinstance(module, _BatchNorm)]
        for norm in norms:
            norm.reset_running_stats()
            norm.train().momentum = None  # a plain mean over the batches
        for inputs in batches if norms else ():
            self(*inputs)
        self.eval()

    def noise(self, stored: Tensor, count: int) -> Tensor:
        """A layer's per-pixel noise: sampled for each image in training, and otherwise `stored`."""
        if self.training or self.fresh_noise:
            return torch.randn(count, 1, *stored.shape, device=stored.device)
        return stored

    def random_latents(self, count: int) -> Tensor:
        return torch.randn(count, self.latent_dim, device=next(self.parameters()).device)


class Discriminator(Network):
    """Works in two stages: fixed feature extraction, and then `forward`, which is trained.

    Features stay valid when the discriminator is updated, so one pass over the fakes serves the
    updates of both networks. By default, the only feature map is the image itself.
    """

    # Whether reals and fakes may pass as one batch. Batch statistics would mix them.
    can_join_batches = False
    # If this is not 0, `labels` may start with so many numbers of the pair's code. See `Pairing`.
    code_dim = 0
    embedding_dim: int
    contrast_head: nn.Module  # attached by contrastive regularisation

    def extract_features(self, images: Tensor, guides: Tensor | None = None) -> Features:
        return [images if guides is None else torch.cat([images, guides], 1)]

    def forward(self, features: Features, labels: Tensor | None = None) -> Logits:
        raise NotImplementedError

    def logits_and_loss(
        self, features: Features, labels: Tensor | None
    ) -> tuple[Logits, Tensor | float]:
        """The logits, and any auxiliary loss of the network's own layers."""
        logits = self(features, labels)
        heads = [logits] if isinstance(logits, Tensor) else logits
        return [head[:, None] if head.ndim == 1 else head for head in heads], 0.0

    def joint_logits_and_loss(
        self, features: Features, labels: Tensor | None
    ) -> tuple[Logits, Tensor | float]:
        """The same for a batch whose first half is real, and whose second is fake."""
        return self.logits_and_loss(features, labels)

    def class_logits(self, features: Features) -> Tensor | None:
        """[N, classes], if the network has an auxiliary classifier."""
        return None

    def embed(self, images: Tensor) -> Tensor:
        """[N, embedding_dim]: the last feature map, flattened."""
        raise NotImplementedError

    def layers_from_input(self) -> list[list[nn.Parameter]]:
        """The layers that can be frozen, in order. The output layer is not among them."""
        return []

    def calibrate(self, batches: Iterable[Tensor]) -> None:
        """Fit to batches of real images, once, before the first step."""

    def cast_frozen_weights(self, dtype: torch.dtype) -> None:
        """From now on, `extract_features` runs under autocast to `dtype`."""

    def after_update(self) -> None:
        """Update whatever is derived from the weights, such as spectral norms."""
