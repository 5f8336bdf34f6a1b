"""Spectral normalisation (Miyato et al., 2018), for all of a network's convolutions at once.

torch's version runs a power iteration in every forward pass, so its result would depend on how a
batch is split. Here there is one for each update.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gantrain.networks.ops.platform import spread
from gantrain.runtime.precision import full_precision


class SpectralConv(nn.Conv2d):
    """Holds a convolution's weights, and its estimated first singular vectors."""

    left: Tensor
    right: Tensor

    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1, padding: int = 0):
        super().__init__(inputs, outputs, size, stride, padding)
        self.register_buffer("left", torch.randn(outputs))
        self.register_buffer("right", torch.zeros(inputs * size**2))
        for _ in range(15):
            power_iteration([self])


@torch.no_grad()
def power_iteration(convs: Sequence[SpectralConv]) -> Sequence[Tensor]:
    """Refine the singular vectors. Returns the singular values."""
    matrices = [_as_matrix(conv.weight) for conv in convs]
    lefts, rights = [conv.left for conv in convs], [conv.right for conv in convs]
    _normalized_products([matrix.T for matrix in matrices], lefts, out=rights)
    return _normalized_products(matrices, rights, out=lefts)


def _normalized_products(
    matrices: list[Tensor], vectors: list[Tensor], *, out: list[Tensor]
) -> Sequence[Tensor]:
    for matrix, vector, result in zip(matrices, vectors, out, strict=True):
        torch.mv(matrix, vector, out=result)
    norms = torch._foreach_clamp_min(torch._foreach_norm(out), 1e-12)
    torch._foreach_div_(out, spread(norms, out))
    return norms


def normalized_parameters(
    convs: Sequence[SpectralConv], dtype: torch.dtype, norms: Sequence[Tensor] | None = None
) -> list[tuple[Tensor, Tensor]]:
    """Each one's weight, divided by its largest singular value, and its bias; in `dtype`."""
    if torch.compiler.is_compiling():  # The compiler fuses the plain form by itself.
        return plain_normalized_parameters(convs, dtype)
    tensors = _Normalize.apply(
        convs, dtype, norms, *(c.weight for c in convs), *(c.bias for c in convs)
    )
    return list(zip(tensors[: len(convs)], tensors[len(convs) :], strict=True))


def plain_normalized_parameters(
    convs: Sequence[SpectralConv], dtype: torch.dtype, *_: object
) -> list[Any]:
    norms = [(c.left[:, None] * _as_matrix(c.weight) * c.right).sum() for c in convs]
    return [
        ((c.weight / norm).to(dtype), c.bias.to(dtype))  # type: ignore[union-attr]
        for c, norm in zip(convs, norms, strict=True)
    ]


class _Normalize(torch.autograd.Function):
    """W / s with s = u'Wv, whose gradient is (G - <G, W / s> uv') / s."""

    @staticmethod
    def forward(
        context: Any,
        convs: Sequence[SpectralConv],
        dtype: torch.dtype,
        norms: Any,
        *parameters: Tensor,
    ) -> Any:
        weights, biases = parameters[: len(convs)], parameters[len(convs) :]
        with full_precision(weights[0].device):
            # After a power iteration, u = Wv / |Wv|, and so s = |Wv|.
            norms = norms or torch._foreach_norm(
                [_as_matrix(conv.weight) @ conv.right for conv in convs]
            )
        normalized = torch._foreach_div(weights, spread(norms, weights))
        context.convs, context.norms = convs, norms
        context.save_for_backward(*weights)
        return tuple(_converted([*normalized, *biases], dtype))

    @staticmethod
    def backward(context: Any, *grads: Tensor) -> Any:
        convs, norms, weights = context.convs, context.norms, context.saved_tensors
        results = _converted(grads, weights[0].dtype)
        matrices = [_as_matrix(grad) for grad in results[: len(convs)]]
        dots = [
            torch.dot(g.flatten(), _as_matrix(w).flatten())
            for g, w in zip(matrices, weights, strict=True)
        ]
        lefts = [conv.left for conv in convs]
        lefts = list(torch._foreach_mul(lefts, spread(torch._foreach_div(dots, norms), lefts)))
        for matrix, left, conv in zip(matrices, lefts, convs, strict=True):
            matrix.addr_(left, conv.right, alpha=-1)
        torch._foreach_div_(matrices, spread(norms, matrices))
        return None, None, None, *results


def _converted(tensors: Sequence[Tensor], dtype: torch.dtype) -> list[Tensor]:
    """Channels-last copies in `dtype`, by one kernel."""
    layouts = [torch.channels_last if x.ndim == 4 else torch.contiguous_format for x in tensors]
    copies = [
        torch.empty_like(x, dtype=dtype, memory_format=f)
        for x, f in zip(tensors, layouts, strict=True)
    ]
    torch._foreach_copy_(copies, list(tensors))
    return copies


def _as_matrix(weight: Tensor) -> Tensor:
    return weight.permute(0, 2, 3, 1).flatten(1)  # a view when channels-last
