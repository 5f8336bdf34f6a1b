"""Lazy penalties: each has an update of its own every few steps, with a weight to match."""

import math
from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from gantrain.config import Settings
from gantrain.networks.base import Generator, Logits
from gantrain.networks.stylegan2_generator import StyleGenerator

Measurements = dict[str, Tensor]
Judge = Callable[[Tensor], Logits]  # augmentation and the whole discriminator


class Regularizer(nn.Module):
    network: str  # which it trains: "generator" or "discriminator"

    def __init__(self, every: int) -> None:
        super().__init__()
        self.every = every

    def forward(
        self, generator: Generator, judge: Judge, reals: Tensor, settings: Settings
    ) -> tuple[Tensor, Measurements]:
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

    def forward(
        self, generator: Generator, judge: Judge, reals: Tensor, settings: Settings
    ) -> tuple[Tensor, Measurements]:
        reals = reals.detach().requires_grad_()
        verdict = torch.stack([head.float().sum() for head in judge(reals)]).sum()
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

    def forward(
        self, generator: Generator, judge: Judge, reals: Tensor, settings: Settings
    ) -> tuple[Tensor, Measurements]:
        assert isinstance(generator, StyleGenerator)
        styles = generator.styles(generator.random_latents(len(reals) // 2))
        images = generator.synthesize(styles)
        direction = torch.randn_like(images) / math.sqrt(images[0, 0].numel())
        [slope] = torch.autograd.grad((images * direction).sum(), styles, create_graph=True)
        lengths = slope.square().sum(2).mean(1).sqrt()
        penalty = self.weight * (lengths - self.mean_length).square().mean()
        return penalty, {"path_length": lengths.mean()}

    def observe(self, measured: Mapping[str, float]) -> None:
        self.mean_length += self.rate * (measured["path_length"] - self.mean_length)


REGULARIZERS: dict[str, Callable[..., Regularizer]] = {"r1": R1, "path_length": PathLength}
