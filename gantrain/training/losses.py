"""Adversarial losses. Each takes one head's logits; the heads then count equally."""

from collections.abc import Callable
from typing import NamedTuple

import torch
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


def over_heads(term: Callable[..., Tensor], *logits: Logits) -> Tensor:
    """The mean of `term` over each head's logits, and then over the heads."""
    heads = zip(*logits, strict=True)
    return torch.stack([term(*(part.float() for part in head)).mean() for head in heads]).mean()
