"""Adversarial losses. Each takes one head's logits."""

from collections.abc import Callable
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

from gantrain.networks.base import Logits


class Loss(NamedTuple):
    discriminator: Callable[[Tensor, Tensor], Tensor]  # of the logits for reals and for fakes
    generator: Callable[[Tensor], Tensor]  # of the logits for fakes


LOSSES = {
    "hinge": Loss(
        discriminator=lambda real, fake: F.relu(1 - real) + F.relu(1 + fake),
        generator=lambda fake: -fake,
    ),
    "logistic": Loss(
        discriminator=lambda real, fake: F.softplus(-real) + F.softplus(fake),
        generator=lambda fake: F.softplus(-fake),
    ),
}


def over_heads(term: Callable[..., Tensor], *logits: Logits, first_weight: float = 1) -> Tensor:
    """The mean of `term` over each head's logits, and then over the heads.

    The first head, which judges the pixels, counts `first_weight` times.
    """
    heads = zip(*logits, strict=True)
    first, *others = (term(*(part.float() for part in head)).mean() for head in heads)
    return sum(others, first * first_weight) / (first_weight + len(others))
