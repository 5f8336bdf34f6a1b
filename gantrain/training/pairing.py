"""Pairs each fake with a real picture, so that the generator cannot neglect any part of the data.

Part of each latent is a noisy code of one real in the batch. The discriminator is conditioned on
that code for both pictures, so a fake must resemble the reals that have such a code. The codes are
whitened principal components, so the latents remain close to standard normal, and sampling needs
no data. The idea is from IC-GAN (Casanova et al., 2021).

A run's stored recipe may instead ask for a reconstruction loss between the two pictures.
"""

from collections.abc import Iterable, Sequence
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from gantrain.networks.base import Features
from gantrain.networks.ops.shapes import area_resized
from gantrain.runtime.devices import full_precision
from gantrain.training.regularizers import ForwardPass, Penalty

_THUMBNAIL = (4, 4)
_CODE_GAIN = 0.4  # in the discriminator, where a class counts 1
# A small data set gets a short code, so that the generator cannot memorise individual images.
_PICTURES_PER_CODE = 8


class Pairing(Penalty):
    center: Tensor  # [1 + classes, descriptor]: the mean descriptor, and each class's offset
    axes: Tensor  # [descriptor, codes]
    signal: Tensor  # [codes]: the code's weight in each leading latent dimension

    def __init__(
        self,
        *,
        feature_channels: Sequence[int],  # of the backbone's maps
        classes: int,
        codes: int,
        noise: float,  # the standard deviation of the noise in a code
        feature_weight: float = 0.0,  # of the reconstruction loss, as is the next
        pixel_weight: float = 0.0,
        grid: int,  # Features are compared in grid x grid regions. With 1, position is ignored.
    ) -> None:
        super().__init__("generator")
        self.feature_channels, self.noise, self.grid = list(feature_channels), noise, grid
        self.feature_weight, self.pixel_weight = feature_weight, pixel_weight
        self.enabled = bool(feature_weight or pixel_weight)
        size = sum(self.feature_channels[-2:]) + 3 * _THUMBNAIL[0] * _THUMBNAIL[1]
        self.register_buffer("center", torch.zeros(1 + classes, size))
        self.register_buffer("axes", torch.zeros(size, codes))
        self.register_buffer("signal", torch.zeros(codes))
        self._loadings = torch.zeros(codes, size)  # the covariance of codes and descriptors

    def latents(self, z: Tensor, real: ForwardPass, labels: Tensor | None) -> Tensor:
        """`z`, with a code of each real mixed into its first numbers."""
        with full_precision(z.device):
            offsets = self._describe(real) - self.center[0]
            if labels is not None:  # The class must come from the label, and not from the code.
                offsets = offsets - labels @ self.center[1:]
            codes = offsets @ self.axes
            # Standardised in the batch, since augmentation and new pictures shift the features.
            codes = F.batch_norm(codes, None, None, training=True)
        count = min(len(self.signal), z.shape[1])
        signal = self.signal[:count]
        mixed = signal * codes[:, :count] + (1 - signal.square()).sqrt() * z[:, :count]
        return torch.cat([mixed, z[:, count:]], 1)

    def labels_with_code(self, z: Tensor, labels: Tensor | None) -> Tensor:
        """What the discriminator is told of both pictures in a pair: the code, then the class."""
        count = min(len(self.signal), z.shape[1])
        code = z[:, :count] * (_CODE_GAIN * self.signal[:count])
        return code if labels is None else torch.cat([code, labels], 1)

    def forward(self, real: ForwardPass, fake: ForwardPass) -> Tensor:
        # 8x8 thumbnails, or the mean colour if the grid is 1.
        pixels = [area_resized(side.images.float(), (self.grid**3,) * 2) for side in (fake, real)]
        loss = self.pixel_weight * F.l1_loss(pixels[0], pixels[1])
        if not self.feature_channels:
            return loss
        with full_precision(loss.device):
            maps = [
                [area_resized(x, (self.grid,) * 2).flatten(1) for x in side.features[1:]]
                for side in (fake, real)
            ]
            fakes, reals = (torch.cat(side, 1).float() for side in maps)
            mean_by_map = _segment_means(tuple(x.shape[1] for x in maps[0]), loss.device)
            # Each map's MSE is divided by the variance of the real features.
            errors = F.mse_loss(fakes, reals, reduction="none").mean(0) @ mean_by_map
            distances = errors / (reals.var(0) @ mean_by_map + 0.01)
        return loss.add(distances.mean(), alpha=self.feature_weight)

    @torch.no_grad()
    def calibrate(
        self, sample: Iterable[ForwardPass], labels: Tensor | None, data_size: int
    ) -> None:
        """Fit the principal components to a sample of the reals."""
        x = torch.cat([self._describe(reals) for reals in sample]).float().cpu()
        with full_precision(x.device):
            self._fit(x, labels, data_size)

    def _fit(self, x: Tensor, labels: Tensor | None, data_size: int) -> None:
        center = x.mean(0, keepdim=True)
        x = x - center
        if labels is not None:
            offsets = labels.T @ x / (labels.sum(0)[:, None] + 1)  # shrunk, for rare classes
            x, center = x - labels @ offsets, torch.cat([center, offsets])
        # The backbone's features and the thumbnail count equally.
        parts = x.tensor_split([x.shape[1] - 3 * _THUMBNAIL[0] * _THUMBNAIL[1]], 1)
        scale = torch.cat([(part.norm() + 1e-6).expand(part.shape[1]) for part in parts])
        _, singular, directions = torch.linalg.svd(x / scale, full_matrices=False)
        rank = int((singular > 1e-3).sum())
        count = min(len(self.signal), data_size // _PICTURES_PER_CODE, rank)
        singular, directions = singular[:count, None] / len(x) ** 0.5, directions[:count]
        self.center.copy_(center)
        self.axes[:, :count] = (directions / singular / scale).T
        self.signal[:count] = (1 - self.noise**2) ** 0.5
        self._loadings = directions * singular * scale

    @torch.no_grad()
    def align_to(self, axes: Tensor) -> None:
        """Rotate the codes to agree best with those that a pretrained generator has learnt."""
        count = len(self._loadings)
        if count and axes.shape == self.axes.shape:
            left, _, right = torch.linalg.svd(self._loadings @ axes[:, :count].float())
            self.axes[:, :count] = self.axes[:, :count] @ (left @ right).to(self.axes.device)

    def _describe(self, reals: ForwardPass) -> Tensor:
        """[N, descriptor]: the two deepest feature maps, pooled, and an RGB thumbnail."""
        deepest: Features = reals.features[1:][-2:]
        counts = self.feature_channels[-2:]  # A guide, if there is one, comes after these.
        pooled = [x[:, :n].float().mean((2, 3)) for x, n in zip(deepest, counts, strict=True)]
        color = reals.images[:, : 3 if reals.images.shape[1] >= 3 else 1]
        thumbnail = area_resized(color, _THUMBNAIL).expand(-1, 3, -1, -1)
        return torch.cat([*pooled, thumbnail.flatten(1)], 1)


@cache
def _segment_means(sizes: tuple[int, ...], device: torch.device) -> Tensor:
    """[sum(sizes), len(sizes)]: a product with it averages each segment."""
    return torch.block_diag(*(torch.full([size, 1], 1 / size) for size in sizes)).to(device)
