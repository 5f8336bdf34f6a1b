"""One training step: the updates, the EMA, and undoing a step that fails."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from gantrain.data.loader import Batch
from gantrain.errors import NanException
from gantrain.networks.base import EXAMPLE_GUIDES
from gantrain.networks.prior import MixturePrior
from gantrain.networks.transfer import load_matching
from gantrain.runs.checkpoint import Arrays, Header
from gantrain.runtime import console, determinism
from gantrain.runtime.distributed import ProcessGroup
from gantrain.runtime.memory import is_out_of_memory, out_of_memory
from gantrain.runtime.precision import DTYPES, autocast, tf32
from gantrain.runtime.seeding import reseed, seeded
from gantrain.training.batches import (
    MicroBatch,
    as_images,
    micro_batch_sizes,
    reduced,
    split_batch,
    upload,
)
from gantrain.training.ema import update_ema
from gantrain.training.graphs import WARMING_UP, CudaGraphs, StepRunner
from gantrain.training.method import BuildsMethod
from gantrain.training.objectives import Objective, Objectives
from gantrain.training.optimizer import NormalizedWeights, Optimizer
from gantrain.training.outcome import Outcome, Setback, agree
from gantrain.training.pairing import CODES
from gantrain.training.regularizers import ForwardPass, Metrics, Regularizer
from gantrain.training.state import State

# The parts of the state that go with a discriminator when it is swapped.
DISCRIMINATOR_PARTS = ("discriminator", "discriminator_optimizer", "augmentation")
_POWER_ITERATIONS = 15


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
        self.optimizers = {
            name: self.new_optimizer(name) for name in ("generator", "discriminator")
        }
        self.state = State(
            {
                "generator": self.generator,
                "generator_ema": self.generator_ema,
                "generator_optimizer": self.optimizers["generator"],
                "discriminator": self.discriminator,
                "discriminator_optimizer": self.optimizers["discriminator"],
                "augmentation": self.augmentation,
                "regularizers": penalties,
            },
            on_host="augmentation",
        )

        self.objectives = Objectives(method, self._reseed, precision=precision, compile=compile)
        # In fp16, lazy penalties run in fp32, so the frozen weights must stay fp32.
        if precision == "bf16" or (precision == "fp16" and not self.regularizers):
            self.discriminator.cast_frozen_weights(DTYPES[precision])
        self._runner = self._step_runner(cuda_graphs)
        self._ema_rate = torch.zeros((), device=self.device)
        self._staged: tuple[Batch, MicroBatch] | None = None
        self._failures: dict[Setback, str] = {}  # of this rank in this step, with their causes
        # If determinism is asked for at all. Some kernels are deterministic only when it is strict.
        self._determinism = determinism.STRICT

    def _step_runner(self, cuda_graphs: bool) -> StepRunner:
        if self.device.type != "cuda":
            return StepRunner(self.group, None, "the device is not a CUDA GPU")
        if not cuda_graphs:
            return StepRunner(self.group, None, "they are turned off")
        if not self.method.capturable:
            return StepRunner(self.group, None, "the recipe does not set `capturable`")
        return StepRunner(self.group, CudaGraphs(self.device), WARMING_UP)

    def new_optimizer(self, network: str) -> Optimizer:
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
                guides = (
                    None if sample.guides is None else as_images(sample.guides, torch.device("cpu"))
                )
                self.method.pairing.calibrate(passes, labels, sample.epoch_length, guides)
        for examples in (self.generator.example_guides, self.generator_ema.example_guides):
            if examples is not None and sample.guides is not None:
                first = sample.guides.take(range(EXAMPLE_GUIDES), axis=0, mode="wrap")
                examples.copy_(as_images(first, self.device))

    @torch.no_grad()
    def after_loading(self, penalty_state: Arrays) -> None:
        """Finish starting from another model's networks, given the state of its penalties."""
        state = {name: torch.from_numpy(array) for name, array in penalty_state.items()}
        load_matching(nn.ModuleDict(self.method.regularizers), state)
        if self.method.pairing and "pairing.axes" in state:
            self.method.pairing.align_to(state["pairing.axes"])
        for prior in self._priors:
            prior.loosen()
        if schedule := self.method.weight_schedule:
            for network in (self.generator, self.generator_ema, self.discriminator):
                network.rescale_normalized_weights(schedule.rms)
        for _ in range(_POWER_ITERATIONS):  # Layers may have changed their shape.
            self.discriminator.after_update()

    def stage(self, batch: Batch) -> None:
        """Start copying the next step's `batch` to the device, for `train` to find."""
        with suppress(torch.OutOfMemoryError):
            self._staged = batch, upload(batch, self.device)

    def train(
        self, batch: Batch, *, veto: bool = False, meanwhile: Callable[[], object] = lambda: None
    ) -> dict[str, float] | None:
        """One step on this rank's share of the reals. Returns metrics averaged over all ranks.

        All ranks undo the step if any of them has a `veto` (and return None), runs out of memory
        (OutOfMemory) or meets a value that is not finite (NanException). `meanwhile` is called
        while the device is still at work.
        """
        self._apply_schedules()
        batches = self.micro_batches(batch)
        self._failures, had_graphs = {}, self._runner.holds_memory
        with determinism.mode(determinism.current() and self._determinism), tf32():
            kind = self._kind_of_step(batches)
            metrics = self._runner.run(self._step, kind, batches, self.state)
        meanwhile()
        pairing, share = self.method.pairing, self.images_per_step // self.group.size
        setbacks = [*self._failures, *[Setback.VETO] * veto]
        outcome = agree(metrics, setbacks, self.group, share * pairing.width if pairing else 0)
        broken = [name for name, value in outcome.means.items() if not math.isfinite(value)]
        if not (outcome.setbacks or broken):
            del outcome.means["weights"]
            self._advance(outcome)
            return outcome.means

        self.state.restore_snapshot()
        if Setback.VETO in outcome.setbacks:
            return None
        if Setback.NONDETERMINISM in outcome.setbacks:
            self._allow_nondeterminism()
        elif Setback.OUT_OF_MEMORY in outcome.setbacks:
            if not (had_graphs or self._runner.holds_memory):
                raise out_of_memory(self.device)
            self._runner.disable_graphs("they take too much memory")
        else:
            self.progress.retries += 1
            raise NanException(f"NaN or infinity in {broken[0]} at step {self.progress.step + 1}")
        return self.train(batch)

    def _step(self, batches: list[MicroBatch]) -> Metrics:
        """All of a step that runs on the device, and so all that a CUDA graph replays."""
        self.state.take_snapshot()
        metrics = self.update_networks(batches)
        update_ema(self.generator_ema, self.generator, self._ema_rate)
        return metrics | {"weights": self.state.norm()}

    def _allow_nondeterminism(self) -> None:
        operation = self._failures.get(Setback.NONDETERMINISM, "one of the recipe's operations")
        console.warn(
            f"torch has no deterministic kernel for {operation} on {self.device}. Training goes "
            "on, but a resumed run may not have the very same weights."
        )
        self._determinism = determinism.WARN
        determinism.silence_warnings()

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
            for batch in () if self._failures else batches:
                loss, metrics = objective(batch)
                optimizer.accumulate(loss)
                for name, value in metrics.items():
                    sums[name].append(value.detach().float())
        except (MemoryError, RuntimeError) as error:
            operation = determinism.refused_operation(error)
            if self._runner.is_capturing or not (operation or is_out_of_memory(error)):
                raise
            # The step goes on, because the other ranks still expect this one's collectives.
            setback = Setback.NONDETERMINISM if operation else Setback.OUT_OF_MEMORY
            self._failures[setback] = operation or ""
        if self.group.size > 1:
            what = "the other processes' gradients"
            self._runner.on_host(lambda: self.group.all_reduce_sum(optimizer.buffer, what))
        optimizer.step(len(batches) * self.group.size)
        if network == "discriminator":
            self.discriminator.after_update()
        return {
            name: x[0] if len(x) == 1 else torch.cat(x) if name == CODES else torch.stack(x).mean(0)
            for name, x in sums.items()
        }

    def _advance(self, outcome: Outcome) -> None:
        self.augmentation.observe(outcome.means["real_sign"], self.images_per_step)
        for regularizer in self._due_regularizers():
            regularizer.observe(outcome.means)
        if self.method.pairing:
            self.method.pairing.observe(outcome.codes, self._priors)
        self.progress.step += 1
        if self.progress.step in self.method.growth.steps:
            for optimizer in self.optimizers.values():
                optimizer.restart_idle()
        self.progress.images_seen += self.images_per_step
        self.progress.retries = 0

    @property
    def _priors(self) -> list[MixturePrior]:
        return [network.prior for network in (self.generator, self.generator_ema) if network.prior]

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
        self.generator.halvings = self.method.growth.halvings(self.progress.step)
        self.augmentation.send_prob_to(self.device)
        images_seen = self.progress.images_seen + self.images_per_step
        self._ema_rate.fill_(1 - self.method.ema.decay(self.images_per_step, images_seen))

    def _kind_of_step(self, batches: list[MicroBatch]) -> Hashable:
        """Steps of one kind launch the same kernels."""
        size, top_k = len(batches[0].reals), self.loss.top_k
        due = tuple((id(r), r.variant(self.progress.step)) for r in self._due_regularizers())
        epochs = self.progress.images_seen / batches[0].epoch_length
        return batches[0].reals.shape, due, top_k and top_k.k(size, epochs), self._determinism

    @property
    def graph_status(self) -> str:
        """Either "replaying", or why steps run eagerly."""
        return self._runner.status

    def micro_batches(self, batch: Batch) -> list[MicroBatch]:
        staged, self._staged = self._staged, None
        whole = staged[1] if staged and staged[0] is batch else upload(batch, self.device)
        whole = reduced(whole, self.generator.halvings)
        return split_batch(whole, self.micro_batch_size, self.group.rank)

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
