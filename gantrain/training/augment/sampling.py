"""Bilinear sampling, with second derivatives, and a gradient that has the same bits each time."""

from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from gantrain.networks.ops.linear import linear_map
from gantrain.networks.ops.platform import uses_gpu_path
from gantrain.runtime import determinism

_BORDER = (1, 2, 1, 2)  # of zeros, so that all four corners of every sample exist
# Steps of fixed point up to an image's largest gradient. An int32 holds the sum of 256 of those.
_STEPS = 2**23


def sample(images: Tensor, grid: Tensor) -> Tensor:
    """Samples at `grid` [N, H, W, (x, y)], and zeros outside [-1, 1]."""
    may_vary = images.is_cuda and determinism.current() == determinism.OFF
    adjoint = _exact_adjoint if uses_gpu_path(images) and not may_vary else _adjoint
    return linear_map(
        images,
        partial(F.grid_sample, grid=grid, align_corners=False),
        partial(adjoint, grid=grid, shape=images.shape),
    )


def plain_sample(images: Tensor, grid: Tensor) -> Tensor:
    """What `sample` computes, from gathers."""
    padded = F.pad(images, _BORDER).flatten(2)
    first, corners = _corners(grid, images.shape)
    parts = [padded[..., offset:].gather(2, first) * weight for offset, weight in corners]
    return torch.stack(parts).sum(0).unflatten(2, grid.shape[1:3])


def _adjoint(gradient: Tensor, grid: Tensor, shape: torch.Size) -> Tensor:
    backward = torch.ops.aten.grid_sampler_2d_backward
    return backward(gradient, gradient.new_zeros(shape), grid, 0, 0, False, (True, False))[0]


def _exact_adjoint(gradient: Tensor, grid: Tensor, shape: torch.Size) -> Tensor:
    """A GPU adds into a pixel in any order. torch's cure is a slow sort, and MPS has none.

    Sums of integers are the same in any order, so this adds in fixed point.
    """
    count, channels, height, width = shape
    unit = gradient.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-30) / _STEPS
    steps = (gradient / unit).flatten(2)
    sums = steps.new_zeros(count, channels, (height + 3) * (width + 3), dtype=torch.int32)
    first, corners = _corners(grid, shape)
    with determinism.mode(determinism.OFF):
        for offset, weight in corners:
            sums[..., offset:].scatter_add_(2, first, (steps * weight).int())
    return sums.unflatten(2, (height + 3, -1))[..., 1:-2, 1:-2] * unit


def _corners(grid: Tensor, shape: torch.Size) -> tuple[Tensor, list[tuple[int, Tensor]]]:
    """Each sample's top left pixel in the bordered, flattened image, as [N, C, samples]. Then for
    each of its four corners, the offset from that pixel and the weight.
    """
    _, channels, height, width = shape
    x, y = (
        (place * (side / 2) + (side + 1) / 2).clamp(0, side + 1)
        for place, side in zip(grid.flatten(1, 2)[:, None].unbind(3), (width, height), strict=True)
    )
    first = x.long().add_(y.long(), alpha=width + 3).expand(-1, channels, -1)
    across, down = (((1 - share), share) for share in (x.frac(), y.frac()))
    return first, [(i * (width + 3) + j, down[i] * across[j]) for i in (0, 1) for j in (0, 1)]
