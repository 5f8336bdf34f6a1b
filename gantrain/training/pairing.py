"""Pairs each fake with a real picture, so that the generator cannot neglect any part of the data.

Part of each latent is a noisy code of one real in the batch. The discriminator is conditioned on
that code for both pictures, so a fake must resemble the reals that have such a code. The codes are
whitened principal components of what the class and the guide leave open. The generator's prior
learns how they are distributed, so sampling needs no data. The idea is from IC-GAN (Casanova et
al., 2021).
"""

from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gantrain.networks.base import Features
from gantrain.networks.ops.shapes import area_resized
from gantrain.networks.prior import MixturePrior
from gantrain.runtime.precision import full_precision
from gantrain.training.regularizers import ForwardPass, Metrics

CODES = "codes"  # the metric that carries a step's codes to `observe`

_GUIDE_SIDE = 4  # to which a guide is reduced, to predict the descriptor
_CODE_GAIN = 0.4  # in the discriminator, where a class counts 1
# A small data set gets a short code, so that the generator cannot memorise individual images.
_PICTURES_PER_CODE = 8
_DECAY, _PRIOR_STEPS = 0.99, 2.0  # of the running moments, which start as those of the calibration
_MAX_CODE = 4.0  # An odd picture must not give a latent that sampling never would.
_CHROMA_GAIN = 4  # with guides, where colour is most of what a seed should change
_CENTRE_INERTIA = 16  # in pictures
_OUT_OF_REACH = 1e3  # where the centres lie that a small data set has no use for


def with_classes(codes: Tensor, labels: Tensor | None) -> Tensor:
    """[N, Pairing.width]: each code, and then its class's number."""
    if labels is None:
        return F.pad(codes, (0, 1))
    return torch.cat([codes, labels.argmax(1, keepdim=True).to(codes.dtype)], 1)


