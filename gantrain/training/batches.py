"""A rank's share of a step's real images, on its device and split into micro-batches."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gantrain.config.method import SMALLEST_MICRO_BATCH
from gantrain.config.size import Size
from gantrain.data.loader import Batch
from gantrain.networks.ops.shapes import area_resized


class MicroBatch(NamedTuple):
    """Its fakes are generated for the same labels and guides as its reals."""

    number: int  # among those of all processes in this step
    reals: Tensor
    labels: Tensor | None = None
    guides: Tensor | None = None
    epoch_length: int = 1


def upload(batch: Batch, device: torch.device) -> MicroBatch:
    """All of `batch`, as one. On CUDA this only queues the copy."""
    labels = None if batch.labels is None else _to_device(batch.labels, device)
    guides = None if batch.guides is None else as_images(batch.guides, device)
    return MicroBatch(0, as_images(batch.pixels, device), labels, guides, batch.epoch_length)


def split_batch(whole: MicroBatch, size: int, rank: int) -> list[MicroBatch]:
    count, columns = len(whole.reals) // size, (whole.reals, whole.labels, whole.guides)
    parts = ([None] * count if column is None else column.split(size) for column in columns)
    numbers = range(rank * count, (rank + 1) * count)
    return list(map(MicroBatch, numbers, *parts, [whole.epoch_length] * count))


def reduced(batch: MicroBatch, halvings: int) -> MicroBatch:
    if not halvings:
        return batch
    shape = Size(batch.reals.shape[3], batch.reals.shape[2]).halved(halvings)[::-1]
    guides = None if batch.guides is None else area_resized(batch.guides, shape)
    return batch._replace(reals=area_resized(batch.reals, shape), guides=guides)


def micro_batch_sizes(share: int) -> list[int]:
    """The micro-batch sizes that divide a rank's share of a batch, the largest first."""
    return [size for size in range(share, SMALLEST_MICRO_BATCH - 1, -1) if share % size == 0]


def as_images(pixels: np.ndarray, device: torch.device) -> Tensor:
    """Bytes [N, H, W, C] to channels-last images in [-1, 1] on the device."""
    return _to_device(pixels, device).permute(0, 3, 1, 2) / 127.5 - 1


def _to_device(values: np.ndarray, device: torch.device) -> Tensor:
    tensor = torch.from_numpy(values)
    if device.type != "cuda":  # Before torch 2.14, MPS may read a non-blocking source once freed.
        return tensor.to(device)
    return tensor.pin_memory().to(device, non_blocking=True)
