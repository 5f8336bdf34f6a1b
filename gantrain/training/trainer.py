"""One training step: the updates, the EMA, and undoing a step that fails."""

import copy
import math
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from gantrain.data.loader import Batch
from gantrain.errors import NanException
from gantrain.networks.base import EXAMPLE_GUIDES
from gantrain.networks.transfer import load_matching
from gantrain.runs.checkpoint import Arrays, Header
from gantrain.runtime.devices import DTYPES, autocast, is_out_of_memory, out_of_memory
from gantrain.runtime.distributed import ProcessGroup
from gantrain.runtime.seeding import reseed, seeded
from gantrain.training.batches import MicroBatch, as_images, micro_batch_sizes, split_batch
from gantrain.training.ema import update_ema
from gantrain.training.graphs import CudaGraphs, StepRunner
from gantrain.training.method import BuildsMethod
from gantrain.training.objectives import Objective, Objectives
from gantrain.training.optimizer import NormalizedWeights, Optimizer
from gantrain.training.regularizers import ForwardPass, Metrics, Regularizer
from gantrain.training.state import State

# The parts of the state that go with a discriminator when it is swapped.
DISCRIMINATOR_PARTS = ("discriminator", "discriminator_optimizer", "augmentation")
_POWER_ITERATIONS = 15
_MAX_METRIC_VALUES = 256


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
        cuda_graphs: bool = True,
    ) -> None:
        self.group, self.device, self.precision = group, group.device, precision
        self.seed, self.images_per_step = seed, batch_size * accumulate
        self.progress = Progress()
        self._micro_batch_sizes = micro_batch_sizes(batch_size // group.size)

        with seeded(seed, "first weights"):
            self.method = method = recipe.build()
        self.generator, self.discriminator = method.generator, method.discriminator
        self.loss, self.augmentation = method.loss, method.augmentation
        self.regularizers = [r for r in method.regularizers.values() if r.enabled]
        penalties = nn.ModuleDict({**method.regularizers, **method.penalties})
        if method.pairing:
            penalties["pairing"] = method.pairing
        for module in (self.generator, self.discriminator, penalties):
            module.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if schedule := method.weight_schedule:
            self.generator.rescale_normalized_weights(schedule.rms)
            self.discriminator.rescale_normalized_weights(schedule.rms)
        for layer in (*self.generator.modules(), *self.discriminator.modules()):
            if isinstance(layer, _BatchNorm):  # Running statistics would differ between ranks.
                layer.momentum = 0.0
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
                "regularizers": penalties,
            }
        )

        self.objectives = Objectives(method, self._reseed, precision=precision, compile=compile)
        # In fp16, lazy penalties run in fp32, so the frozen weights must stay fp32.
        if precision == "bf16" or (precision == "fp16" and not self.regularizers):
            self.discriminator.cast_frozen_weights(DTYPES[precision])
        self._runner, self._ran_out_of_memory = self._step_runner(cuda_graphs), False

    def _step_runner(self, cuda_graphs: bool) -> StepRunner:
        if self.device.type != "cuda":
            return StepRunner(self.group, None, "the device is not a CUDA GPU")
        if not cuda_graphs:
            return StepRunner(self.group, None, "they are turned off")
        if not self.method.capturable:
            return StepRunner(self.group, None, "the recipe does not set `capturable`")
        return StepRunner(self.group, CudaGraphs(self.device), "still warming up")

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
            learning_rate=self.method.learning_rates[network] * share,
            betas=(beta1**share, beta2**share),
            scales_loss=self.precision == "fp16",
            normalized=normalized,
        )

    @torch.no_grad()
    def calibrate(self, sample: Batch) -> None:
        """Fit the data-dependent parts of a new run to a sample of the data."""
        with seeded(self.seed, "calibration"), autocast(self.device, self.precision):
            reseed(self.device, self.seed, "calibration")  # `seeded` covers only the CPU.
            parts = [sample.pixels[start : start + 8] for start in range(0, len(sample.pixels), 8)]
            self.discriminator.calibrate(as_images(part, self.device) for part in parts[:8])
            if self.method.pairing:
                images = (as_images(part, self.device) for part in parts)
                passes = (
                    ForwardPass(x, self.discriminator.extract_features(x), []) for x in images
                )
                labels = None if sample.labels is None else torch.from_numpy(sample.labels)
                self.method.pairing.calibrate(passes, labels, sample.epoch_length)
        for examples in (self.generator.example_guides, self.generator_ema.example_guides):
            if examples is not None and sample.guides is not None:
                guides = sample.guides.take(range(EXAMPLE_GUIDES), axis=0, mode="wrap")
                examples.copy_(as_images(guides, self.device))

    @torch.no_grad()
    def after_loading(self, penalty_state: Arrays) -> None:
        """Finish starting from another model's networks, given the state of its penalties."""
        state = {name: torch.from_numpy(array) for name, array in penalty_state.items()}
        load_matching(nn.ModuleDict(self.method.regularizers), state)
        if self.method.pairing and "pairing.axes" in state:
            self.method.pairing.align_to(state["pairing.axes"])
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
        batches = self.micro_batches(batch)
        self._apply_schedules()
        self.state.take_snapshot()
        self._ran_out_of_memory, had_graphs = False, self._runner.holds_memory
        metrics = self._runner.run(
            self._checked_update, self._kind_of_step(batches), batches, self.state
        )
        means, vectors, ran_out_of_memory = self._mean_over_ranks(metrics)
        if ran_out_of_memory:
            self.state.restore_snapshot()
            if not (had_graphs or self._runner.holds_memory):
                raise out_of_memory(self.device)
            self._runner.disable_graphs("they take too much memory")
            return self.train(batch)
        if broken := [name for name, value in means.items() if not math.isfinite(value)]:
            self.state.restore_snapshot()
            self.progress.retries += 1
            raise NanException(f"NaN or infinity in {broken[0]} at step {self.progress.step + 1}")
        del means["weights"]
        if self.method.pairing and "code_moments" in vectors:
            self.method.pairing.observe(vectors["code_moments"])
        self._advance(means)
        return means

    def _checked_update(self, batches: list[MicroBatch]) -> Metrics:
        return self.update_networks(batches) | {"weights": self.state.norm()}

    def _mean_over_ranks(self, metrics: Metrics) -> tuple[dict[str, float], Metrics, bool]:
        """One all-reduce averages the metrics, and tells every rank of any NaN or OOM."""
        sizes = [value.numel() for value in metrics.values()]
        # Padded, because a rank that ran out of memory has fewer metrics.
        sizes.append(_MAX_METRIC_VALUES - sum(sizes))
        totals = F.pad(torch.cat([x.flatten() for x in metrics.values()]), (0, sizes[-1]))
        totals[-1].fill_(self._ran_out_of_memory)
        self.group.all_reduce_sum(totals, "the other processes' losses").div_(self.group.size)
        on_host = totals.cpu()
        means, vectors = (
            dict(zip(metrics, x.split(sizes), strict=False)) for x in (on_host, totals)
        )
        return (
            {name: float(means[name]) for name, x in metrics.items() if x.numel() == 1},
            {name: vectors[name] for name, x in metrics.items() if x.numel() > 1},
            bool(on_host[-1]),
        )

    def update_networks(self, batches: list[MicroBatch]) -> Metrics:
        """Update the discriminator and then the generator, both on the same fakes."""
        # With one micro-batch, both updates share its passes. With several, the generator's update
        # repeats them from the same seeds, because keeping them all would save no memory.
        shared: list[ForwardPass] | None = [] if len(batches) == 1 else None
        step, epochs = self.progress.step, self.progress.images_seen / batches[0].epoch_length
        objectives = {
            "discriminator": partial(self.objectives.discriminator, shared=shared),
            "generator": partial(self.objectives.generator, shared=shared, epochs=epochs),
        }
        metrics: Metrics = {}
        for network, objective in objectives.items():
            metrics |= self._update(network, objective, batches)
            for regularizer in self._due_regularizers():
                if regularizer.network == network:
                    lazy = partial(self.objectives.lazy, regularizer=regularizer, step=step)
                    metrics |= self._update(network, lazy, batches)
        return metrics

    def _update(self, network: str, objective: Objective, batches: list[MicroBatch]) -> Metrics:
        optimizer, sums = self.optimizers[network], defaultdict(list)
        try:
            for batch in () if self._ran_out_of_memory else batches:
                loss, metrics = objective(batch)
                optimizer.accumulate(loss)
                for name, value in metrics.items():
                    sums[name].append(value.detach().float())
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error) or self._runner.is_capturing:
                raise
            self._ran_out_of_memory = True  # The other ranks still expect this one's collectives.
        if self.group.size > 1:
            what = "the other processes' gradients"
            self._runner.on_host(lambda: self.group.all_reduce_sum(optimizer.buffer, what))
        optimizer.step(len(batches) * self.group.size)
        if network == "discriminator":
            self.discriminator.after_update()
        return {name: x[0] if len(x) == 1 else torch.stack(x).mean(0) for name, x in sums.items()}

    def _advance(self, means: Mapping[str, float]) -> None:
        self.augmentation.observe(means["real_sign"], self.images_per_step)
        for regularizer in self._due_regularizers():
            regularizer.observe(means)
        self.progress.step += 1
        self.progress.images_seen += self.images_per_step
        self.progress.retries = 0
        decay = self.method.ema.decay(self.images_per_step, self.progress.images_seen)
        update_ema(self.generator_ema, self.generator, decay)

    def _due_regularizers(self) -> list[Regularizer]:
        return [r for r in self.regularizers if self.progress.step % r.every == 0]

    def _reseed(self, batch: MicroBatch, purpose: str) -> None:
        def reseed_now() -> None:
            at = self.progress
            reseed(self.device, self.seed, at.step, batch.number, at.retries, at.rollbacks, purpose)

        self._runner.on_host(reseed_now)

    def _apply_schedules(self) -> None:
        """What changes from step to step goes into tensors, where a CUDA graph can read it."""
        schedule = self.method.weight_schedule
        for optimizer in self.optimizers.values():
            optimizer.set_rates(schedule.decay(self.progress.step) if schedule else 1.0)
        self.augmentation.send_prob_to(self.device)

    def _kind_of_step(self, batches: list[MicroBatch]) -> Hashable:
        """Steps of one kind launch the same kernels."""
        size, top_k = len(batches[0].reals), self.loss.top_k
        due = tuple((id(r), r.variant(self.progress.step)) for r in self._due_regularizers())
        epochs = self.progress.images_seen / batches[0].epoch_length
        return size, due, top_k and top_k.k(size, epochs)

    @property
    def graph_status(self) -> str:
        """Either "replaying", or why steps run eagerly."""
        return self._runner.status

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
