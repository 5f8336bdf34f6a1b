"""Carries normal latents to where the codes of real pictures lie.

A paired generator only ever trains on such codes. They come in clusters, such as faces and flags,
and a normal latent would mostly fall between those. So training keeps a Gaussian mixture of the
codes, and sampling follows that mixture's probability flow (Song et al., 2021), which is known in
closed form. The flow is continuous, so interpolations are too.
"""

import itertools
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_FLOW_STEPS = 12
_MEMORY = 4096  # pictures, after which one has 1 / e of its weight
# The share of the average in each covariance, and in each class's weights. It keeps a component
# of few pictures from giving back those very pictures.
_SHRINKAGE = 0.15


class MixturePrior(nn.Module):
    moments: Tensor  # [components, 1 + codes, 1 + codes]: decaying sums of x x', for x = (1, code)
    class_counts: Tensor  # [classes, components]
    # What `calibrate` derives from those.
    weights: Tensor  # [classes or 1, components]
    means: Tensor
    axes: Tensor
    variances: Tensor

    def __init__(self, components: int, codes: int, classes: int) -> None:
        """It starts as a standard normal, whose flow changes nothing."""
        super().__init__()
        self.register_buffer("moments", torch.eye(1 + codes).repeat(components, 1, 1))
        self.register_buffer("class_counts", torch.zeros(classes, components))
        derived = {
            "weights": torch.ones(classes or 1, components),
            "means": torch.zeros(components, codes),
            "axes": torch.eye(codes).repeat(components, 1, 1),
            "variances": torch.ones(components, codes),
        }
        for name, tensor in derived.items():
            self.register_buffer(name, tensor, persistent=False)

    def observe(self, members: Tensor, codes: Tensor, noise: Tensor, labels: Tensor) -> None:
        """`members` is one-hot [N, components]. `noise` is the variance that training adds."""
        x, decay = F.pad(codes, (1, 0), value=1), math.exp(-len(codes) / _MEMORY)
        products = torch.baddbmm(F.pad(noise, (1, 0)).diag(), x[:, :, None], x[:, None])
        self.moments.flatten(1).addmm_(members.T, products.flatten(1), beta=decay)
        if len(self.class_counts):
            self.class_counts.addmm_(labels.T, members, beta=decay)

    def loosen(self) -> None:
        """Keep the distribution, but with so little weight that new data soon replaces it."""
        factor = len(self.moments) / self.moments[:, 0, 0].sum()
        self.moments *= factor
        self.class_counts *= factor

    def calibrate(self) -> None:
        moments = self.moments.cpu().double()  # MPS has neither float64 nor eigh.
        # An unused component decays to 0.
        moments = moments / moments[:, 0, 0].sum() + 1e-9 * torch.eye(moments.shape[1])
        counts = moments[:, 0, 0]
        weights, means = counts / counts.sum(), moments[:, 0, 1:] / counts[:, None]
        own = moments[:, 1:, 1:] / counts[:, None, None] - means[:, :, None] * means[:, None]
        variances, axes = torch.linalg.eigh(own.lerp(torch.tensordot(weights, own, 1), _SHRINKAGE))
        if len(self.class_counts):
            by_class = F.normalize(self.class_counts.cpu() + 1e-6 * weights, p=1)
            weights = by_class.lerp(weights, _SHRINKAGE)
        self.weights.copy_(weights)
        self.means.copy_(means)
        self.axes.copy_(axes)
        self.variances.copy_(variances.clamp(min=1e-4))

    def forward(self, z: Tensor, labels: Tensor | None) -> Tensor:
        """Each step moves `z` as every component would, weighted by that one's posterior."""
        codes = self.means.shape[1]
        weights = self.weights if labels is None else labels @ self.weights
        log_weights = weights.clamp(min=1e-20).log().T[:, :, None]
        x, means, variances = z[:, :codes], self.means[:, None], self.variances[:, None]
        signals = [math.sin(math.pi / 2 * n / _FLOW_STEPS) for n in range(_FLOW_STEPS + 1)]
        spreads = [(1 + signal**2 * (variances - 1)).sqrt() for signal in signals]
        for (signal, spread), (next_signal, next_spread) in itertools.pairwise(
            zip(signals, spreads, strict=True)
        ):
            white = (x - signal * means) @ self.axes / spread  # [components, N, codes]
            logits = log_weights - (white.square() / 2 + spread.log()).sum(2, keepdim=True)
            moved = next_signal * means + (white * next_spread) @ self.axes.transpose(1, 2)
            x = (logits.softmax(0) * moved).sum(0)
        return torch.cat([x, z[:, codes:]], 1)
