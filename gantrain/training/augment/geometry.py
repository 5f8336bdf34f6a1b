"""Transforms that move pixels. They are built on gathers, which CUDA can do deterministically."""

import math
from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from gantrain.networks.ops import resample
from gantrain.training.augment.random import sometimes, uniform

_LARGEST_SHIFT = 0.125  # of the side
# The symlet 6 low-pass filter. It is orthogonal, so enlarging and then reducing loses nothing.
_SYM6 = (
    *(0.015404109327027373, 0.0034907120842174702, -0.11799011114819057, -0.048311742585633),
    *(0.4910559419267466, 0.787641141030194, 0.3379294217276218, -0.07263752278646252),
    *(-0.021060292512300564, 0.04472490177066578, 0.0017677118642428036, -0.007800708325034148),
)
_ALONG_ROWS, _ALONG_COLUMNS = resample.outer((1.0,), _SYM6), resample.outer(_SYM6, (1.0,))
_OVERHANG = len(_SYM6) // 2 - 1  # Enlarged samples that the filter reaches beyond each edge.
# Up to this size, a dense matrix for each axis is quicker than filters on so few channels.
_LARGEST_DENSE_SIZE = 256


def translation(images: Tensor, prob: float) -> Tensor:
    """Shift by whole pixels, filling in zeros."""
    size = images.shape[-1]
    sources = torch.arange(size) - _shifts(len(images), size, prob)[:, :, None]
    return _pick(F.pad(images, (1, 1, 1, 1)), sources.clamp(-1, size) + 1)


def offset(images: Tensor, prob: float, down: bool = True, across: bool = True) -> Tensor:
    """Shift by any number of pixels, wrapping around."""
    size = images.shape[-1]
    shifts = sometimes(prob, torch.randint(size, [len(images), 2])) * torch.tensor([down, across])
    return _pick(images, (torch.arange(size) - shifts[:, :, None]) % size)


def blit(images: Tensor, prob: float) -> Tensor:
    """Mirror, turn by quarters, and shift by whole pixels, reflecting at the edges."""
    count, size = len(images), images.shape[-1]
    mirrored = sometimes(prob, torch.randint(2, [count])) == 1
    quarters = sometimes(prob, torch.randint(4, [count]))
    sources = _reflected(torch.arange(size) - _shifts(count, size, prob)[:, :, None], size)
    # A quarter turn swaps the axes and reverses one of them.
    swapped = quarters % 2 == 1
    backwards = torch.stack([(quarters == 1) | (quarters == 2), (quarters >= 2) ^ mirrored], 1)
    sources = torch.where(backwards[:, :, None], size - 1 - sources, sources)
    swapped = swapped.to(images.device)[:, None, None, None]
    return _pick(torch.where(swapped, images.transpose(2, 3), images), sources)


def warp(images: Tensor, prob: float) -> Tensor:
    """ADA's scale, rotation, stretch, second rotation and shift, as one filtered resampling."""
    count, size = len(images), images.shape[-1]
    turn_prob = 1 - math.sqrt(1 - prob)  # So that one of the two fires with `prob`.
    scale = sometimes(prob, 2 ** (0.2 * torch.randn(count)), 1)
    stretch = sometimes(prob, 2 ** (0.2 * torch.randn(count)), 1)
    before, after = (
        _rotation(sometimes(turn_prob, uniform(count, -math.pi, math.pi))) for _ in range(2)
    )
    shift = sometimes(prob, _LARGEST_SHIFT * size * torch.randn(count, 2))
    linear = before @ torch.diag_embed(torch.stack([scale * stretch, scale / stretch], 1)) @ after
    if not shift.any() and (linear == torch.eye(2)).all():
        return images
    return affine(images, linear, (linear @ shift[:, :, None])[:, :, 0])


def affine(images: Tensor, linear: Tensor, offset: Tensor) -> Tensor:
    """Output pixel (x, y), counted from the centre, shows the input at linear @ (x, y) + offset."""
    size = images.shape[-1]
    reach = (linear.abs().sum(2) * (size + _OVERHANG) / 2 + offset.abs()).max().item()
    # In sixteenths of the size, as every new shape has a price in kernels and matrices.
    sixteenths = math.ceil(16 * max(0, reach - size / 2 + _OVERHANG) / size)
    margin = min(size - 1, math.ceil(sixteenths * size / 16))
    is_small = size <= _LARGEST_DENSE_SIZE
    x = (enlarge if is_small else plain_enlarge)(images, margin)

    # Sample at twice the resolution, in units where the padded image spans [-1, 1].
    linear, offset = (part.to(x.device) / (size / 2 + margin) for part in (linear, offset))
    samples = 2 * (size + _OVERHANG)
    steps = (torch.arange(samples, device=x.device) - (samples - 1) / 2)[:, None] / 2
    across = steps * linear[:, None, :, 0] + offset[:, None]  # [N, samples, 2]
    down = steps * linear[:, None, :, 1]
    grid = across[:, None] + down[:, :, None]
    has_fast_adjoint = x.is_cpu or (x.is_cuda and not torch.are_deterministic_algorithms_enabled())
    x = sample(x, grid) if has_fast_adjoint else plain_sample(x, grid)
    return (reduce if is_small else plain_reduce)(x)


