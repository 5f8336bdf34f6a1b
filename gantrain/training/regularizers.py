"""Lazy penalties: each has an update of its own every few steps, with a weight to match."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gantrain.config import Settings
from gantrain.networks.base import Discriminator, Generator
from gantrain.training.augment import Augmentation
from gantrain.training.batches import MicroBatch
from gantrain.training.contrast import another_view, matching_loss

Measurements = dict[str, Tensor]


class Scene(NamedTuple):
    """What a penalty may look at. The networks are not compiled, and so have second derivatives."""

    generator: Generator
    discriminator: Discriminator
    augmentation: Augmentation
    settings: Settings
    step: int


class Regularizer(nn.Module):
    network: str  # which it trains: "generator" or "discriminator"

    def __init__(self, every: int) -> None:
        super().__init__()
        self.every = every

    def forward(self, scene: Scene, batch: MicroBatch) -> tuple[Tensor, Measurements]:
        """The penalty on one micro-batch, and what to log."""
        raise NotImplementedError

    def observe(self, measured: Mapping[str, float]) -> None:
        """Take in the means of a step in which the penalty was applied."""


class R1(Regularizer):
    """Keeps the discriminator flat around real images (Mescheder et al., 2018)."""

    network = "discriminator"

    def __init__(self, *, every: int, gamma_scale: float) -> None:
        super().__init__(every)
        self.gamma_scale = gamma_scale

    def forward(self, scene: Scene, batch: MicroBatch) -> tuple[Tensor, Measurements]:
        settings, reals = scene.settings, batch.reals.detach().requires_grad_()
        features = scene.discriminator.perceive(*scene.augmentation(reals, batch.guides))
        logits = scene.discriminator(features, batch.labels)
        verdict = torch.stack([head.float().sum() for head in logits]).sum()
        [slope] = torch.autograd.grad(verdict, reals, create_graph=True)
        steepness = slope.square().sum((1, 2, 3)).mean()
        gamma = settings.r1_gamma
        if isinstance(gamma, str):
            gamma = self.gamma_scale * settings.image_size**2 / settings.images_per_step
        return gamma / 2 * steepness, {"r1": steepness}


class PathLength(Regularizer):
    """Asks that a step in style space change the image by the same amount everywhere."""

    network = "generator"
    mean_length: Tensor

    def __init__(self, *, every: int, weight: float, rate: float) -> None:
        super().__init__(every)
        self.weight, self.rate = weight, rate
        self.register_buffer("mean_length", torch.zeros(()))

    def forward(self, scene: Scene, batch: MicroBatch) -> tuple[Tensor, Measurements]:
        generator, half = scene.generator, len(batch.reals) // 2
        labels, guides = (None if x is None else x[:half] for x in (batch.labels, batch.guides))
        styles = generator.styles(generator.random_latents(half), labels)
        images = generator.synthesize(styles, guides)
        direction = torch.randn_like(images) / math.sqrt(images[0, 0].numel())
        [slope] = torch.autograd.grad((images * direction).sum(), styles, create_graph=True)
        lengths = slope.square().sum(2).mean(1).sqrt()
        penalty = self.weight * (lengths - self.mean_length).square().mean()
        return penalty, {"path_length": lengths.mean()}

    def observe(self, measured: Mapping[str, float]) -> None:
        self.mean_length += self.rate * (measured["path_length"] - self.mean_length)


class Contrastive(Regularizer):
    """Has the discriminator's head match two views of each picture; in time, of each fake too."""

    network = "discriminator"
    fakes_from_step = 20_000  # Before that, fakes are too much alike to be told apart.

    def forward(self, scene: Scene, batch: MicroBatch) -> tuple[Tensor, Measurements]:
        generator, discriminator = scene.generator, scene.discriminator
        images, guides = batch.reals, batch.guides
        if scene.step >= self.fakes_from_step:
            with torch.no_grad():
                fakes = generator(generator.random_latents(len(images)), batch.labels, guides)
            images = torch.cat([images, fakes])
            guides = None if guides is None else torch.cat([guides, guides])
        views = (discriminator.perceive(*another_view(images, guides))[0] for _ in range(2))
        loss = matching_loss(
            *(discriminator.contrast_head(discriminator.summarize(x)) for x in views)
        )
        return loss, {"contrastive_loss": loss}


REGULARIZERS: dict[str, Callable[..., Regularizer]] = {"r1": R1, "path_length": PathLength}
