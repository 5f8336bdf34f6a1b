"""The networks, their optimisers, and one step."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gantrain.checkpoint import Header
from gantrain.config import SMALLEST_MICRO_BATCH, Settings
from gantrain.devices import autocast, compiled, is_out_of_memory
from gantrain.distributed import Group
from gantrain.errors import NanException, OutOfMemory
from gantrain.networks.backbone import Backbone
from gantrain.networks.base import Features, Logits
from gantrain.networks.build import build, build_discriminator, build_generator
from gantrain.randomness import drawing_from, reseed
from gantrain.training.augment import Augmentation
from gantrain.training.averaging import update_average
from gantrain.training.losses import LOSSES, over_heads
from gantrain.training.optimizer import Optimizer
from gantrain.training.regularizers import REGULARIZERS, Measurements, Regularizer
from gantrain.training.state import State

# What --disc-load-from replaces.
DISCRIMINATOR_PARTS = ("discriminator", "discriminator_optimizer", "augmentation")


@dataclass
class Progress:
    step: int = 0
    images_seen: int = 0
    seconds: float = 0.0
    rollbacks: int = 0
    micro_batch_limit: int | None = None
    retries: int = 0  # of the step at hand, so never saved

    @classmethod
    def at(cls, header: Header) -> "Progress":
        return cls(
            header.step,
            header.images_seen,
            header.seconds,
            header.rollbacks,
            header.micro_batch_limit,
        )


class MicroBatch(NamedTuple):
    number: int  # among those of all processes in this step
    reals: Tensor


Objective = Callable[[MicroBatch], tuple[Tensor, Measurements]]


class Trainer:
    def __init__(
        self,
        settings: Settings,
        architecture: Mapping[str, Any],
        backbone: Backbone | None,
        group: Group,
        precision: str,
    ) -> None:
        self.settings, self.architecture = settings, architecture
        self.group, self.device, self.precision = group, group.device, precision
        self.progress = Progress()

        with drawing_from(settings.seed, "first weights"):
            self.generator = build_generator(architecture)
            self.discriminator = build_discriminator(architecture, backbone)
        self.regularizers = [
            build(REGULARIZERS, description) for description in architecture["regularizers"]
        ]
        for module in (self.generator, self.discriminator, backbone, *self.regularizers):
            if module is not None:
                module.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.generator_ema = copy.deepcopy(self.generator).requires_grad_(False)

        # Penalties call the networks directly: compiled graphs have no second derivative.
        passes: tuple[Callable[..., Any], ...] = (
            self.generator,
            self.discriminator.perceive,
            self.discriminator,
        )
        self._draw, self._perceive, self._verdict = (
            map(compiled, passes) if settings.compile else passes
        )

        self.loss = LOSSES[architecture["loss"]]
        fixed_prob = None if isinstance(settings.aug_prob, str) else settings.aug_prob
        self.augmentation = Augmentation(settings.aug_types, fixed_prob, **architecture["ada"])
        self.optimizers = {
            "generator": self._optimizer("generator", 1),
            "discriminator": self._optimizer("discriminator", settings.ttur_mult),
        }
        kinds = [description["kind"] for description in architecture["regularizers"]]
        self.state = State(
            {
                "generator": self.generator,
                "generator_ema": self.generator_ema,
                "generator_optimizer": self.optimizers["generator"],
                "discriminator": self.discriminator,
                "discriminator_optimizer": self.optimizers["discriminator"],
                "augmentation": self.augmentation,
                "regularizers": nn.ModuleDict(dict(zip(kinds, self.regularizers, strict=True))),
            }
        )

    def _optimizer(self, network: str, rate_factor: float) -> Optimizer:
        # Lazy penalties add updates, so each update is made that much smaller.
        share = 1 / (1 + sum(1 / r.every for r in self.regularizers if r.network == network))
        first, second = self.architecture["betas"]
        return Optimizer(
            getattr(self, network),
            self.group,
            learning_rate=self.settings.learning_rate * rate_factor * share,
            betas=(first**share, second**share),
            scales_loss=self.precision == "fp16",
        )

    def train(self, pixels: np.ndarray) -> dict[str, float]:
        """One step, on this process's share of the real images. Returns means over all processes.

        If anything is not finite on any process, all undo the step and raise NanException; and
        likewise OutOfMemory.
        """
        self.state.take_snapshot()
        try:
            measured = self.update_networks(self.micro_batches(pixels))
        except OutOfMemory:
            self.state.restore_snapshot()
            raise
        # One sum settles both the means and whether the step stands, as a NaN survives any sum.
        totals = torch.stack([*measured.values(), self.state.magnitude()])
        totals = self.group.sum_(totals, "the other processes' losses") / self.group.size
        means = dict(zip([*measured, "weights"], totals.tolist(), strict=True))
        if broken := [name for name, value in means.items() if not math.isfinite(value)]:
            self.state.restore_snapshot()
            self.progress.retries += 1
            raise NanException(f"NaN or infinity in {broken[0]} at step {self.progress.step + 1}")
        del means["weights"]
        self._advance(means)
        return means

    def update_networks(self, batches: list[MicroBatch]) -> Measurements:
        """Update the discriminator and then the generator, both on the same fakes."""
        # A lone micro-batch keeps its pass over the fakes for both updates. Several replay it
        # with the same draws, since keeping them all would save no memory.
        kept: Features = []

        def discriminator_loss(batch: MicroBatch) -> tuple[Tensor, Measurements]:
            if len(batches) == 1:
                kept.extend(self._perceive_fakes(batch))
            with torch.no_grad():
                reals, fakes = self._perceive_reals(batch), kept or self._perceive_fakes(batch)
            real, fake = self._judge(reals), self._judge([part.detach() for part in fakes])
            loss = over_heads(self.loss.discriminator, real, fake)
            return loss, {"discriminator_loss": loss, "real_sign": over_heads(torch.sign, real)}

        def generator_loss(batch: MicroBatch) -> tuple[Tensor, Measurements]:
            fake = self._judge(kept or self._perceive_fakes(batch))
            loss = over_heads(
                self.loss.generator, fake, first_weight=self.architecture["pixel_weight"]
            )
            return loss, {"generator_loss": loss}

        measured: Measurements = {}
        for network, loss in (("discriminator", discriminator_loss), ("generator", generator_loss)):
            measured |= self._update(network, loss, batches)
            for regularizer in self._due_regularizers():
                if regularizer.network == network:
                    measured |= self._update(network, partial(self._penalty, regularizer), batches)
        return measured

    def _update(
        self, network: str, objective: Objective, batches: list[MicroBatch]
    ) -> Measurements:
        optimizer, ran_out_of_memory = self.optimizers[network], False
        sums: dict[str, Any] = defaultdict(float)
        try:
            for batch in batches:
                loss, measured = objective(batch)
                optimizer.accumulate(loss)
                for name, value in measured.items():
                    sums[name] += value.detach()
        except (MemoryError, RuntimeError) as error:
            if not (ran_out_of_memory := is_out_of_memory(error)):
                raise
        optimizer.step(len(batches), ran_out_of_memory=ran_out_of_memory)
        if network == "discriminator":
            self.discriminator.after_update()
        return {name: total / len(batches) for name, total in sums.items()}

    def _advance(self, means: Mapping[str, float]) -> None:
        images = self.settings.images_per_step
        self.augmentation.observe(means["real_sign"], images)
        for regularizer in self._due_regularizers():
            regularizer.observe(means)
        self.progress.step += 1
        self.progress.images_seen += images
        self.progress.retries = 0
        update_average(
            self.generator_ema,
            self.generator,
            images_per_step=images,
            images_seen=self.progress.images_seen,
            **self.architecture["average"],
        )

    def _perceive_reals(self, batch: MicroBatch) -> Features:
        self._reseed(batch, "reals")
        with autocast(self.device, self.precision):
            return self._perceive(self.augmentation(batch.reals))

    def _perceive_fakes(self, batch: MicroBatch) -> Features:
        self._reseed(batch, "fakes")
        with autocast(self.device, self.precision):
            fakes = self._draw(self.generator.random_latents(len(batch.reals)))
            return self._perceive(self.augmentation(fakes))

    def _judge(self, features: Features) -> Logits:
        with autocast(self.device, self.precision):
            return self._verdict(features)

    def _penalty(self, regularizer: Regularizer, batch: MicroBatch) -> tuple[Tensor, Measurements]:
        def judge(images: Tensor) -> Logits:
            return self.discriminator(self.discriminator.perceive(self.augmentation(images)))

        self._reseed(batch, f"penalty on the {regularizer.network}")
        # Squared gradients leave the range of fp16, and penalties are rare enough to afford fp32.
        with autocast(self.device, "fp32" if self.precision == "fp16" else self.precision):
            penalty, measured = regularizer(self.generator, judge, batch.reals, self.settings)
        return penalty * regularizer.every, measured

    def _due_regularizers(self) -> list[Regularizer]:
        return [r for r in self.regularizers if self.progress.step % r.every == 0]

    def _reseed(self, batch: MicroBatch, purpose: str) -> None:
        at = self.progress
        position = (self.settings.seed, at.step, batch.number, at.retries, at.rollbacks)
        reseed(self.device, *position, purpose)

    def micro_batches(self, pixels: np.ndarray) -> list[MicroBatch]:
        parts = self.as_images(pixels).split(self.micro_batch_size)
        return [MicroBatch(*pair) for pair in enumerate(parts, self.group.rank * len(parts))]

    @property
    def micro_batch_size(self) -> int:
        sizes, limit = self._micro_batch_sizes(), self.progress.micro_batch_limit
        return next((size for size in sizes if limit is None or size <= limit), sizes[-1])

    def split_micro_batches(self) -> bool:
        """Use smaller micro-batches, and more of them, from now on. False if there are none."""
        smaller = [size for size in self._micro_batch_sizes() if size < self.micro_batch_size]
        if smaller:
            self.progress.micro_batch_limit = smaller[0]
        return bool(smaller)

    def _micro_batch_sizes(self) -> list[int]:
        """The ways to cut this process's share of a batch evenly, the coarsest first."""
        share = self.settings.batch_size // self.group.size
        return [size for size in range(share, SMALLEST_MICRO_BATCH - 1, -1) if share % size == 0]

    def as_images(self, pixels: np.ndarray) -> Tensor:
        """Bytes [N, H, W, C] to channels-last images in [-1, 1] on the device."""
        tensor = torch.from_numpy(pixels)
        if self.device.type == "cuda":
            tensor = tensor.pin_memory()
        return tensor.to(self.device, non_blocking=True).permute(0, 3, 1, 2) / 127.5 - 1
