"""Feature quantisation (Zhao et al., 2020): each position of a map becomes its nearest code."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gantrain.networks.ops.layers import channels_last
from gantrain.runtime.precision import full_precision

# Codes are stored this much smaller than they are used, and so learn this much faster than the
# weights whose features they must keep up with.
CODE_RATE = 8


class Quantizer(nn.Module):
    """The codes follow the features by gradient, as in VQ-VAE (van den Oord et al., 2017).

    The paper's running means would move with each forward pass of each process. Weights change
    once for each update, alike on every rank.
    """

    def __init__(self, width: int, codebook_size: int) -> None:
        super().__init__()
        self.codes = nn.Parameter(torch.randn(codebook_size, width) / CODE_RATE)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The quantised map, and the mean squared distance from a feature to its code."""
        with full_precision(x.device):
            features = x.permute(0, 2, 3, 1).flatten(0, 2).float()  # [positions, width]
            codes = self.codes * CODE_RATE
            with torch.no_grad():
                distances = torch.addmm(codes.square().sum(1), features, codes.T, alpha=-2)
                distances += features.square().sum(1, keepdim=True)  # [positions, codes]
            chosen = F.embedding(distances.argmin(1), codes)
            # A code that nothing chooses would never be updated, so each is also pulled to its
            # nearest feature. That adds a gradient, and nothing to the loss.
            pull = (codes - features.detach()[distances.argmin(0)]).square().mean()
            loss = (chosen - features).square().mean() + 0.01 * (pull - pull.detach())
        quantised = chosen.detach().unflatten(0, (-1, *x.shape[2:])).permute(0, 3, 1, 2)
        # Gradients pass as if nothing had been replaced.
        return channels_last(quantised.to(x.dtype) + (x - x.detach())), loss
