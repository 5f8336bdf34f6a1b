"""One network's updates: gradients summed over micro-batches and ranks, and then Adam.

Nothing here reads a tensor's value on the host, so an update can be captured in a CUDA graph.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from gantrain.networks.ops.platform import spread, views_like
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
        *,
        learning_rate: float,
        betas: tuple[float, float],
        scales_loss: bool,
        normalized: NormalizedWeights | None = None,
    ) -> None:
        self.learning_rate, self.betas, self._normalized = learning_rate, betas, normalized
        # Frozen weights keep their moments, so that a run can freeze and unfreeze them as it goes.
        named = dict(network.named_parameters())
        self.trained = {name: weight for name, weight in named.items() if weight.requires_grad}
        device = next(network.parameters()).device
        self._moments = {
            "step": {name: torch.zeros((), device=device) for name in named},
            "exp_avg": {name: torch.zeros_like(weight) for name, weight in named.items()},
            "exp_avg_sq": {name: torch.zeros_like(weight) for name, weight in named.items()},
        }
        self._scaler = LossScaler(enabled=scales_loss).to(device)

        # Every gradient is a view of one buffer, so that one all-reduce sums them all.
        weights = list(self.trained.values())
        self.buffer = torch.zeros(sum(weight.numel() for weight in weights), device=device)
        self._grads = dict(zip(self.trained, views_like(weights, self.buffer), strict=True))

        own = {id(weight) for weight in normalized.weights} if normalized else set()
        self._rescaled = [name for name, weight in self.trained.items() if id(weight) in own]
        self._plain = [name for name in self.trained if name not in self._rescaled]
        uses_muon = normalized and normalized.orthogonalize
        self._by_muon = [name for name in self._rescaled if uses_muon and named[name].ndim == 4]
        self._rate, self._normalized_rate = torch.zeros(2, device=device)
        self.set_rates()

    def set_rates(self, decay: float = 1.0) -> None:
        """`decay` scales the normalised weights' rate. The others' decays by its square root."""
        self._rate.fill_(self.learning_rate * decay**0.5)
        if self._normalized:
            self._normalized_rate.fill_(self.learning_rate * self._normalized.rate_factor * decay)

    def restart_idle(self) -> None:
        """For weights that have had no gradient yet. Without Adam's bias correction, their first
        updates would be ten times too large.
        """
        for name, step in self._moments["step"].items():
            step *= self._moments["exp_avg_sq"][name].any()

    def accumulate(self, loss: Tensor) -> None:
        weights = list(self.trained.values())
        grads = torch.autograd.grad(self._scaler.scaled(loss), weights, allow_unused=True)
        sums, parts = [], []
        for sum_, grad in zip(self._grads.values(), grads, strict=True):
            if grad is None:
                continue
            if _layout(grad) == _layout(sum_):
                sums.append(sum_)
                parts.append(grad)
            else:  # Among the others, it would make CUDA launch a kernel for every one of them.
                sum_.add_(grad)
        if sums:
            torch._foreach_add_(sums, parts)

    @torch.no_grad()
    def step(self, count: int) -> None:
        """Follow the mean of the `count` gradients that have been summed in `buffer`."""
        overflowed = self._scaler.unscale(self.buffer, count)
        self._adam(self._plain, self._rate, overflowed)
        if self._normalized and self._rescaled:
            by_adam = [name for name in self._rescaled if name not in self._by_muon]
            self._adam(by_adam, self._normalized_rate, overflowed)
            self._muon()
            self._rescale(self._normalized.rms, overflowed)
        self.buffer.zero_()

    def _adam(self, names: list[str], rate: Tensor, overflowed: Tensor | None) -> None:
        # The functional form, because the class replaces its state tensors when it loads them.
        weights: list[Tensor] = [self.trained[name] for name in names]
        steps, first, second = ([kind[name] for name in names] for kind in self._moments.values())
        adam(
            *(weights, [self._grads[name] for name in names], first, second, [], steps),
            fused=True,
            found_inf=overflowed,
            lr=rate,
            beta1=self.betas[0],
            beta2=self.betas[1],
            weight_decay=0.0,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
        )

    def _muon(self) -> None:
        if self._by_muon:
            updates = orthogonalized([self._grads[name] for name in self._by_muon])
            torch._foreach_mul_(updates, self._normalized_rate)
            torch._foreach_sub_([self.trained[name] for name in self._by_muon], updates)

    def _rescale(self, rms: float, overflowed: Tensor | None) -> None:
        weights: list[Tensor] = [self.trained[name] for name in self._rescaled]
        norms = torch._foreach_norm(weights)
        torch._foreach_div_(norms, [rms * weight.numel() ** 0.5 for weight in weights])
        if overflowed is not None:
            norms = torch.stack(norms).masked_fill(overflowed.bool(), 1).unbind()
        torch._foreach_div_(weights, spread(norms, weights))

    def state_dict(self) -> dict[str, Tensor]:
        moments = {
            f"{name}.{key}": tensor
            for key, tensors in self._moments.items()
            for name, tensor in tensors.items()
        }
        return moments | self._scaler.state_dict(prefix="loss_scaler.")


def _layout(x: Tensor) -> list[int]:
    return [stride for stride, size in zip(x.stride(), x.shape, strict=True) if size > 1]


class LossScaler(nn.Module):
    """Scales an fp16 loss up, as far as its gradients allow without overflowing.

    torch's GradScaler cannot be undone with a step, and never stops halving, which would hide a
    true NaN for ever.
    """

    scale: Tensor
    clean_updates: Tensor

    def __init__(self, *, enabled: bool) -> None:
        super().__init__()
        self.enabled = enabled
        self.register_buffer("scale", torch.tensor(_FIRST_LOSS_SCALE))
        self.register_buffer("clean_updates", torch.tensor(0))

    def scaled(self, loss: Tensor) -> Tensor:
        return loss * self.scale if self.enabled else loss

    def unscale(self, grads: Tensor, count: int) -> Tensor | None:
        """Turn a scaled sum into the mean. Returns 1 if it overflowed, and the update is skipped.

        At a scale of 1, an overflow is a true one, and is left for the step's check to find.
        """
        if not self.enabled:
            if count > 1:
                grads /= count
            return None
        grads /= count * self.scale
        overflowed = (self.scale > 1) & ~grads.isfinite().all()
        grads.masked_fill_(overflowed, 0)
        self.clean_updates.add_(1).masked_fill_(overflowed, 0)
        doubles = self.clean_updates >= _UPDATES_BEFORE_DOUBLING
        self.clean_updates.masked_fill_(doubles, 0)
        self.scale *= 1 + doubles - overflowed / 2
        return overflowed.float()
