"""Convolutions for gradient penalties, whose double backward uses only ordinary kernels.

Autograd's own double backward computes a weight's gradient as a convolution with an image-sized
kernel, which is slow. Here the first backward pass is written as a transposed convolution, so
that the second is that one's usual backward pass. It skips the weights, which no penalty reads.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gantrain.networks.ops.platform import compute_dtype

_ARGUMENTS = {
    torch.conv2d: ("input", "weight", "bias", "stride", "padding", "dilation", "groups"),
    torch.conv_transpose2d: (
        *("input", "weight", "bias", "stride", "padding", "output_padding", "groups", "dilation"),
    ),
}


class SecondOrderConvolutions(TorchFunctionMode):
    """A context for a forward pass whose output will be differentiated twice by its input."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func not in _ARGUMENTS or not torch.is_grad_enabled():
            return func(*args, **kwargs)
        given = dict(zip(_ARGUMENTS[func], args, strict=False)) | kwargs
        if isinstance(given.get("padding"), str):
            return func(*args, **kwargs)
        dtype = compute_dtype(given["input"])
        tensors = (given.get(name) for name in ("input", "weight", "bias"))
        stride, padding, dilation, extra = (
            _pair(given.get(name, default))
            for name, default in (
                ("stride", 1),
                ("padding", 0),
                ("dilation", 1),
                ("output_padding", 0),
            )
        )
        options = (
            stride,
            padding,
            dilation,
            func is not torch.conv2d,
            extra,
            given.get("groups", 1),
        )
        return _Convolution.apply(*(x if x is None else x.to(dtype) for x in tensors), options)


def _pair(value: int | Sequence[int]) -> list[int]:
    return [value] * 2 if isinstance(value, int) else list(value)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, x: Tensor, weight: Tensor, bias: Tensor | None, options: Any
    ) -> Tensor:
        context.save_for_backward(x, weight)
        context.options, context.bias_shape = options, None if bias is None else bias.shape
        context.set_materialize_grads(False)
        return torch.convolution(x, weight, bias, *options)

    @staticmethod
    def backward(context: Any, grad: Tensor | None) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (x, weight), options = context.saved_tensors, context.options
        if grad is None:
            return None, None, None, None
        if not torch.is_grad_enabled():
            wanted = context.needs_input_grad[:3]
            backward = torch.ops.aten.convolution_backward
            return *backward(grad, x, weight, context.bias_shape, *options, wanted), None
        stride, padding, dilation, transposed, _, groups = options
        # A stride may leave the last rows unread, and the adjoint must give them back.
        extra = [
            0 if transposed else (side + 2 * p - d * (k - 1) - 1) % s
            for side, p, d, k, s in zip(
                x.shape[2:], padding, dilation, weight.shape[2:], stride, strict=True
            )
        ]
        adjoint = torch.convolution(
            grad, weight, None, stride, padding, dilation, not transposed, extra, groups
        )
        return adjoint, None, None, None
