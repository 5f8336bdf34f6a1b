"""The networks, their optimisers, and one training step."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from gantrain.data.loader import Batch
from gantrain.errors import NanException, OutOfMemory
from gantrain.networks.base import EXAMPLE_GUIDES
from gantrain.networks.transfer import load_matching
from gantrain.runs.checkpoint import Arrays, Header
from gantrain.runtime.devices import autocast, compiled, is_out_of_memory
from gantrain.runtime.distributed import ProcessGroup
from gantrain.runtime.seeding import reseed, seeded
from gantrain.training.augment.geometry import offset
from gantrain.training.batches import MicroBatch, as_images, even_sizes, split_batch
from gantrain.training.ema import update_ema
from gantrain.training.method import BuildsMethod
from gantrain.training.optimizer import NormalizedWeights, Optimizer
from gantrain.training.pairing import Pairing
from gantrain.training.regularizers import Metrics, Networks, Pass, Regularizer
from gantrain.training.state import State

# The parts of the state that go with a discriminator when it is swapped.
DISCRIMINATOR_PARTS = ("discriminator", "discriminator_optimizer", "augmentation")
_POWER_ITERATIONS = 15

Objective = Callable[[MicroBatch], tuple[Tensor, Metrics]]


@dataclass
class Progress:
    step: int = 0
    images_seen: int = 0
    seconds: float = 0.0
    rollbacks: int = 0
    micro_batch_limit: int | None = None
    retries: int = 0  # of the current step, so never saved

    @classmethod
    def at(cls, header: Header) -> "Progress":
        return cls(
            header.step,
            header.images_seen,
            header.seconds,
            header.rollbacks,
            header.micro_batch_limit,
        )


class Trainer:
    def __init__(
        self,
        recipe: BuildsMethod,
        group: ProcessGroup,
        *,
        seed: int,
        batch_size: int,  # over all ranks
        accumulate: int = 1,
        precision: str = "fp32",
        compile: bool = False,
    ) -> None:
        self.group, self.device, self.precision = group, group.device, precision
        self.seed, self.images_per_step = seed, batch_size * accumulate
        self.progress = Progress()
        self._micro_batch_sizes = even_sizes(batch_size // group.size)

        with seeded(seed, "first weights"):
            self.method = method = recipe.build()
        self.generator, self.discriminator = method.generator, method.discriminator
        self.loss, self.augmentation = method.loss, method.augmentation
        self.regularizers = [r for r in method.regularizers.values() if r.enabled]
        extras = nn.ModuleDict({**method.regularizers, **method.penalties})
        for module in (self.generator, self.discriminator, extras):
            module.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if schedule := method.weight_schedule:
            self.generator.rescale_normalized_weights(schedule.rms)
            self.discriminator.rescale_normalized_weights(schedule.rms)
        for layer in (*self.generator.modules(), *self.discriminator.modules()):
            if isinstance(layer, _BatchNorm):  # Running statistics would differ between ranks.
                layer.momentum = 0.0
        self.pairing = next((p for p in method.penalties.values() if isinstance(p, Pairing)), None)
        self.generator_ema = copy.deepcopy(self.generator).requires_grad_(False)
        self.optimizers = {name: self._optimizer(name) for name in ("generator", "discriminator")}
        self.state = State(
            {
                "generator": self.generator,
                "generator_ema": self.generator_ema,
                "generator_optimizer": self.optimizers["generator"],
                "discriminator": self.discriminator,
                "discriminator_optimizer": self.optimizers["discriminator"],
                "augmentation": self.augmentation,
                "regularizers": extras,
            }
        )

        self._penalized = {penalty.network for penalty in method.penalties.values()}
        maybe_compiled: Callable[..., Any] = compiled if compile else lambda function: function
        self._generate = maybe_compiled(self.generator)
        self._extract_features = maybe_compiled(self.discriminator.extract_features)
        self._classify = self.discriminator.logits_and_loss
        if "discriminator" not in self._penalized:  # Compiled graphs have no double backward.
            self._classify = maybe_compiled(self._classify)

    def _optimizer(self, network: str) -> Optimizer:
        # Lazy penalties add updates, so each update is made that much smaller.
        share = 1 / (1 + sum(1 / r.every for r in self.regularizers if r.network == network))
        beta1, beta2 = self.method.betas
        module, normalized = getattr(self, network), None
        if schedule := self.method.weight_schedule:
            factor = schedule.rate_factors[network]
            normalized = NormalizedWeights(
                module.normalized_weights(),
                schedule.rms,
                factor,
                network in schedule.orthogonalized,
            )
        return Optimizer(
            module,
            self.group,
            learning_rate=self.method.learning_rates[network] * share,
            betas=(beta1**share, beta2**share),
            scales_loss=self.precision == "fp16",
            normalized=normalized,
        )

    @torch.no_grad()
    def calibrate(self, sample: Batch) -> None:
        """Fit the data-dependent parts of a new run to a sample of the data."""
        with seeded(self.seed, "calibration"):
            parts = [sample.pixels[start : start + 8] for start in range(0, len(sample.pixels), 8)]
            self.discriminator.calibrate(as_images(part, self.device) for part in parts)
            if self.pairing:
                images = (as_images(part, self.device) for part in parts)
                passes = (Pass(x, self.discriminator.extract_features(x), []) for x in images)
                labels = None if sample.labels is None else torch.from_numpy(sample.labels)
                self.pairing.calibrate(passes, labels, sample.epoch_length)
        for examples in (self.generator.example_guides, self.generator_ema.example_guides):
            if examples is not None and sample.guides is not None:
                examples.copy_(as_images(sample.guides[:EXAMPLE_GUIDES], self.device))

    @torch.no_grad()
    def after_loading(self, penalty_state: Arrays) -> None:
        """Finish starting from another model's networks, given the state of its penalties."""
        state = {name: torch.from_numpy(array) for name, array in penalty_state.items()}
        load_matching(nn.ModuleDict(self.method.regularizers), state)
        if self.pairing and "pairing.axes" in state:
            self.pairing.align_to(state["pairing.axes"])
        if schedule := self.method.weight_schedule:
            for network in (self.generator, self.generator_ema, self.discriminator):
                network.rescale_normalized_weights(schedule.rms)
        for _ in range(_POWER_ITERATIONS):  # Layers may have changed their shape.
            self.discriminator.after_update()

    def train(self, batch: Batch) -> dict[str, float]:
        """One step on this rank's share of the reals. Returns metrics averaged over all ranks.

        If anything is not finite on any rank, all ranks undo the step and raise NanException.
        Running out of memory is handled likewise, with OutOfMemory.
        """
        self.state.take_snapshot()
        try:
            metrics = self.update_networks(self.micro_batches(batch))
        except OutOfMemory:
            self.state.restore_snapshot()
            raise
        # A NaN survives any sum, so one all-reduce both averages the metrics and finds NaNs.
        totals = torch.stack([*metrics.values(), self.state.norm()])
        totals = self.group.all_reduce_sum(totals, "the other processes' losses") / self.group.size
        means = dict(zip([*metrics, "weights"], totals.tolist(), strict=True))
        if broken := [name for name, value in means.items() if not math.isfinite(value)]:
            self.state.restore_snapshot()
            self.progress.retries += 1
            raise NanException(f"NaN or infinity in {broken[0]} at step {self.progress.step + 1}")
        del means["weights"]
        self._advance(means)
        return means

    def update_networks(self, batches: list[MicroBatch]) -> Metrics:
        """Update the discriminator and then the generator, both on the same fakes."""
        # With one micro-batch, both updates share its passes. With several, the generator's update
        # repeats them from the same seeds, because keeping them all would save no memory.
        kept: list[Pass] | None = [] if len(batches) == 1 else None
        objectives = {
            "discriminator": partial(self._discriminator_loss, kept),
            "generator": partial(self._generator_loss, kept),
        }
        metrics: Metrics = {}
        for network, objective in objectives.items():
            metrics |= self._update(network, objective, batches)
            for regularizer in self._due_regularizers():
                if regularizer.network == network:
                    metrics |= self._update(network, partial(self._lazy_loss, regularizer), batches)
        return metrics

    def _discriminator_loss(
        self, kept: list[Pass] | None, batch: MicroBatch
    ) -> tuple[Tensor, Metrics]:
        real = self._reals(batch)
        with torch.set_grad_enabled(kept is not None):
            fake = self._fakes(batch, real)
        if kept is not None:
            kept += [real, fake]
        real, real_loss = self._classified(self._detached(real), batch)
        fake, fake_loss = self._classified(self._detached(fake), batch)
        loss = self.loss.discriminator(real.logits, fake.logits)
        penalties = self._penalties("discriminator", real, fake)
        metrics = {
            "discriminator_loss": loss,
            "real_sign": self.loss.real_sign(real.logits, fake.logits),
        }
        return sum(penalties.values(), loss + real_loss + fake_loss), metrics | penalties

    def _generator_loss(self, kept: list[Pass] | None, batch: MicroBatch) -> tuple[Tensor, Metrics]:
        if kept:
            real, fake = kept
        else:
            needs_reals = self.loss.terms.relativistic or "generator" in self._penalized
            real = self._reals(batch) if needs_reals else Pass(batch.reals, [], [])
            fake = self._fakes(batch, real)
        fake, _ = self._classified(fake, batch)
        if self.loss.terms.relativistic:
            with torch.no_grad():
                real, _ = self._classified(real, batch)
        epochs = self.progress.images_seen / batch.epoch_length
        loss = self.loss.generator(real.logits, fake.logits, epochs)
        penalties = self._penalties("generator", real, fake)
        return sum(penalties.values(), loss), {"generator_loss": loss} | penalties

    def _lazy_loss(self, regularizer: Regularizer, batch: MicroBatch) -> tuple[Tensor, Metrics]:
        networks = Networks(self.generator, self.discriminator, self.augmentation)
        self._reseed(batch, type(regularizer).__name__)
        # Squared gradients overflow fp16, and lazy penalties are rare enough to afford fp32.
        with autocast(self.device, "fp32" if self.precision == "fp16" else self.precision):
            penalty, metrics = regularizer(networks, batch, self.progress.step)
        return penalty * regularizer.every, metrics

    def _update(self, network: str, objective: Objective, batches: list[MicroBatch]) -> Metrics:
        optimizer, ran_out_of_memory = self.optimizers[network], False
        sums: dict[str, Any] = defaultdict(float)
        try:
            for batch in batches:
                loss, metrics = objective(batch)
                optimizer.accumulate(loss)
                for name, value in metrics.items():
                    sums[name] += value.detach()
        except (MemoryError, RuntimeError) as error:
            if not (ran_out_of_memory := is_out_of_memory(error)):
                raise
        if schedule := self.method.weight_schedule:
            optimizer.decay = schedule.decay(self.progress.step)
        optimizer.step(len(batches), ran_out_of_memory=ran_out_of_memory)
        if network == "discriminator":
            self.discriminator.after_update()
        return {name: total / len(batches) for name, total in sums.items()}

    def _advance(self, means: Mapping[str, float]) -> None:
        self.augmentation.observe(means["real_sign"], self.images_per_step)
        for regularizer in self._due_regularizers():
            regularizer.observe(means)
        self.progress.step += 1
        self.progress.images_seen += self.images_per_step
        self.progress.retries = 0
        decay = self.method.ema.decay(self.images_per_step, self.progress.images_seen)
        update_ema(self.generator_ema, self.generator, decay)

    @torch.no_grad()
    def _reals(self, batch: MicroBatch) -> Pass:
        self._reseed(batch, "reals")
        return self._augmented_features(batch.reals, batch.guides)

    def _fakes(self, batch: MicroBatch, real: Pass) -> Pass:
        self._reseed(batch, "fakes")
        z, guides = self.generator.random_latents(len(batch.reals)), batch.guides
        if self.pairing:
            z = self.pairing.latents(z, real, batch.labels)
        with autocast(self.device, self.precision):
            images = self._generate(z, batch.labels, guides)
        if self.generator.tileable:
            images, guides = _rolled(images, guides)
        if self.pairing:
            self._reseed(batch, "reals")  # A pair is augmented alike.
        return self._augmented_features(images, guides)

    def _augmented_features(self, images: Tensor, guides: Tensor | None) -> Pass:
        with autocast(self.device, self.precision):
            return Pass(images, self._extract_features(*self.augmentation(images, guides)), [])

    def _detached(self, forward: Pass) -> Pass:
        needs_grad = "discriminator" in self._penalized
        return forward._replace(
            features=[x.detach().requires_grad_(needs_grad) for x in forward.features]
        )

    def _classified(self, forward: Pass, batch: MicroBatch) -> tuple[Pass, Tensor | float]:
        """With its logits; and any auxiliary loss of the discriminator's own layers."""
        with autocast(self.device, self.precision):
            logits, auxiliary_loss = self._classify(forward.features, batch.labels)
        return forward._replace(logits=logits), auxiliary_loss

    def _penalties(self, network: str, real: Pass, fake: Pass) -> Metrics:
        penalties = self.method.penalties.items()
        return {name: term(real, fake) for name, term in penalties if term.network == network}

    def _due_regularizers(self) -> list[Regularizer]:
        return [r for r in self.regularizers if self.progress.step % r.every == 0]

    def _reseed(self, batch: MicroBatch, purpose: str) -> None:
        at = self.progress
        reseed(self.device, self.seed, at.step, batch.number, at.retries, at.rollbacks, purpose)

    def micro_batches(self, batch: Batch) -> list[MicroBatch]:
        return split_batch(batch, self.micro_batch_size, self.group.rank, self.device)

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


def _rolled(images: Tensor, guides: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """Shift tiles with wrap-around, so that the discriminator sees their seams."""
    if guides is None:
        return offset(images, 1), None
    both = offset(torch.cat([images, guides], 1), 1)
    return both[:, :-1], both[:, -1:].detach()
