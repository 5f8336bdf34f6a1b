"""Transforms that move pixels. Their gradients need no scatter, which a GPU sums in any order."""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

from gantrain.networks.ops import resample
from gantrain.networks.ops.linear import linear_map
from gantrain.networks.ops.platform import constant, uses_gpu_path
from gantrain.training.augment.random import PerImage, Probability, broadcast
from gantrain.training.augment.sampling import sample

_MAX_SHIFT = 0.125  # of the side
# The symlet 6 low-pass filter. It is orthogonal, so up- and downsampling loses nothing.
_SYM6 = (
    *(0.015404109327027373, 0.0034907120842174702, -0.11799011114819057, -0.048311742585633),
    *(0.4910559419267466, 0.787641141030194, 0.3379294217276218, -0.07263752278646252),
    *(-0.021060292512300564, 0.04472490177066578, 0.0017677118642428036, -0.007800708325034148),
)
_ALONG_ROWS, _ALONG_COLUMNS = resample.outer((1.0,), _SYM6), resample.outer(_SYM6, (1.0,))
_OVERHANG = len(_SYM6) // 2 - 1  # Upsampled pixels that the filter reaches beyond each edge.
# Up to this size, a dense matrix for each axis is quicker than filters on so few channels.
_MAX_DENSE_SIDE = 256


def translation(images: Tensor, prob: Probability) -> Tensor:
    """Shift by whole pixels, filling in zeros."""
    shifts, (down, across) = _shifts(images, prob), _max_shifts(images)
    padding = (across, across, down, down)
    return F.pad(_rolled(F.pad(images, padding), shifts), [-n for n in padding])


def offset(images: Tensor, prob: Probability, down: bool = True, across: bool = True) -> Tensor:
    """Shift by any number of pixels, wrapping around."""
    sample = PerImage(images, prob)
    shifts = sample.with_prob(_integer_pairs(sample, images.shape[2:]))
    return _rolled(images, shifts * constant((down, across), images.device, torch.long))


def blit(images: Tensor, prob: Probability) -> Tensor:
    """Mirror, rotate by quarter turns, and shift by whole pixels, reflecting at the edges."""
    (height, width), sample = images.shape[2:], PerImage(images, prob)
    mirrored = broadcast(sample.with_prob(sample.integers(2)) == 1)
    quarters = broadcast(sample.with_prob(sample.integers(4)))
    # A quarter turn swaps the axes and reverses one of them.
    if height == width:
        images = torch.where(quarters % 2 == 1, images.transpose(2, 3), images)
    else:
        quarters = quarters // 2 * 2  # Only half turns keep the shape.
    images = torch.where((quarters == 1) | (quarters == 2), images.flip(2), images)
    images = torch.where((quarters >= 2) ^ mirrored, images.flip(3), images)
    margin = max(_max_shifts(images))
    return F.pad(_rolled(reflect_pad(images, margin), _shifts(images, prob)), [-margin] * 4)


def warp(images: Tensor, prob: Probability) -> Tensor:
    """ADA's scale, rotation, stretch, second rotation and shift, as one filtered resampling."""
    (height, width), sample = images.shape[2:], PerImage(images, prob)
    scale, stretch = (sample.with_prob((0.2 * sample.normal()).exp2(), 1) for _ in range(2))
    turns = PerImage(images, 1 - (1 - prob) ** 0.5)  # so that at least one fires with `prob`
    before, after = (_rotation(turns.with_prob(turns.uniform(-math.pi, math.pi))) for _ in range(2))
    extent = constant((_MAX_SHIFT * width, _MAX_SHIFT * height), images.device)
    shift = sample.with_prob(extent * sample.normal(2))
    linear = (before * torch.stack([scale * stretch, scale / stretch], 1)[:, None]) @ after
    if not uses_gpu_path(images) and not shift.any() and (linear == torch.eye(2)).all():
        return images
    return affine(images, linear, (linear @ shift[:, :, None])[:, :, 0])


def affine(images: Tensor, linear: Tensor, offset: Tensor) -> Tensor:
    """Output pixel (x, y), counted from the centre, shows the input at linear @ (x, y) + offset.

    Beyond its edges, the input is mirrored. A CPU pads it by as much as this batch needs. A GPU
    mirrors the coordinates, because its shapes must not depend on the data.
    """
    (height, width), device = images.shape[2:], images.device
    margin = _OVERHANG if uses_gpu_path(images) else _margin(images, linear, offset)
    is_small = max(height, width) <= _MAX_DENSE_SIDE
    x = (upsample if is_small else plain_upsample)(images, margin)

    ys, xs = (_sample_positions(side, device) for side in (height, width))
    across = torch.addcmul(offset[:, None], xs, linear[:, None, :, 0])  # [N, samples, 2]
    grid = across[:, None] + (ys * linear[:, None, :, 1])[:, :, None]
    if uses_gpu_path(images):
        edge = constant(((width - 1) / 2, (height - 1) / 2), device)
        grid = ((grid - edge) % constant((2 * width - 2, 2 * height - 2), device)).sub_(
            edge, alpha=2
        ).abs_() - edge
    grid = grid / constant((width / 2 + margin, height / 2 + margin), device)
    return (downsample if is_small else plain_downsample)(sample(x, grid))


