"""Derivatives of every order for a linear function, from the function and its adjoint."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Map = Callable[[Tensor], Tensor]


def linear_map(x: Tensor, function: Map, adjoint: Map) -> Tensor:
    """`function(x)`, whose gradient is `adjoint`. That one's gradient is `function` again."""
    return _LinearMap.apply(x, function, adjoint)


class _LinearMap(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, function: Map, adjoint: Map) -> Tensor:
        context.maps = adjoint, function
        return function(x)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:  # type: ignore[override]
        return linear_map(gradient, *context.maps), None, None
