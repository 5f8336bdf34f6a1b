"""Adversarial losses, on logits that are higher for images that look real."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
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
    # Set this if each logit's loss depends on that position alone. Heads are then concatenated.
    elementwise: bool = False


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
        elementwise=True,
    ),
    "logistic": Loss(
        discriminator=lambda real, fake: F.softplus(-real) + F.softplus(fake),
        generator=lambda real, fake: F.softplus(-fake),
        elementwise=True,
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

    def k(self, count: int, epochs: float) -> int:
        return math.ceil(max(self.decay_per_epoch**epochs, self.min_share) * count)

    def __call__(self, logits: Tensor, epochs: float) -> Tensor:
        rows = logits.flatten(1).float()
        best = rows.mean(1).topk(self.k(len(logits), epochs)).indices
        # A product, since indexing has no deterministic gradient on MPS.
        chosen = best[:, None] == torch.arange(len(rows), device=rows.device)
        return (chosen.float() @ rows).view(-1, *logits.shape[1:])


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
        return self._mean(self.terms.discriminator, real, fake)

    def generator(self, real: Logits | None, fake: Logits, epochs: float) -> Tensor:
        if self.top_k:
            fake = [self.top_k(head, epochs) for head in fake]
        real = real if self.terms.relativistic and real else fake
        return self._mean(self.terms.generator, real, fake, first_weight=self.first_head_weight)

    def real_sign(self, real: Logits, fake: Logits) -> Tensor:
        """The mean sign of the real logits: ADA's measure of overfitting."""
        # These losses ignore a common offset, so the sign is taken about the midpoint.
        if self.relative_to_mean or self.terms.relativistic:
            real = [r - (r.mean(0) + f.mean(0)) / 2 for r, f in zip(real, fake, strict=True)]
        return elementwise_mean_over_heads(torch.sign, real)

    @property
    def _mean(self) -> Callable[..., Tensor]:
        return elementwise_mean_over_heads if self.terms.elementwise else mean_over_heads


def _minus_mean(logits: Logits, others: Logits) -> Logits:
    return [head - other.mean(0) for head, other in zip(logits, others, strict=True)]


def mean_over_heads(
    term: Callable[..., Tensor], *logits: Logits, first_weight: float = 1
) -> Tensor:
    """The mean of `term` within each head, and then over the heads, whatever their sizes."""
    heads = zip(*logits, strict=True)
    first, *others = (term(*(part.float() for part in head)).mean() for head in heads)
    return sum(others, first * first_weight) / (first_weight + len(others))


def elementwise_mean_over_heads(
    term: Callable[..., Tensor], *logits: Logits, first_weight: float = 1
) -> Tensor:
    """The same for an elementwise `term`, with fewer kernels."""
    sizes = tuple(head[0].numel() for head in logits[0])
    joined = (torch.cat([head.flatten(1) for head in heads], 1).float() for heads in logits)
    return term(*joined).mean(0) @ _position_weights(sizes, first_weight, logits[0][0].device)


@cache
def _position_weights(sizes: tuple[int, ...], first_weight: float, device: torch.device) -> Tensor:
    weights = [first_weight, *[1] * (len(sizes) - 1)]
    each = [
        torch.full([size], weight / size / sum(weights))
        for size, weight in zip(sizes, weights, strict=True)
    ]
    return torch.cat(each).to(device)
