"""Adversarial losses, on logits that are higher for images that look real."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gantrain.networks.base import Logits


class Loss(NamedTuple):
    """Two functions of one head's logits for reals and for fakes. Their results are averaged."""

    discriminator: Callable[[Tensor, Tensor], Tensor]
    generator: Callable[[Tensor, Tensor], Tensor]
    # Set this if the generator's loss reads `real`. Otherwise those logits are not computed.
    relativistic: bool = False


def dual_contrast(high: Tensor, low: Tensor) -> Tensor:
    """Each of `high` should exceed all of `low`, and the reverse (Yu et al., 2021).

    Both terms are cross-entropies with one correct class, written with softplus.
    """
    above = F.softplus(low.logsumexp(0) - high)
    below = F.softplus((-high).logsumexp(0) + low)
    return above.mean() + below.mean()


LOSSES = {
    "hinge": Loss(
        discriminator=lambda real, fake: F.relu(1 - real) + F.relu(1 + fake),
        generator=lambda real, fake: -fake,
    ),
    "logistic": Loss(
        discriminator=lambda real, fake: F.softplus(-real) + F.softplus(fake),
        generator=lambda real, fake: F.softplus(-fake),
    ),
    "dual_contrast": Loss(
        discriminator=dual_contrast,
        generator=lambda real, fake: dual_contrast(fake, real),
        relativistic=True,
    ),
}


class TopK(NamedTuple):
    """Top-k training (Sinha et al., 2020): the generator learns only from its best fakes."""

    decay_per_epoch: float
    min_share: float

    def __call__(self, logits: Tensor, epochs: float) -> Tensor:
        k = math.ceil(max(self.decay_per_epoch**epochs, self.min_share) * len(logits))
        return logits.index_select(0, logits.flatten(1).mean(1).topk(k).indices)


@dataclass
class AdversarialLoss:
    """A `Loss`, applied to every head of a discriminator."""

    terms: Loss
    first_head_weight: float = 1  # in the generator's loss
    relative_to_mean: bool = False  # the relativistic average discriminator (Jolicoeur-Martineau)
    top_k: TopK | None = None

    def discriminator(self, real: Logits, fake: Logits) -> Tensor:
        if self.relative_to_mean:
            real, fake = _minus_mean(real, fake), _minus_mean(fake, real)
        return mean_over_heads(self.terms.discriminator, real, fake)

    def generator(self, real: Logits | None, fake: Logits, epochs: float) -> Tensor:
        if self.top_k:
            fake = [self.top_k(head, epochs) for head in fake]
        return mean_over_heads(
            self.terms.generator, real or fake, fake, first_weight=self.first_head_weight
        )

    def real_sign(self, real: Logits, fake: Logits) -> Tensor:
        """The mean sign of the real logits: ADA's measure of overfitting."""
        # These losses ignore a common offset, so the sign is taken about the midpoint.
        if self.relative_to_mean or self.terms.relativistic:
            real = [r - (r.mean(0) + f.mean(0)) / 2 for r, f in zip(real, fake, strict=True)]
        return mean_over_heads(torch.sign, real)


def _minus_mean(logits: Logits, others: Logits) -> Logits:
    return [head - other.mean(0) for head, other in zip(logits, others, strict=True)]


def mean_over_heads(
    term: Callable[..., Tensor], *logits: Logits, first_weight: float = 1
) -> Tensor:
    """The mean of `term` within each head, and then over the heads, whatever their sizes."""
    heads = zip(*logits, strict=True)
    first, *others = (term(*(part.float() for part in head)).mean() for head in heads)
    return sum(others, first * first_weight) / (first_weight + len(others))
