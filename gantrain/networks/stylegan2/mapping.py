"""StyleGAN2's mapping network."""

import torch
from torch import Tensor, nn

from gantrain.networks.ops.layers import ACTIVATION_GAIN, Linear, activate, unit_rms
from gantrain.runtime.precision import full_precision


class Mapping(nn.Module):
    """From a latent, a label or both to a w."""

    def __init__(
        self, latent_dim: int, classes: int, style_dim: int, layers: int, rate: float
    ) -> None:
        super().__init__()
        self.embed = Linear(classes, style_dim) if classes else None
        inputs = latent_dim + (style_dim if classes else 0)
        self._layers = [
            Linear(style_dim if n else inputs, style_dim, rate=rate) for n in range(layers)
        ]
        for index, layer in enumerate(self._layers):
            self.add_module(f"fc{index}", layer)

    def forward(self, z: Tensor | None, labels: Tensor | None) -> Tensor:
        with full_precision(next(self.parameters()).device):
            parts = [z, self.embed(labels) if self.embed else None]
            x = torch.cat([unit_rms(part) for part in parts if part is not None], 1)
            for layer in self._layers:
                x = activate(layer(x, gain=ACTIVATION_GAIN))
        return x
