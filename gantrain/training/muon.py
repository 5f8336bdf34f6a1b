"""Orthogonalised updates, as in Muon (Jordan et al., 2024), here without momentum.

A convolution's gradient is dominated by a few directions, and Adam's update is too. Giving every
direction the same weight lets the rarer features be learnt at the same pace.
"""

import torch
from torch import Tensor

_ITERATIONS = 4
_A, _B, _C = 3.4445, -4.775, 2.0315  # of the polynomial that pushes singular values towards 1


def orthogonalized(grad: Tensor) -> Tensor:
    """`grad` [outputs, inputs, h, w] with about equal singular values, and a mean square of 1."""
    matrix = grad.permute(0, 2, 3, 1).flatten(1)  # no copy when channels-last
    is_tall = matrix.shape[0] > matrix.shape[1]
    x = _unit_norm(matrix.T if is_tall else matrix)
    # Newton-Schulz on the small Gram matrix: x is multiplied only once, at the end.
    gram, transform = x @ x.T, None
    for remaining in reversed(range(_ITERATIONS)):
        factor = torch.addmm(gram, gram, gram, beta=_B, alpha=_C)
        factor.diagonal().add_(_A)
        transform = factor if transform is None else factor @ transform
        if remaining:
            gram = factor @ gram @ factor
    assert transform is not None
    x = _unit_norm(transform @ x) * grad.numel() ** 0.5
    return (x.T if is_tall else x).unflatten(1, (*grad.shape[2:], -1)).permute(0, 3, 1, 2)


def _unit_norm(x: Tensor) -> Tensor:
    return x / (x.norm() + 1e-12)
