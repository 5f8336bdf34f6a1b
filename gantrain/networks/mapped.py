"""What generators with a mapping network share: style mixing, truncation, and the mean w."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from gantrain.networks.base import Generator, Inputs


class MappedGenerator(Generator):
    mapping: nn.Module  # from latents and labels to w, whose mean it keeps as `w_avg`

    def styles(self, z: Tensor, labels: Tensor | None = None, truncation: float = 1.0) -> Tensor:
        w = self.mapping(z, labels)
        if truncation != 1:
            w = torch.lerp(self.mapping.get_buffer("w_avg"), w, truncation)
        ws = w[:, None].repeat(1, self.num_ws, 1)
        if self.training and self.mixing_prob:
            cutoff = torch.randint(1, self.num_ws, (), device=z.device)
            mixes = torch.rand((), device=z.device) < self.mixing_prob
            is_late = mixes & (torch.arange(self.num_ws, device=z.device) >= cutoff)
            other = self.mapping(torch.randn_like(z), labels)
            ws = torch.where(is_late[:, None], other[:, None], ws)
        return ws

    def calibrate(self, batches: Iterable[Inputs]) -> None:
        w = torch.cat([self.mapping(z, labels) for z, labels, _ in batches])
        self.mapping.get_buffer("w_avg").copy_(w.mean(0))
