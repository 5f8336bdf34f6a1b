"""Orthogonalised updates, as in Muon (Jordan et al., 2024), here without momentum.

A convolution's gradient is dominated by a few directions, and Adam's update is too. Giving every
direction the same weight lets the rarer features be learnt at the same pace.
"""

import torch
from torch import Tensor

from gantrain.networks.ops import platform

_ITERATIONS = 4
_A, _B, _C = 3.4445, -4.775, 2.0315  # of the polynomial that pushes singular values towards 1


def orthogonalized(grads: list[Tensor]) -> list[Tensor]:
    """Each of `grads` [outputs, inputs, h, w] with about equal singular values, and an RMS of 1."""
    matrices = _unit_norm([grad.permute(0, 2, 3, 1).flatten(1) for grad in grads])
    grams = [x @ x.T for x in matrices]
    if platform.uses_gpu_path(grads[0]):  # One padded batch costs arithmetic, and saves launches.
        side = max(map(len, grams))
        padded = grams[0].new_zeros(len(grams), side, side)
        torch._foreach_copy_(_corners(padded, grams), grams)
        transforms = _corners(_whitening(padded), grams)
    else:
        transforms = [_whitening(gram[None])[0] for gram in grams]
    updates = _unit_norm([transform @ x for transform, x in zip(transforms, matrices, strict=True)])
    torch._foreach_mul_(updates, [update.numel() ** 0.5 for update in updates])
    return [
        update.unflatten(1, (*grad.shape[2:], -1)).permute(0, 3, 1, 2)
        for update, grad in zip(updates, grads, strict=True)
    ]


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


def _corners(padded: Tensor, matrices: list[Tensor]) -> list[Tensor]:
    return [padded[index, : len(x), : len(x)] for index, x in enumerate(matrices)]


def _unit_norm(matrices: list[Tensor]) -> list[Tensor]:
    norms = torch._foreach_add(torch._foreach_norm(matrices), 1e-12)
    return list(torch._foreach_div(matrices, norms))