class Pairing(nn.Module):
    center: Tensor  # [1 + conditions, descriptor]: the expected descriptor, as a linear function
    axes: Tensor  # [descriptor, codes]
    signal: Tensor  # [codes]: the code's weight in each leading latent dimension
    moments: Tensor  # [3, codes]: decaying sums of 1, the code and its square
    clusters: Tensor  # [components, codes]: the centres that assign codes to the prior's components

    def __init__(
        self,
        *,
        feature_channels: Sequence[int],  # of the backbone's stages
        classes: int,
        codes: int,
        noise: float,  # the standard deviation of the noise in a code
        thumbnail: int = 4,  # the side of the one that describes a picture, beside its features
        guided: int = 0,  # the channels of the guides, if codes leave out what those predict
        components: int = 0,  # of the generator's prior
        pixel_weight: float = 0,  # of the pair's distance, in the generator's loss
        pixel_side: int | None = None,  # to which both are reduced for that
        feature_weight: float = 0,  # likewise, for their distance in the backbone's features
    ) -> None:
        super().__init__()
        self.feature_channels, self.noise = list(feature_channels), noise
        self.guided, self.classes, self.width = guided, classes, codes + 1
        self.pixel_weight, self.pixel_side = pixel_weight, pixel_side
        self.feature_weight = feature_weight
        self._thumbnail = thumbnail
        size = sum(self.feature_channels[-2:]) + 3 * thumbnail**2
        self.register_buffer("center", torch.zeros(1 + classes + guided * _GUIDE_SIDE**2, size))
        self.register_buffer("axes", torch.zeros(size, codes))
        self.register_buffer("signal", torch.zeros(codes))
        prior = torch.tensor([_PRIOR_STEPS, 0, _PRIOR_STEPS])
        self.register_buffer("moments", prior[:, None].repeat(1, codes))
        if components:
            self.register_buffer("clusters", torch.zeros(components, codes))
        self._components = components
        self._loadings = torch.zeros(codes, size)  # the covariance of codes and descriptors

    def codes(
        self, real: ForwardPass, labels: Tensor | None, guides: Tensor | None = None
    ) -> Tensor:
        """[N, codes]: each real's principal components."""
        with full_precision(self.axes.device):
            offsets = self._describe(real) - self.center[0]
            if (conditions := self._conditions(labels, guides)) is not None:
                offsets = offsets - conditions @ self.center[1:]
            return offsets @ self.axes

    def latents(self, z: Tensor, codes: Tensor) -> Tensor:
        """`z`, with the codes mixed into its first numbers."""
        count = min(len(self.signal), z.shape[1])
        noise = (1 - self.signal[:count].square()).sqrt() * z[:, :count]
        return torch.cat([self._standardized(codes)[:, :count] + noise, z[:, count:]], 1)

    def _standardized(self, codes: Tensor) -> Tensor:
        """Augmentation and new pictures shift the codes. The moments are those of earlier steps,
        since a small batch's own would distort the distribution.
        """
        _, mean, square = self.moments / self.moments[0]
        codes = F.batch_norm(codes, mean, (square - mean.square()).relu(), eps=1e-4)
        return self.signal * codes.clamp(-_MAX_CODE, _MAX_CODE)

    def losses(self, real: ForwardPass, fake: ForwardPass) -> Metrics:
        """The generator's, for how far each fake is from its own real."""
        losses = {}
        if self.pixel_weight:
            difference = fake.images.float() - real.images
            if self.pixel_side:
                difference = area_resized(difference, (self.pixel_side,) * 2)
            losses["pair_pixel_loss"] = self.pixel_weight * self.pixel_distance(difference)
        if self.feature_weight:
            pairs = zip(fake.features[1:], real.features[1:], strict=True)
            distances = [F.mse_loss(one.float(), other.float()) for one, other in pairs]
            losses["pair_feature_loss"] = self.feature_weight * torch.stack(distances).mean()
        return losses

    def pixel_distance(self, difference: Tensor) -> Tensor:
        distance, colors = difference.abs().mean(), difference[:, :3]
        if not self.guided or colors.shape[1] < 3:
            return distance
        # L1 alone settles on the median of the likely colours, which is grey.
        return distance + (_CHROMA_GAIN * (colors - colors.mean(1, keepdim=True))).square().mean()

    def observe(self, rows: Tensor, priors: Sequence[MixturePrior]) -> None:
        """Take in all of a step's rows of `with_classes`."""
        codes, classes = rows.view(-1, self.width).tensor_split([-1], 1)
        if priors and self._components:
            seen, noise = self._standardized(codes), 1 - self.signal.square()
            labels = (classes == torch.arange(self.classes, device=rows.device)).float()
            members = self._cluster(seen, _CENTRE_INERTIA)
            for prior in priors:
                prior.observe(members, seen, noise, labels)
        moments = torch.stack([torch.ones_like(codes), codes, codes.square()]).mean(1)
        torch.add(moments, self.moments, alpha=_DECAY, out=self.moments)

    def _cluster(self, codes: Tensor, inertia: float) -> Tensor:
        """A step of k-means. Returns each code's cluster, one-hot."""
        nearest = (codes[:, None] - self.clusters).square().sum(2).argmin(1, keepdim=True)
        members = (nearest == torch.arange(self._components, device=codes.device)).float()
        sums = torch.addmm(self.clusters, members.T, codes, beta=inertia)
        torch.div(sums, members.sum(0)[:, None] + inertia, out=self.clusters)
        return members

    def labels_with_code(self, z: Tensor, labels: Tensor | None) -> Tensor:
        """What the discriminator is told of both pictures in a pair: the code, then the class."""
        count = min(len(self.signal), z.shape[1])
        code = z[:, :count] * (_CODE_GAIN * self.signal[:count])
        return code if labels is None else torch.cat([code, labels], 1)

    @torch.no_grad()
    def calibrate(
        self,
        sample: Iterable[ForwardPass],
        labels: Tensor | None,
        data_size: int,
        guides: Tensor | None = None,
    ) -> None:
        """Fit the principal components to a sample of the reals."""
        x = torch.cat([self._describe(reals) for reals in sample]).float().cpu()
        with full_precision(x.device):
            self._fit(x, self._conditions(labels, guides), data_size)

    def _fit(self, x: Tensor, conditions: Tensor | None, data_size: int) -> None:
        center = x.mean(0, keepdim=True)
        x = x - center
        if conditions is not None:  # Ridge regression, which shrinks a rare class's offset.
            centred = conditions - conditions.mean(0)
            gram = centred.T @ centred + torch.eye(conditions.shape[1])
            slopes = torch.linalg.solve(gram, centred.T @ x)
            x = x - centred @ slopes
            center = torch.cat([center - conditions.mean(0) @ slopes, slopes])
        # The backbone's features and the thumbnail count equally.
        parts = x.tensor_split([x.shape[1] - 3 * self._thumbnail**2], 1)
        scale = torch.cat([(part.norm() + 1e-6).expand(part.shape[1]) for part in parts])
        _, singular, directions = torch.linalg.svd(x / scale, full_matrices=False)
        rank = int((singular > 1e-3).sum())
        count = min(len(self.signal), data_size // _PICTURES_PER_CODE, rank)
        singular, directions = singular[:count, None] / len(x) ** 0.5, directions[:count]
        self.center.copy_(center)
        self.axes[:, :count] = (directions / singular / scale).T
        self.signal[:count] = (1 - self.noise**2) ** 0.5
        self._loadings = directions * singular * scale
        if self._components:
            codes = self.signal * (x.to(self.axes.device) @ self.axes)
            used = max(1, min(self._components, len(x), data_size // _PICTURES_PER_CODE))
            self.clusters.fill_(_OUT_OF_REACH)[:used] = codes[:used] / 2
            for _ in range(10):
                self._cluster(codes, inertia=1)

    @torch.no_grad()
    def align_to(self, axes: Tensor) -> None:
        """Rotate the codes to agree best with those that a pretrained generator has learnt."""
        count = len(self._loadings)
        if count and axes.shape == self.axes.shape:
            left, _, right = torch.linalg.svd(self._loadings @ axes[:, :count].float())
            for rotated in [self.axes, self.clusters] if self._components else [self.axes]:
                rotated[:, :count] = rotated[:, :count] @ (left @ right).to(rotated.device)

    def _conditions(self, labels: Tensor | None, guides: Tensor | None) -> Tensor | None:
        """What the generator is told anyway. The code must not say it too."""
        if guides is None or not self.guided:
            return labels
        thumbnail = area_resized(guides, (_GUIDE_SIDE,) * 2).flatten(1)
        return thumbnail if labels is None else torch.cat([labels, thumbnail], 1)

    def _describe(self, reals: ForwardPass) -> Tensor:
        """[N, descriptor]: the two deepest feature maps, pooled, and an RGB thumbnail."""
        deepest: Features = reals.features[1 : 1 + len(self.feature_channels)][-2:]
        counts = self.feature_channels[-2:]  # A guide, if there is one, comes after these.
        pooled = [x[:, :n].float().mean((2, 3)) for x, n in zip(deepest, counts, strict=True)]
        color = reals.images[:, : 3 if reals.images.shape[1] >= 3 else 1]
        if self.guided:  # A small vivid part, such as paintwork, must outweigh a dull ground.
            chroma = _CHROMA_GAIN * (color - color.mean(1, keepdim=True))
            color = color + chroma * (1 + chroma.abs().amax(1, keepdim=True))
        thumbnail = area_resized(color, (self._thumbnail,) * 2).expand(-1, 3, -1, -1)
        return torch.cat([*pooled, thumbnail.flatten(1)], 1)
