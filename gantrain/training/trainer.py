"""The networks, their optimisers, and one step."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gantrain.checkpoint import Header
from gantrain.config import Settings
from gantrain.data.loader import Batch
from gantrain.devices import autocast, compiled, is_out_of_memory
from gantrain.distributed import Group
from gantrain.errors import NanException, OutOfMemory, UsageError
from gantrain.networks.backbone import Backbone
from gantrain.networks.base import EXAMPLE_GUIDES, Features, Logits
from gantrain.networks.build import build, build_discriminator, build_generator
from gantrain.randomness import drawing_from, reseed
from gantrain.training.augment import Augmentation
from gantrain.training.averaging import update_average
from gantrain.training.batches import MicroBatch, as_images, cut, even_sizes
from gantrain.training.contrast import ContrastHead
from gantrain.training.losses import Adversarial
from gantrain.training.optimizer import Optimizer
from gantrain.training.regularizers import (
    REGULARIZERS,
    Contrastive,
    Measurements,
    Regularizer,
    Scene,
)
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
        self._micro_batch_sizes = even_sizes(settings.batch_size // group.size)

        with drawing_from(settings.seed, "first weights"):
            self.generator = build_generator(architecture)
            self.discriminator = build_discriminator(architecture, backbone)
            if settings.cl_reg:
                self.discriminator.contrast_head = ContrastHead(self.discriminator.summary_dim)
        self.generator.mixing_prob = settings.mixed_prob
        self._freeze(settings.freeze_d)
        regularizers = {
            row["kind"]: build(REGULARIZERS, row) for row in architecture["regularizers"]
        }
        dropped = "path_length" if settings.no_pl_reg else None  # Its state stays, for later.
        self.regularizers = [r for kind, r in regularizers.items() if kind != dropped]
        self.regularizers += [Contrastive(every=1)] * settings.cl_reg
        for module in (self.generator, self.discriminator, backbone, *regularizers.values()):
            if module is not None:
                module.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.generator_ema = copy.deepcopy(self.generator).requires_grad_(False)

        passes: tuple[Callable[..., Any], ...] = (
            self.generator,
            self.discriminator.perceive,
            self.discriminator.judge,
        )
        self._draw, self._perceive, self._verdict = (
            map(compiled, passes) if settings.compile else passes
        )

        self.loss = Adversarial(settings, architecture)
        fixed_prob = None if isinstance(settings.aug_prob, str) else settings.aug_prob
        self.augmentation = Augmentation(settings.aug_types, fixed_prob, **architecture["ada"])
        self.optimizers = {
            "generator": self._optimizer("generator", 1),
            "discriminator": self._optimizer("discriminator", settings.ttur_mult),
        }
        self.state = State(
            {
                "generator": self.generator,
                "generator_ema": self.generator_ema,
                "generator_optimizer": self.optimizers["generator"],
                "discriminator": self.discriminator,
                "discriminator_optimizer": self.optimizers["discriminator"],
                "augmentation": self.augmentation,
                "regularizers": nn.ModuleDict(regularizers),
            }
        )

    def _freeze(self, count: int) -> None:
        layers = self.discriminator.layers_from_input() if count else []
        if count > len(layers):
            raise UsageError(f"--freeze-d is at most {len(layers)} for this model, not {count}.")
        for layer in layers[:count]:
            for parameter in layer:
                parameter.requires_grad_(False)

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

    @torch.no_grad()
    def calibrate(self, sample: Batch) -> None:
        """Take from a sample of the data what a new run needs before its first step."""
        with drawing_from(self.settings.seed, "calibration"):
            parts = (sample.pixels[start : start + 8] for start in range(0, len(sample.pixels), 8))
            self.discriminator.calibrate(as_images(part, self.device) for part in parts)
        for examples in (self.generator.example_guides, self.generator_ema.example_guides):
            if examples is not None and sample.guides is not None:
                examples.copy_(as_images(sample.guides[:EXAMPLE_GUIDES], self.device))

    def train(self, batch: Batch) -> dict[str, float]:
        """One step, on this process's share of the real images. Returns means over all processes.

        If anything is not finite on any process, all undo the step and raise NanException; and
        likewise OutOfMemory.
        """
        self.state.take_snapshot()
        try:
            measured = self.update_networks(self.micro_batches(batch))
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
            real, own_real = self._judge(reals, batch)
            fake, own_fake = self._judge([part.detach() for part in fakes], batch)
            loss, sign = self.loss.discriminator(real, fake), self.loss.real_sign(real, fake)
            return loss + own_real + own_fake, {"discriminator_loss": loss, "real_sign": sign}

        def generator_loss(batch: MicroBatch) -> tuple[Tensor, Measurements]:
            fake, real = self._judge(kept or self._perceive_fakes(batch), batch)[0], None
            if self.loss.terms.compares:
                with torch.no_grad():
                    real = self._judge(self._perceive_reals(batch), batch)[0]
            loss = self.loss.generator(real, fake, self.progress.images_seen / batch.epoch_length)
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
            return self._perceive(*self.augmentation(batch.reals, batch.guides))

    def _perceive_fakes(self, batch: MicroBatch) -> Features:
        self._reseed(batch, "fakes")
        with autocast(self.device, self.precision):
            z = self.generator.random_latents(len(batch.reals))
            fakes = self._draw(z, batch.labels, batch.guides)
            return self._perceive(*self.augmentation(fakes, batch.guides))

    def _judge(self, features: Features, batch: MicroBatch) -> tuple[Logits, Tensor | float]:
        with autocast(self.device, self.precision):
            return self._verdict(features, batch.labels)

    def _penalty(self, regularizer: Regularizer, batch: MicroBatch) -> tuple[Tensor, Measurements]:
        networks = (self.generator, self.discriminator, self.augmentation)
        self._reseed(batch, type(regularizer).__name__)
        # Squared gradients leave the range of fp16, and penalties are rare enough to afford fp32.
        with autocast(self.device, "fp32" if self.precision == "fp16" else self.precision):
            penalty, measured = regularizer(
                Scene(*networks, self.settings, self.progress.step), batch
            )
        return penalty * regularizer.every, measured

    def _due_regularizers(self) -> list[Regularizer]:
        return [r for r in self.regularizers if self.progress.step % r.every == 0]

    def _reseed(self, batch: MicroBatch, purpose: str) -> None:
        at = self.progress
        position = (self.settings.seed, at.step, batch.number, at.retries, at.rollbacks)
        reseed(self.device, *position, purpose)

    def micro_batches(self, batch: Batch) -> list[MicroBatch]:
        return cut(batch, self.micro_batch_size, self.group.rank, self.device)

    @property
    def micro_batch_size(self) -> int:
        sizes, limit = self._micro_batch_sizes, self.progress.micro_batch_limit
        return next((size for size in sizes if limit is None or size <= limit), sizes[-1])

    def split_micro_batches(self) -> bool:
        """Use smaller micro-batches, and more of them, from now on. False if there are none."""
        smaller = [size for size in self._micro_batch_sizes if size < self.micro_batch_size]
        if smaller:
            self.progress.micro_batch_limit = smaller[0]
        return bool(smaller)
