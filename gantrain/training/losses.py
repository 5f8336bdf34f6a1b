"""Adversarial losses. Each row of the table takes one head's logits, higher meaning more real."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gantrain.config import Settings
from gantrain.networks.base import Logits

Term = Callable[[Tensor, Tensor], Tensor]  # of the logits for reals and for fakes


class Loss(NamedTuple):
    discriminator: Term
    generator: Term
    compares: bool = False  # Only then does the generator's term read the reals.


def contrast(high: Tensor, low: Tensor) -> Tensor:
    """Each of `high` must stand out above all of `low`, and each of `low` below all of `high`
    (Yu et al., 2021). Both are cross-entropies with one right answer, which softplus is too.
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
        discriminator=contrast, generator=lambda real, fake: contrast(fake, real), compares=True
    ),
}


class Adversarial:
    """A run's loss: a row of the table, as the settings vary it, over all heads."""

    def __init__(self, settings: Settings, architecture: Mapping[str, Any]) -> None:
        self._settings, self._pixel_weight = settings, architecture["pixel_weight"]
        self.terms = LOSSES[
            "dual_contrast" if settings.dual_contrast_loss else architecture["loss"]
        ]

    def discriminator(self, real: Logits, fake: Logits) -> Tensor:
        if self._settings.rel_disc_loss:
            real, fake = relative(real, fake), relative(fake, real)
        return over_heads(self.terms.discriminator, real, fake)

    def real_sign(self, real: Logits, fake: Logits) -> Tensor:
        """How sure the discriminator is of the reals, from -1 to 1, which steers augmentation."""
        if self._settings.rel_disc_loss or self.terms.compares:  # These leave the zero free.
            middle = [(a.mean(0) + b.mean(0)) / 2 for a, b in zip(real, fake, strict=True)]
            real = [head - zero for head, zero in zip(real, middle, strict=True)]
        return over_heads(torch.sign, real)

    def generator(self, real: Logits | None, fake: Logits, epochs: float) -> Tensor:
        settings = self._settings
        if settings.top_k_training:
            share = max(settings.generator_top_k_gamma**epochs, settings.generator_top_k_frac)
            fake = [most_convincing(head, share) for head in fake]
        return over_heads(self.terms.generator, real or fake, fake, first_weight=self._pixel_weight)


def relative(own: Logits, others: Logits) -> Logits:
    """How much more real each image looks than the other side's mean (Jolicoeur-Martineau)."""
    return [one - other.mean(0) for one, other in zip(own, others, strict=True)]


def most_convincing(logits: Tensor, share: float) -> Tensor:
    """Top-k training (Sinha et al., 2020): the worst fakes would only mislead the generator."""
    scores = logits.flatten(1).mean(1)
    return logits.index_select(0, scores.topk(math.ceil(share * len(logits))).indices)


def over_heads(term: Callable[..., Tensor], *logits: Logits, first_weight: float = 1) -> Tensor:
    """The mean of `term` over each head's logits, and then over the heads.

    The first head, which judges the pixels, counts `first_weight` times.
    """
    heads = zip(*logits, strict=True)
    first, *others = (term(*(part.float() for part in head)).mean() for head in heads)
    return sum(others, first * first_weight) / (first_weight + len(others))
