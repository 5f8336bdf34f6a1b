"""Penalties that join a network's loss in every step, and lazy ones with updates of their own."""

import math
from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gantrain.networks.base import Discriminator, Features, Generator, Logits
from gantrain.training.augment import Augmentation
from gantrain.training.batches import MicroBatch

Metrics = dict[str, Tensor]


class ForwardPass(NamedTuple):
    """A batch of reals or of fakes, on its way through the discriminator."""

    images: Tensor  # before augmentation
    features: Features  # the first is the augmented images
    logits: Logits
    labels: Tensor | None = None  # what the discriminator is conditioned on

    def squared_grad_norm(self) -> Tensor:
        """[N]: |d logits / d images|^2, at the augmented images. For the discriminator's update."""
        total = torch.stack([head.float().sum() for head in self.logits]).sum()
        [grad] = torch.autograd.grad(total, self.features[0], create_graph=True)
        return grad.square().sum((1, 2, 3))


def _checked_network(network: str) -> str:
    if network not in ("generator", "discriminator"):
        raise ValueError(f'network must be "generator" or "discriminator", not {network!r}.')
    return network


class Penalty(nn.Module):
    """A term of one network's loss, computed from the step's own forward passes."""

    enabled = True

    def __init__(
        self, network: str, compute: Callable[[ForwardPass, ForwardPass], Tensor] | None = None
    ) -> None:
        """`network` is "generator" or "discriminator". Pass `compute`, or override `forward`."""
        super().__init__()
        self.network, self._compute = _checked_network(network), compute

    def forward(self, real: ForwardPass, fake: ForwardPass) -> Tensor:
        assert self._compute, "A Penalty needs a function, or a `forward` of its own."
        return self._compute(real, fake).mean()


class Networks(NamedTuple):
    """What a regularizer works on. These are never compiled, so double backward works."""

    generator: Generator
    discriminator: Discriminator
    augmentation: Augmentation


class Regularizer(nn.Module):
    """A lazy penalty: its own optimiser update, once in `every` steps, weighted by `every`."""

    enabled = True
    name = "regularizer"  # in the log

    def __init__(
        self,
        network: str,
        compute: Callable[[Networks, MicroBatch], Tensor] | None = None,
        *,
        every: int,
    ) -> None:
        """`network` is "generator" or "discriminator". Pass `compute`, or override `forward`."""
        super().__init__()
        self.network, self._compute, self.every = _checked_network(network), compute, every

    def forward(self, networks: Networks, batch: MicroBatch, step: int) -> tuple[Tensor, Metrics]:
        """The penalty on one micro-batch, and what to log."""
        assert self._compute, "A Regularizer needs a function, or a `forward` of its own."
        penalty = self._compute(networks, batch).mean()
        return penalty, {self.name: penalty}

    def variant(self, step: int) -> Hashable:
        """Differs between steps that launch other kernels, for which CUDA needs other graphs."""
        return None

    def observe(self, metrics: Mapping[str, float]) -> None:
        """Update running statistics, from the step's metrics averaged over all ranks."""


class R1(Regularizer):
    """gamma / 2 x |grad D(real)|^2 (Mescheder et al., 2018)."""

    def __init__(self, *, every: int, gamma: float) -> None:
        super().__init__("discriminator", every=every)
        self.gamma = gamma

    def forward(self, networks: Networks, batch: MicroBatch, step: int) -> tuple[Tensor, Metrics]:
        _, discriminator, augmentation = networks
        reals = batch.reals.detach().requires_grad_()
        features = discriminator.extract_features(*augmentation(reals, batch.guides))
        total = torch.stack([head.float().sum() for head in discriminator(features, batch.labels)])
        [grad] = torch.autograd.grad(total.sum(), reals, create_graph=True)
        squared_norm = grad.square().sum((1, 2, 3)).mean()
        return self.gamma / 2 * squared_norm, {"r1": squared_norm}


class PathLength(Regularizer):
    """Makes a step in W change the image by the same amount everywhere (Karras et al., 2020)."""

    mean_length: Tensor

    def __init__(self, *, every: int, weight: float, rate: float) -> None:
        super().__init__("generator", every=every)
        self.weight, self.rate = weight, rate
        self.register_buffer("mean_length", torch.zeros(()))

    def forward(self, networks: Networks, batch: MicroBatch, step: int) -> tuple[Tensor, Metrics]:
        generator, half = networks.generator, len(batch.reals) // 2
        labels, guides = (None if x is None else x[:half] for x in (batch.labels, batch.guides))
        ws = generator.styles(generator.random_latents(half), labels)
        images = generator.synthesize(ws, guides)
        direction = torch.randn_like(images) / math.sqrt(images[0, 0].numel())
        [grad] = torch.autograd.grad((images * direction).sum(), ws, create_graph=True)
        lengths = grad.square().sum(2).mean(1).sqrt()
        penalty = self.weight * (lengths - self.mean_length).square().mean()
        return penalty, {"path_length": lengths.mean()}

    def observe(self, metrics: Mapping[str, float]) -> None:
        self.mean_length += self.rate * (metrics["path_length"] - self.mean_length)