def _margin(images: Tensor, linear: Tensor, offset: Tensor) -> int:
    sides, side = torch.tensor(images.shape[:1:-1]), max(images.shape[2:])
    reach = (linear.abs() * (sides + _OVERHANG) / 2).sum(2) + offset.abs()
    # Rounded up to sixteenths, because every new shape costs new kernels and matrices.
    sixteenths = math.ceil(16 * max(0, (reach - sides / 2).max().item() + _OVERHANG) / side)
    return min(side - 1, math.ceil(sixteenths * side / 16))


def _sample_positions(side: int, device: torch.device) -> Tensor:
    """[samples, 1]: at twice the resolution, in pixels from the centre."""
    count = 2 * (side + _OVERHANG)
    return constant(tuple(((n - (count - 1) / 2) / 2,) for n in range(count)), device)


def plain_upsample(images: Tensor, margin: int) -> Tensor:
    x = resample.correlate_transposed(
        reflect_pad(images, margin), _ALONG_ROWS, (0, _OVERHANG), (1, 2)
    )
    return resample.correlate_transposed(x, _ALONG_COLUMNS, (_OVERHANG, 0), (2, 1))


def plain_downsample(x: Tensor) -> Tensor:
    x = resample.correlate(x, _ALONG_ROWS, (0, 0), (1, 2))
    return resample.correlate(x, _ALONG_COLUMNS, (0, 0), (2, 1))


def upsample(images: Tensor, margin: int) -> Tensor:
    rows, columns = (_upsampling(n, margin, images.dtype, images.device) for n in images.shape[2:])
    return rows.T @ images.contiguous() @ columns


def downsample(x: Tensor) -> Tensor:
    rows, columns = (_downsampling(n, x.dtype, x.device) for n in x.shape[2:])
    return rows.T @ (x @ columns)


@lru_cache(maxsize=64)
def _upsampling(size: int, margin: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    padded = reflect_pad(torch.eye(size, dtype=dtype)[None, None], margin)
    rows = padded[:, :, margin : margin + size]
    return resample.correlate_transposed(rows, _ALONG_ROWS, (0, _OVERHANG), (1, 2))[0, 0].to(device)


@lru_cache(maxsize=16)
def _downsampling(size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    rows = torch.eye(size, dtype=dtype)
    return resample.correlate(rows[None, None], _ALONG_ROWS, (0, 0), (1, 2))[0, 0].to(device)


def reflect_pad(images: Tensor, margin: int) -> Tensor:
    """torch's own has no deterministic gradient on CUDA, and no margin as wide as the image."""
    for axis, side in enumerate(images.shape[2:], 2):
        for done in range(0, margin, side - 1):
            size = min(side - 1, margin - done)
            first, last = (images.narrow(axis, start, size) for start in (1, -size - 1))
            images = torch.cat([first.flip(axis), images, last.flip(axis)], axis)
    return images


def _max_shifts(images: Tensor) -> tuple[int, ...]:
    return tuple(round(_MAX_SHIFT * side) for side in images.shape[2:])


def _shifts(images: Tensor, prob: Probability) -> Tensor:
    sample, most = PerImage(images, prob), _max_shifts(images)
    shifts = _integer_pairs(sample, [2 * n + 1 for n in most])
    return sample.with_prob(shifts - constant(most, images.device, torch.long))


def _integer_pairs(sample: PerImage, highs: Sequence[int]) -> Tensor:
    """[N, 2]: uniform from 0, and below each of the two `highs`."""
    values = sample.integers(math.lcm(*highs), 2)
    return (
        values
        if highs[0] == highs[1]
        else values % constant(tuple(highs), values.device, torch.long)
    )


def _rotation(angle: Tensor) -> Tensor:
    cos, sin = angle.cos(), angle.sin()
    return torch.stack([cos, -sin, sin, cos], 1).view(-1, 2, 2)


def _rolled(images: Tensor, shifts: Tensor) -> Tensor:
    """Each image rolled by its own `shifts` [N, (down, across)]. The gradient is rolled back."""
    return linear_map(images, lambda x: _roll(x, shifts, 1), lambda x: _roll(x, shifts, -1))


def _roll(images: Tensor, shifts: Tensor, sign: int) -> Tensor:
    rows, columns = (
        constant(range(side), images.device, torch.long).sub(shift, alpha=sign) % side
        for side, shift in zip(images.shape[2:], shifts.split(1, 1), strict=True)
    )
    index = columns[:, None].add(rows[:, :, None], alpha=images.shape[3]).flatten(1)
    pixels = images.permute(0, 2, 3, 1).flatten(1, 2)  # [N, H*W, C]
    picked = pixels.gather(1, index[:, :, None].expand_as(pixels))
    return picked.unflatten(1, images.shape[2:]).permute(0, 3, 1, 2)
