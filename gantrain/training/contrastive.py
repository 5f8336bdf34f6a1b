"""Contrastive regularisation: the discriminator also learns to tell one picture from another."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gantrain.networks.ops.layers import ACTIVATION_GAIN, Linear, activate
from gantrain.training.augment import color, sampling
from gantrain.training.augment.random import PerImage, broadcast
from gantrain.training.batches import MicroBatch
from gantrain.training.regularizers import Metrics, Networks, Regularizer

_PROJECTION_DIM = 128
_TEMPERATURE = 0.1
_SMALLEST_CROP_AREA = 0.2


class Contrastive(Regularizer):
    """Trains the discriminator to match two views of each real, and later of each fake too."""

    fakes_from_step = 20_000  # Before that, fakes are too much alike to be told apart.

    def variant(self, step: int) -> bool:
        return step >= self.fakes_from_step

    def forward(self, networks: Networks, batch: MicroBatch, step: int) -> tuple[Tensor, Metrics]:
        generator, discriminator, _ = networks
        images, guides = batch.reals, batch.guides
        if self.variant(step):
            with torch.no_grad():
                fakes = generator(generator.random_latents(len(images)), batch.labels, guides)
            images = torch.cat([images, fakes])
            guides = None if guides is None else torch.cat([guides, guides])
        views = (discriminator.extract_features(*another_view(images, guides))[0] for _ in range(2))
        loss = matching_loss(*(discriminator.contrast_head(discriminator.embed(x)) for x in views))
        return loss, {"contrastive_loss": loss}


class ContrastHead(nn.Module):
    """Projects the discriminator's embedding of an image to a unit vector."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        width = min(inputs, 4 * _PROJECTION_DIM)
        self.hidden, self.out = Linear(inputs, width), Linear(width, _PROJECTION_DIM)

    def forward(self, embeddings: Tensor) -> Tensor:
        return F.normalize(
            self.out(activate(self.hidden(embeddings, gain=ACTIVATION_GAIN))).float()
        )


def another_view(images: Tensor, guides: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """The same pictures in other colours, cropped at random, and half of them mirrored."""
    channels, sample = images.shape[1], PerImage(images, 0.5)
    side = sample.uniform(_SMALLEST_CROP_AREA, 1).sqrt()
    mirror = torch.where(sample.bernoulli(), -1, 1)
    centre = (1 - side)[:, None] * sample.uniform(-1, 1, 2)
    ys, xs = ((2 * torch.arange(n, device=images.device) + 1) / n - 1 for n in images.shape[2:])
    across = broadcast(side * mirror) * xs[:, None] + broadcast(centre[:, 0])
    down = broadcast(side) * ys[:, None, None] + broadcast(centre[:, 1])
    grid = torch.cat(torch.broadcast_tensors(across, down), 3)  # [N, H, W, (x, y)]

    images = color.color(images, 0.8)
    moved = sampling.sample(images if guides is None else torch.cat([images, guides], 1), grid)
    return moved[:, :channels], None if guides is None else moved[:, channels:]


def matching_loss(queries: Tensor, keys: Tensor) -> Tensor:
    """Each query must pick the key of its own picture from among all."""
    similarity = queries @ keys.T / _TEMPERATURE
    return (similarity.logsumexp(1) - similarity.diagonal()).mean()
