"""Choosing between a CPU's and a GPU's way to compute something, and keeping constants at hand."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor

_pretends_gpu = False


def uses_gpu_path(x: Tensor) -> bool:
    """A GPU wants few kernels of fixed shapes. A CPU wants the least arithmetic."""
    return _pretends_gpu or not x.is_cpu


def is_eager_fp32_on_a_cpu(x: Tensor) -> bool:
    """Where our own CPU kernels are faster. Not on GPUs, under autocast or when compiling."""
    return not (
        uses_gpu_path(x) or torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling()
    )


@contextmanager
def as_on_a_gpu(enabled: bool = True) -> Iterator[None]:
    """Take the GPU's branches on a CPU, to count and to test them."""
    global _pretends_gpu
    before, _pretends_gpu = _pretends_gpu, enabled
    try:
        yield
    finally:
        _pretends_gpu = before


def spread(scalars: Sequence[Tensor], like: Sequence[Tensor]) -> list[Tensor]:
    """One of `scalars` for each tensor in `like`, as the second list of a `foreach` operation.

    Unless the two lists have the same shapes and strides, CUDA launches a kernel for each pair.
    """
    if not uses_gpu_path(like[0]):
        return list(scalars)
    filled = torch.cat([scalar.expand(x.numel()) for scalar, x in zip(scalars, like, strict=True)])
    return views_like(like, filled)


def views_like(tensors: Sequence[Tensor], flat: Tensor) -> list[Tensor]:
    """Consecutive parts of `flat`, with the shapes and strides of `tensors`, which have no gaps."""
    parts = flat.split([x.numel() for x in tensors])
    return [part.as_strided(x.shape, x.stride()) for part, x in zip(parts, tensors, strict=True)]


def safe_for_batch_norm(x: Tensor) -> Tensor:
    """Before torch 2.14, MPS gets batch norm's gradient wrong on channels-last input."""
    return x.contiguous() if x.is_mps else x


def compute_dtype(x: Tensor) -> torch.dtype:
    """What autocast would run a convolution on `x` in."""
    kind = x.device.type
    return (
        torch.get_autocast_dtype(kind)
        if kind != "meta" and torch.is_autocast_enabled(kind)
        else x.dtype
    )


def constant(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """`values`, a number or nested tuples, as a tensor that is copied to the device only once."""
    make = _constant.__wrapped__ if torch.compiler.is_compiling() else _constant
    return make(values, device, dtype)


@cache
def _constant(values: Any, device: torch.device, dtype: torch.dtype | None) -> Tensor:
    return torch.tensor(values, dtype=dtype, device=device)
