"""Contrastive regularisation: the discriminator also learns to tell one picture from another."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gantrain.networks.layers import ACTIVATION_GAIN, Linear, activate
from gantrain.training.augment import colour, geometry
from gantrain.training.augment.draws import beside, sometimes, uniform

_PROJECTION_DIM = 128
_TEMPERATURE = 0.1
_SMALLEST_CROP_AREA = 0.2


class ContrastHead(nn.Module):
    """From the discriminator's summary of an image to a direction."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        width = min(inputs, 4 * _PROJECTION_DIM)
        self.hidden, self.out = Linear(inputs, width), Linear(width, _PROJECTION_DIM)

    def forward(self, summaries: Tensor) -> Tensor:
        return F.normalize(self.out(activate(self.hidden(summaries, gain=ACTIVATION_GAIN))).float())


def another_view(images: Tensor, guides: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """The same pictures in other colours, cropped at random, and half of them mirrored."""
    count, channels, size, _ = images.shape
    side = uniform(count, _SMALLEST_CROP_AREA, 1).sqrt()
    mirror = sometimes(0.5, -torch.ones(count), 1)
    centre = (1 - side)[:, None] * uniform(2 * count, -1, 1).view(count, 2)
    steps = ((2 * torch.arange(size) + 1) / size - 1).to(images.device)
    across = beside(images, side * mirror) * steps[:, None] + beside(images, centre[:, 0])
    down = beside(images, side) * steps[:, None, None] + beside(images, centre[:, 1])
    grid = torch.cat(torch.broadcast_tensors(across, down), 3)  # [N, H, W, (x, y)]

    images = colour.color(images, 0.8)
    moved = geometry.sample(images if guides is None else torch.cat([images, guides], 1), grid)
    return moved[:, :channels], None if guides is None else moved[:, channels:]


def matching_loss(queries: Tensor, keys: Tensor) -> Tensor:
    """Each query must pick the key of its own picture from among all."""
    similarity = queries @ keys.T / _TEMPERATURE
    return (similarity.logsumexp(1) - similarity.diagonal()).mean()
