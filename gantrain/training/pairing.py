"""Pairs each fake with a real picture, so that the generator cannot neglect any part of the data.

Part of each latent is a noisy code of one real in the batch. The discriminator is conditioned on
that code for both pictures, so a fake must resemble the reals that have such a code. The codes are
whitened principal components, so the latents remain close to standard normal, and sampling needs
no data. The idea is from IC-GAN (Casanova et al., 2021).
"""

from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gantrain.networks.base import Features
from gantrain.networks.ops.shapes import area_resized
from gantrain.runtime.precision import full_precision
from gantrain.training.regularizers import ForwardPass

_THUMBNAIL = (4, 4)
_CODE_GAIN = 0.4  # in the discriminator, where a class counts 1
# A small data set gets a short code, so that the generator cannot memorise individual images.
_PICTURES_PER_CODE = 8
_DECAY, _PRIOR_STEPS = 0.99, 2.0  # of the running moments, which start as those of the calibration
_MAX_CODE = 4.0  # An odd picture must not give a latent that sampling never would.


class Pairing(nn.Module):
    center: Tensor  # [1 + classes, descriptor]: the mean descriptor, and each class's offset
    axes: Tensor  # [descriptor, codes]
    signal: Tensor  # [codes]: the code's weight in each leading latent dimension
    moments: Tensor  # [3, codes]: decaying sums of 1, the code and its square

    def __init__(
        self,
        *,
        feature_channels: Sequence[int],  # of the backbone's stages
        classes: int,
        codes: int,
        noise: float,  # the standard deviation of the noise in a code
    ) -> None:
        super().__init__()
        self.feature_channels, self.noise = list(feature_channels), noise
        size = sum(self.feature_channels[-2:]) + 3 * _THUMBNAIL[0] * _THUMBNAIL[1]
        self.register_buffer("center", torch.zeros(1 + classes, size))
        self.register_buffer("axes", torch.zeros(size, codes))
        self.register_buffer("signal", torch.zeros(codes))
        prior = torch.tensor([_PRIOR_STEPS, 0, _PRIOR_STEPS])
        self.register_buffer("moments", prior[:, None].repeat(1, codes))
        self._loadings = torch.zeros(codes, size)  # the covariance of codes and descriptors

    def codes(self, real: ForwardPass, labels: Tensor | None) -> Tensor:
        """[N, codes]: each real's principal components."""
        with full_precision(self.axes.device):
            offsets = self._describe(real) - self.center[0]
            if labels is not None:  # The class must come from the label, and not from the code.
                offsets = offsets - labels @ self.center[1:]
            return offsets @ self.axes

    def latents(self, z: Tensor, codes: Tensor) -> Tensor:
        """`z`, with the codes mixed into its first numbers.

        Augmentation and new pictures shift the codes, so they are standardised: by the moments of
        earlier steps, since those of a small batch would distort their distribution.
        """
        _, mean, square = self.moments / self.moments[0]
        codes = F.batch_norm(codes, mean, (square - mean.square()).relu(), eps=1e-4)
        codes = codes.clamp(-_MAX_CODE, _MAX_CODE)
        count = min(len(self.signal), z.shape[1])
        signal = self.signal[:count]
        mixed = signal * codes[:, :count] + (1 - signal.square()).sqrt() * z[:, :count]
        return torch.cat([mixed, z[:, count:]], 1)

    @staticmethod
    def moments_of(codes: Tensor) -> Tensor:
        return torch.cat([torch.ones_like(codes), codes, codes.square()], 1).mean(0)

    def observe(self, moments: Tensor) -> None:
        """Take in a step's `moments_of`, averaged over its micro-batches and ranks."""
        torch.add(moments.view_as(self.moments), self.moments, alpha=_DECAY, out=self.moments)

    def labels_with_code(self, z: Tensor, labels: Tensor | None) -> Tensor:
        """What the discriminator is told of both pictures in a pair: the code, then the class."""
        count = min(len(self.signal), z.shape[1])
        code = z[:, :count] * (_CODE_GAIN * self.signal[:count])
        return code if labels is None else torch.cat([code, labels], 1)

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
        deepest: Features = reals.features[1 : 1 + len(self.feature_channels)][-2:]
        counts = self.feature_channels[-2:]  # A guide, if there is one, comes after these.
        pooled = [x[:, :n].float().mean((2, 3)) for x, n in zip(deepest, counts, strict=True)]
        color = reals.images[:, : 3 if reals.images.shape[1] >= 3 else 1]
        thumbnail = area_resized(color, _THUMBNAIL).expand(-1, 3, -1, -1)
        return torch.cat([*pooled, thumbnail.flatten(1)], 1)
