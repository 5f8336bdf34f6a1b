"""One network's updates: gradients summed over micro-batches and processes, then Adam."""

import torch
from torch import Tensor, nn

from gantrain.distributed import Group

_FIRST_LOSS_SCALE = 2.0**12
_UPDATES_BEFORE_DOUBLING = 2000


class Optimizer:
    def __init__(
        self,
        network: nn.Module,
        group: Group,
        *,
        learning_rate: float,
        betas: tuple[float, float],
        scales_loss: bool,
    ) -> None:
        self._group = group
        self._named = dict(network.named_parameters())
        self._parameters = list(self._named.values())
        self._scaler = LossScaler(enabled=scales_loss)

        # Every gradient is a view of one buffer, which crosses between processes in one piece.
        sizes = [parameter.numel() for parameter in self._parameters]
        self.gradients = torch.zeros(sum(sizes), device=group.device)
        for parameter, part in zip(self._parameters, self.gradients.split(sizes), strict=True):
            parameter.grad = part.as_strided(parameter.shape, parameter.stride())

        self._adam = torch.optim.Adam(self._parameters, learning_rate, betas, fused=True)
        for (
            parameter
        ) in self._parameters:  # Adam would make these late, and checkpoint 0 needs them.
            self._adam.state[parameter] = {
                "step": torch.zeros((), device=group.device),
                "exp_avg": torch.zeros_like(parameter),
                "exp_avg_sq": torch.zeros_like(parameter),
            }

    def accumulate(self, loss: Tensor) -> None:
        (loss * self._scaler.factor).backward(inputs=self._parameters)

    def step(self, micro_batches: int) -> None:
        """Follow the mean gradient of the `micro_batches` that each process has accumulated."""
        self._group.sum_(self.gradients, "the other processes' gradients")
        self.gradients /= micro_batches * self._group.size * self._scaler.factor
        if self._scaler.admits(self.gradients):
            self._adam.step()
        self.gradients.zero_()

    def state_dict(self) -> dict[str, Tensor]:
        moments = {
            f"{name}.{key}": tensor
            for name, parameter in self._named.items()
            for key, tensor in self._adam.state[parameter].items()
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
