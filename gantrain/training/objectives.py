"""What each update minimises: the forward passes of one micro-batch, and their losses."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gantrain.networks.ops.platform import uses_gpu_path
from gantrain.networks.ops.second_order import SecondOrderConvolutions
from gantrain.runtime.compiling import compiled
from gantrain.runtime.precision import autocast
from gantrain.training.augment import apply_transform
from gantrain.training.batches import MicroBatch
from gantrain.training.method import Method
from gantrain.training.pairing import CODES, with_classes
from gantrain.training.regularizers import ForwardPass, Metrics, Networks, Regularizer

Objective = Callable[[MicroBatch], tuple[Tensor, Metrics]]  # gives the loss, and what to log


class Objectives:
    def __init__(
        self,
        method: Method,
        reseed: Callable[[MicroBatch, str], None],  # seeds torch for one purpose in this step
        *,
        precision: str,
        compile: bool,
    ) -> None:
        self._method, self._reseed, self._precision = method, reseed, precision
        self._penalized = {penalty.network for penalty in method.penalties.values()}
        maybe_compiled: Callable[..., Any] = compiled if compile else lambda function: function
        self._generate = maybe_compiled(method.generator)
        self._extract_features = maybe_compiled(method.discriminator.extract_features)
        self._joint_logits = maybe_compiled(method.discriminator.joint_logits_and_loss)
        self._logits = method.discriminator.logits_and_loss
        if "discriminator" not in self._penalized:  # Compiled graphs have no double backward.
            self._logits = maybe_compiled(self._logits)

    def discriminator(
        self, batch: MicroBatch, shared: list[ForwardPass] | None
    ) -> tuple[Tensor, Metrics]:
        """If there is a `shared` list, the passes are left in it for the generator's update."""
        real = self.reals(batch)
        codes = self.codes(batch, real)
        with torch.set_grad_enabled(shared is not None):
            fake = self.fakes(batch, codes)
        if shared is not None:
            shared += [real, fake]
        real, fake, auxiliary_loss = self._detached_with_logits(real, fake)
        loss = self._method.loss.discriminator(real.logits, fake.logits)
        sign = self._method.loss.real_sign(real.logits, fake.logits)
        penalties = self._penalties("discriminator", real, fake)
        if (class_loss := self._class_loss(real, batch)) is not None:
            penalties["real_class_loss"] = class_loss
        metrics = {"discriminator_loss": loss, "real_sign": sign} | penalties
        if codes is not None:
            metrics[CODES] = with_classes(codes, batch.labels)
        return sum(penalties.values(), loss + auxiliary_loss), metrics

    def generator(
        self, batch: MicroBatch, shared: list[ForwardPass] | None, epochs: float
    ) -> tuple[Tensor, Metrics]:
        needs_real_logits = self._method.loss.terms.relativistic
        if shared:
            real, fake = shared
        else:
            needs_reals = (
                needs_real_logits or "generator" in self._penalized or self._method.pairing
            )
            real = self.reals(batch) if needs_reals else ForwardPass(batch.reals, [], [])
            fake = self.fakes(batch, self.codes(batch, real))
        with _frozen(self._method.discriminator):
            fake, _ = self.with_logits(fake, fake.labels)
            if needs_real_logits:
                real, _ = self.with_logits(real, fake.labels)
            class_loss = self._class_loss(fake, batch)
        loss = self._method.loss.generator(real.logits, fake.logits, epochs)
        penalties = self._penalties("generator", real, fake)
        if self._method.pairing:
            penalties |= self._method.pairing.losses(real, fake)
        if class_loss is not None:
            penalties["fake_class_loss"] = self._method.class_weight * class_loss
        return sum(penalties.values(), loss), {"generator_loss": loss} | penalties

    def lazy(
        self, batch: MicroBatch, regularizer: Regularizer, step: int
    ) -> tuple[Tensor, Metrics]:
        method = self._method
        networks = Networks(method.generator, method.discriminator, method.augmentation)
        self._reseed(batch, type(regularizer).__name__)
        # Squared gradients overflow fp16, and lazy penalties are rare enough to afford fp32.
        precision = "fp32" if self._precision == "fp16" else self._precision
        with autocast(batch.reals.device, precision), SecondOrderConvolutions():
            penalty, metrics = regularizer(networks, batch, step)
        return penalty * regularizer.every, metrics

    @torch.no_grad()
    def reals(self, batch: MicroBatch) -> ForwardPass:
        self._reseed(batch, "reals")
        return self._augmented_features(batch.reals, batch.guides)

    def codes(self, batch: MicroBatch, real: ForwardPass) -> Tensor | None:
        pairing = self._method.pairing
        return pairing.codes(real, batch.labels, batch.guides) if pairing else None

    def fakes(self, batch: MicroBatch, codes: Tensor | None) -> ForwardPass:
        generator, pairing = self._method.generator, self._method.pairing
        self._reseed(batch, "fakes")
        z, labels, guides = generator.random_latents(len(batch.reals)), batch.labels, batch.guides
        if pairing and codes is not None:
            z = pairing.latents(z, codes)
            if self._method.discriminator.code_dim:
                labels = pairing.labels_with_code(z, labels)
        with autocast(z.device, self._precision):
            shown = images = self._generate(z, batch.labels, guides)
        if generator.tileable:  # Shifted with wrap-around, so that the seams can be seen.
            shown, guides = apply_transform("offset", images.float(), guides, 1.0)
        if pairing:  # The same seed gives both of a pair the same augmentation.
            self._reseed(batch, "reals")
        return self._augmented_features(shown, guides)._replace(images=images, labels=labels)

    def with_logits(
        self, side: ForwardPass, labels: Tensor | None
    ) -> tuple[ForwardPass, Tensor | float]:
        """Also returns any auxiliary loss of the discriminator's own layers."""
        with autocast(side.images.device, self._precision):
            logits, auxiliary_loss = self._logits(side.features, labels)
        return side._replace(logits=logits, labels=labels), auxiliary_loss

    def _augmented_features(self, images: Tensor, guides: Tensor | None) -> ForwardPass:
        with autocast(images.device, self._precision):
            features = self._extract_features(*self._method.augmentation(images, guides))
        return ForwardPass(images, features, [])

    def _detached_with_logits(
        self, real: ForwardPass, fake: ForwardPass
    ) -> tuple[ForwardPass, ForwardPass, Tensor | float]:
        needs_grad = "discriminator" in self._penalized
        real, fake = (
            side._replace(features=[x.detach().requires_grad_(needs_grad) for x in side.features])
            for side in (real, fake)
        )
        can_join = self._method.discriminator.can_join_batches and not needs_grad
        if can_join and uses_gpu_path(real.images):
            return self._with_joint_logits(real, fake)
        with SecondOrderConvolutions() if needs_grad else nullcontext():
            real, real_loss = self.with_logits(real, fake.labels)
            fake, fake_loss = self.with_logits(fake, fake.labels)
        return real, fake, real_loss + fake_loss

    def _with_joint_logits(
        self, real: ForwardPass, fake: ForwardPass
    ) -> tuple[ForwardPass, ForwardPass, Tensor | float]:
        """One batch of both, which launches half as many kernels."""
        features = [torch.cat(pair) for pair in zip(real.features, fake.features, strict=True)]
        labels = None if fake.labels is None else fake.labels.repeat(2, 1)
        with autocast(real.images.device, self._precision):
            logits, mean_loss = self._joint_logits(features, labels)
        real_logits, fake_logits = map(list, zip(*(head.chunk(2) for head in logits), strict=True))
        real = real._replace(logits=real_logits, labels=fake.labels)
        return real, fake._replace(logits=fake_logits), 2 * mean_loss

    def _class_loss(self, side: ForwardPass, batch: MicroBatch) -> Tensor | None:
        """The classifier learns from reals alone, so fakes cannot teach it an easier rule."""
        logits = self._method.discriminator.class_logits(side.features)
        if logits is None or batch.labels is None:
            return None
        return F.cross_entropy(logits, batch.labels)

    def _penalties(self, network: str, real: ForwardPass, fake: ForwardPass) -> Metrics:
        return {
            name: term(real, fake)
            for name, term in self._method.penalties.items()
            if term.enabled and term.network == network
        }


@contextmanager
def _frozen(network: nn.Module) -> Iterator[None]:
    """For a forward pass whose backward pass needs no gradients for this network's weights."""
    trained = [weight for weight in network.parameters() if weight.requires_grad]
    network.requires_grad_(False)
    try:
        yield
    finally:
        for weight in trained:
            weight.requires_grad_(True)
