"""Feature map sizes for any image size, resizing, and circular padding."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from gantrain.config.method import doublings
from gantrain.config.size import Size
from gantrain.networks.ops.layers import channels_last
from gantrain.networks.ops.platform import uses_gpu_path
from gantrain.runtime.precision import full_precision


@dataclass(frozen=True)
class Pyramid:
    """A network's feature maps. They double from `first_map` until they cover `image`."""

    image: Size
    first_map: Size
    levels: int

    @classmethod
    def of(cls, levels: int, image_size: int | str | None, first_map: Sequence[int]) -> "Pyramid":
        """From a network's stored arguments. Without a size, the image is the last map."""
        first = Size(*first_map)
        last = Size(first.width << (levels - 1), first.height << (levels - 1))
        return cls(Size.of(image_size) if image_size else last, first, levels)

    @classmethod
    def for_image(cls, image: Size) -> "Pyramid":
        """The one whose first map has about 16 positions."""
        count = doublings(image)
        return cls(image, image.halved(count), count + 1)

    def size_at(self, level: int) -> Size:
        return Size(self.first_map.width << level, self.first_map.height << level)

    def shape_at(self, level: int) -> tuple[int, int]:
        """As tensors have it: height, then width."""
        return self.size_at(level)[::-1]

    @property
    def canvas(self) -> Size:
        return self.size_at(self.levels - 1)

    def halved(self, times: int) -> "Pyramid":
        """Without so many of its last levels."""
        return Pyramid(self.image.halved(times), self.first_map, self.levels - times)

    def to_image(self, x: Tensor, *, resize: bool) -> Tensor:
        """From the last map's size to the image's."""
        width, height = self.image
        return resized(x, (height, width)) if resize else x[:, :, :height, :width]

    def to_canvas(self, x: Tensor, *, resize: bool) -> Tensor:
        """From the image's size to the last map's."""
        (width, height), image = self.canvas, self.image
        if self.canvas == image or resize:
            return resized(x, (height, width))
        return F.pad(x, (0, width - image.width, 0, height - image.height))


def interpolated(x: Tensor, shape: Sequence[int], mode: str = "bilinear") -> Tensor:
    """`F.interpolate`, with a backward pass that is fast and deterministic on a GPU too."""
    if not uses_gpu_path(x):
        return F.interpolate(x, tuple(shape), mode=mode)
    with full_precision(x.device):
        return resized(x, shape, mode, antialias=False)


def resized(
    x: Tensor, shape: Sequence[int], mode: str = "bilinear", *, antialias: bool = True
) -> Tensor:
    """To `shape` (height, width), with the weights of one of `F.interpolate`'s modes.

    Two matrix products, because torch's own kernels have no deterministic backward pass on CUDA,
    and MPS has "area" only for sizes that divide.
    """
    if tuple(x.shape[2:]) == tuple(shape):
        return x
    rows, columns = (
        resizing_matrix([x.shape[2 + n]], [shape[n]], mode, x.dtype, x.device, antialias)
        for n in (0, 1)
    )
    return channels_last(rows.T @ x @ columns)


def resizing_matrix(
    old: Sequence[int],
    new: Sequence[int],
    mode: str,
    dtype: torch.dtype,
    device: torch.device,
    antialias: bool = True,
) -> Tensor:
    """[old positions, new positions], for one axis or for a flattened map."""
    make = _resizing.__wrapped__ if torch.compiler.is_compiling() else _resizing
    return make(tuple(old), tuple(new), mode, dtype, device, antialias and mode == "bilinear")


def area_resized(x: Tensor, shape: Sequence[int]) -> Tensor:
    height, width = x.shape[2:]
    if height % shape[0] or width % shape[1]:
        return resized(x, shape, "area")
    return F.avg_pool2d(x, (height // shape[0], width // shape[1]))


def random_crops(x: Tensor, shape: Sequence[int]) -> Tensor:
    """One of each image. As matrix products, whose gradient is deterministic on any device."""

    def selection(old: int, new: int) -> Tensor:
        starts = torch.randint(old - new + 1, (len(x), 1, 1, 1), device=x.device)
        places = torch.arange(old, device=x.device)
        return (starts + places[:new, None] == places).to(x.dtype)

    rows, columns = map(selection, x.shape[2:], shape)
    with full_precision(x.device):
        return channels_last(rows @ x @ columns.mT)


@cache
def _resizing(
    old: tuple[int, ...],
    new: tuple[int, ...],
    mode: str,
    dtype: torch.dtype,
    device: torch.device,
    antialias: bool,
) -> Tensor:
    # A compiled graph must not copy from the host. Otherwise the CPU is safest: MPS lacks "area".
    made_on = device if torch.compiler.is_compiling() else None
    matrix = torch.ones(1, 1, device=made_on)
    for before, after in zip(old, new, strict=True):
        identity = torch.eye(before, device=made_on)[None, None]
        axis = F.interpolate(identity, (before, after), mode=mode, antialias=antialias)
        matrix = torch.kron(matrix, axis[0, 0].contiguous())
    return matrix.to(device, dtype)


def wrapped(layer: Callable[[Tensor], Tensor], x: Tensor, wrap: bool) -> Tensor:
    """`layer(x)`; with `wrap`, as if `x` were tiled. The layer may look one pixel each way."""
    if not wrap:
        return layer(x)
    height = x.shape[2]
    x = torch.cat([x[:, :, -1:], x, x[:, :, :1]], 2)
    x = layer(channels_last(torch.cat([x[..., -1:], x, x[..., :1]], 3)))
    margin = x.shape[2] // (height + 2)
    return channels_last(x[:, :, margin:-margin, margin:-margin])