def plain_enlarge(images: Tensor, margin: int) -> Tensor:
    x = resample.spread(reflect_pad(images, margin), _ALONG_ROWS, (0, _OVERHANG), (1, 2))
    return resample.spread(x, _ALONG_COLUMNS, (_OVERHANG, 0), (2, 1))


def plain_reduce(x: Tensor) -> Tensor:
    x = resample.correlate(x, _ALONG_ROWS, (0, 0), (1, 2))
    return resample.correlate(x, _ALONG_COLUMNS, (0, 0), (2, 1))


def enlarge(images: Tensor, margin: int) -> Tensor:
    matrix = _enlarging(images.shape[-1], margin, images.dtype, images.device)
    return matrix.T @ images.contiguous() @ matrix


def reduce(x: Tensor) -> Tensor:
    matrix = _reducing(x.shape[-1], x.dtype, x.device)
    return matrix.T @ (x @ matrix)


@lru_cache(maxsize=32)
def _enlarging(size: int, margin: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    rows = torch.eye(size, dtype=dtype)[:, _reflected(torch.arange(-margin, size + margin), size)]
    return resample.spread(rows[None, None], _ALONG_ROWS, (0, _OVERHANG), (1, 2))[0, 0].to(device)


@lru_cache(maxsize=4)
def _reducing(size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    rows = torch.eye(size, dtype=dtype)
    return resample.correlate(rows[None, None], _ALONG_ROWS, (0, 0), (1, 2))[0, 0].to(device)


def reflect_pad(images: Tensor, margin: int) -> Tensor:
    size = images.shape[-1]
    sources = _reflected(torch.arange(-margin, size + margin), size)
    return _pick(images, sources.expand(len(images), 2, -1))


def sample(images: Tensor, grid: Tensor) -> Tensor:
    """Bilinear samples at `grid` [N, H, W, (x, y)], and zeros outside [-1, 1]."""
    return _Sample.apply(images, grid, images.shape, False)


def plain_sample(images: Tensor, grid: Tensor) -> Tensor:
    """What `sample` computes, from gathers."""
    size = images.shape[-1]
    padded = F.pad(images, (1, 2, 1, 2)).flatten(2)
    place = ((grid.flatten(1, 2)[:, None] + 1) * size / 2 + 0.5).clamp(0, size + 1)
    (left, top), (right_share, low_share) = place.long().unbind(3), place.frac().unbind(3)
    corner = (top * (size + 3) + left).expand(-1, images.shape[1], -1)
    upper, lower = (
        torch.lerp(padded.gather(2, start), padded.gather(2, start + 1), right_share)
        for start in (corner, corner + size + 3)
    )
    return torch.lerp(upper, lower, low_share).unflatten(2, grid.shape[1:3])


class _Sample(torch.autograd.Function):
    """Sampling is linear in the image, which gives the second derivative that R1 needs, and that
    some versions of torch lack.
    """

    @staticmethod
    def forward(context: Any, x: Tensor, grid: Tensor, shape: torch.Size, adjoint: bool) -> Tensor:
        context.arguments = (grid, shape, not adjoint)
        if not adjoint:
            return F.grid_sample(x, grid, align_corners=False)
        backward = torch.ops.aten.grid_sampler_2d_backward
        return backward(x, x.new_zeros(shape), grid, 0, 0, False, (True, False))[0]

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        return _Sample.apply(gradient, *context.arguments), None, None, None


def _shifts(count: int, size: int, prob: float) -> Tensor:
    most = round(_LARGEST_SHIFT * size)
    return sometimes(prob, torch.randint(-most, most + 1, [count, 2]))


def _rotation(angle: Tensor) -> Tensor:
    return torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).view(-1, 2, 2)


def _reflected(positions: Tensor, size: int) -> Tensor:
    return size - 1 - (size - 1 - positions.abs()).abs()


def _pick(images: Tensor, sources: Tensor) -> Tensor:
    """Image n's pixel (i, j) comes from row sources[n, 0, i] and column sources[n, 1, j]."""
    rows, columns = sources.to(images.device).unbind(1)
    index = (rows[:, :, None] * images.shape[-1] + columns[:, None]).flatten(1)
    pixels = images.permute(0, 2, 3, 1).flatten(1, 2)  # [N, H*W, C]
    picked = pixels.gather(1, index[:, :, None].expand(-1, -1, images.shape[1]))
    return picked.unflatten(1, (rows.shape[1], -1)).permute(0, 3, 1, 2)
