"""Orthogonalised updates, as in Muon (Jordan et al., 2024), here without momentum.

A convolution's gradient is dominated by a few directions, and Adam's update is too. Giving every
direction the same weight lets the rarer features be learnt at the same pace.
"""

from collections import defaultdict

import torch
from torch import Tensor

from gantrain.networks.ops import platform

_ITERATIONS = 4
_FREE_PADDING = 512  # Up to this side, a product takes a GPU little longer than its launch.
_A, _B, _C = 3.4445, -4.775, 2.0315  # of the polynomial that pushes singular values towards 1


def orthogonalized(grads: list[Tensor]) -> list[Tensor]:
    """Each of `grads` [outputs, inputs, h, w] with about equal singular values, and an RMS of 1."""
    matrices = _unit_norm([grad.permute(0, 2, 3, 1).flatten(1) for grad in grads])
    batches = defaultdict(list)
    for index, x in enumerate(matrices):
        # On a GPU, padding costs arithmetic and saves launches. A CPU takes each matrix alone.
        size_class = (max(len(x), _FREE_PADDING) - 1).bit_length()
        batches[size_class if platform.uses_gpu_path(x) else index].append(index)
    whitened: dict[int, Tensor] = {}
    for indices in batches.values():
        whitened |= dict(zip(indices, _whitened([matrices[n] for n in indices]), strict=True))
    updates = _unit_norm([whitened[index] for index in range(len(grads))])
    torch._foreach_mul_(updates, [update.numel() ** 0.5 for update in updates])
    return [
        update.unflatten(1, (*grad.shape[2:], -1)).permute(0, 3, 1, 2)
        for update, grad in zip(updates, grads, strict=True)
    ]


def _whitened(matrices: list[Tensor]) -> list[Tensor]:
    side = max(map(len, matrices))
    grams = matrices[0].new_zeros(len(matrices), side, side)
    for gram, x in zip(grams, matrices, strict=True):
        torch.mm(x, x.T, out=gram[: len(x), : len(x)])
    return [t[: len(x), : len(x)] @ x for t, x in zip(_whitening(grams), matrices, strict=True)]


def _whitening(grams: Tensor) -> Tensor:
    """About grams^(-1/2), by Newton-Schulz. On these small matrices it is cheaper than on x."""
    transform = None
    for remaining in reversed(range(_ITERATIONS)):
        factor = torch.baddbmm(grams, grams, grams, beta=_B, alpha=_C)
        factor.diagonal(dim1=1, dim2=2).add_(_A)
        transform = factor if transform is None else factor @ transform
        if remaining:
            grams = factor @ grams @ factor
    assert transform is not None
    return transform


def _unit_norm(matrices: list[Tensor]) -> list[Tensor]:
    norms = torch._foreach_add(torch._foreach_norm(matrices), 1e-12)
    return list(torch._foreach_div(matrices, platform.spread(norms, matrices)))
