"""One network's updates: gradients summed over micro-batches and processes, then Adam."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from gantrain.runtime.devices import out_of_memory
from gantrain.runtime.distributed import ProcessGroup
from gantrain.training.muon import orthogonalized

_FIRST_LOSS_SCALE = 2.0**12
_UPDATES_BEFORE_DOUBLING = 2000


class NormalizedWeights(NamedTuple):
    """Weights that are rescaled to `rms` after each update, and have their own learning rate."""

    weights: list[nn.Parameter]
    rms: float
    rate_factor: float
    orthogonalize: bool  # Convolutions then follow Muon's update, and not Adam's.


class Optimizer:
    def __init__(
        self,
        network: nn.Module,
        group: ProcessGroup,
        *,
        learning_rate: float,
        betas: tuple[float, float],
        scales_loss: bool,
        normalized: NormalizedWeights | None = None,
    ) -> None:
        self._group = group
        self._named = dict(network.named_parameters())
        # Frozen weights keep their moments, so that a run can freeze and thaw them as it goes.
        self._trained = [name for name, weight in self._named.items() if weight.requires_grad]
        self._parameters: list[Tensor] = [self._named[name] for name in self._trained]
        self._scaler = LossScaler(enabled=scales_loss)

        # Every gradient is a view of one buffer, which crosses between processes in one piece.
        sizes = [parameter.numel() for parameter in self._parameters]
        self.buffer = torch.zeros(sum(sizes) + 1, device=group.device)
        self._gradients, self._ranks_out_of_memory = self.buffer[:-1], self.buffer[-1]
        self._grads = {}
        for name, part in zip(self._trained, self._gradients.split(sizes), strict=True):
            weight = self._named[name]
            weight.grad = self._grads[name] = part.as_strided(weight.shape, weight.stride())

        self.learning_rate, self.betas, self._normalized = learning_rate, betas, normalized
        self.decay = 1.0  # of the normalised weights' rate. The others decay by its square root.
        self._moments = {
            "step": {name: torch.zeros((), device=group.device) for name in self._named},
            "exp_avg": {name: torch.zeros_like(weight) for name, weight in self._named.items()},
            "exp_avg_sq": {name: torch.zeros_like(weight) for name, weight in self._named.items()},
        }

    def accumulate(self, loss: Tensor) -> None:
        (loss * self._scaler.factor).backward(inputs=self._parameters)

    def step(self, micro_batches: int, *, ran_out_of_memory: bool = False) -> None:
        """Follow the mean gradient of the `micro_batches` that each process has accumulated.

        A process that ran out of memory still takes part, so that all raise OutOfMemory together.
        """
        self._ranks_out_of_memory.fill_(ran_out_of_memory)
        self._group.all_reduce_sum(self.buffer, "the other processes' gradients")
        try:
            if ran_out_of_memory or (self._group.size > 1 and self._ranks_out_of_memory):
                raise out_of_memory(self._group.device)
            self._gradients /= micro_batches * self._group.size * self._scaler.factor
            if self._scaler.admits(self._gradients):
                self._update()
        finally:
            self.buffer.zero_()

    @torch.no_grad()
    def _update(self) -> None:
        if not self._normalized:
            self._adam(self._trained, self.learning_rate)
            return
        weights, rms, rate_factor, orthogonalize = self._normalized
        own = [name for name in self._trained if any(self._named[name] is w for w in weights)]
        convolutions = [name for name in own if orthogonalize and self._named[name].ndim == 4]
        rate = self.learning_rate * rate_factor * self.decay
        for name in convolutions:
            self._named[name].sub_(orthogonalized(self._grads[name]), alpha=rate)
        self._adam([name for name in own if name not in convolutions], rate)
        self._adam([n for n in self._trained if n not in own], self.learning_rate * self.decay**0.5)
        if trained := [self._named[name] for name in own]:
            norms = torch._foreach_norm(trained)
            torch._foreach_div_(norms, [rms * weight.numel() ** 0.5 for weight in trained])
            torch._foreach_div_(trained, norms)

    def _adam(self, names: list[str], learning_rate: float) -> None:
        # The functional form, because the class replaces its state tensors when it loads them.
        parameters: list[Tensor] = [self._named[name] for name in names]
        grads = [self._grads[name] for name in names]
        steps, first, second = ([kind[name] for name in names] for kind in self._moments.values())
        adam(
            *(parameters, grads, first, second, [], steps),
            fused=True,
            lr=learning_rate,
            beta1=self.betas[0],
            beta2=self.betas[1],
            weight_decay=0.0,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )

    def state_dict(self) -> dict[str, Tensor]:
        moments = {
            f"{name}.{key}": tensor
            for key, tensors in self._moments.items()
            for name, tensor in tensors.items()
        }
        return moments | self._scaler.state_dict(prefix="loss_scaler.")


class LossScaler(nn.Module):
    """Lifts fp16 gradients clear of zero, as far as they go without overflowing.

    torch's GradScaler keeps its state out of reach of an undo, and never stops halving, which
    would hide a true NaN for ever.
    """

    scale: Tensor
    clean_updates: Tensor

    def __init__(self, *, enabled: bool) -> None:
        super().__init__()
        self.enabled = enabled
        self.register_buffer("scale", torch.tensor(_FIRST_LOSS_SCALE, dtype=torch.float64))
        self.register_buffer("clean_updates", torch.tensor(0))

    @property
    def factor(self) -> float:
        return self.scale.item() if self.enabled else 1.0

    def admits(self, gradients: Tensor) -> bool:
        """False after an overflow, whose update is skipped. At a scale of 1 nothing is excused."""
        if not self.enabled:
            return True
        if self.scale > 1 and not gradients.isfinite().all():
            self.scale /= 2
            self.clean_updates.zero_()
            return False
        self.clean_updates += 1
        if self.clean_updates >= _UPDATES_BEFORE_DOUBLING:
            self.scale *= 2
            self.clean_updates.zero_()
        return True
