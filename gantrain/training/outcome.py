"""The one all-reduce that ends a step: it averages the metrics, and spreads any reason to undo."""

import enum
from collections.abc import Collection
from typing import NamedTuple

import torch
from torch import Tensor

from gantrain.runtime.distributed import ProcessGroup
from gantrain.training.pairing import CODES
from gantrain.training.regularizers import Metrics

_SLOTS = 256  # Fixed, because a rank that has failed has fewer metrics.


class Setback(enum.IntEnum):
    """Each has a slot, counted from the end."""

    VETO = -1
    OUT_OF_MEMORY = -2
    NONDETERMINISM = -3


class Outcome(NamedTuple):
    """The same on every rank. A sum never loses a NaN, so one on any rank is among the `means`."""

    means: dict[str, float]
    codes: Tensor  # those of all ranks, flattened, and still on the device
    setbacks: set[Setback]


def agree(
    metrics: Metrics, setbacks: Collection[Setback], group: ProcessGroup, code_numbers: int = 0
) -> Outcome:
    """The metric CODES, of so many numbers on each rank, is gathered and not averaged."""
    scalars = {name: value.flatten() for name, value in metrics.items() if name != CODES}
    assert len(scalars) + len(Setback) <= _SLOTS, "A step has too many metrics."
    totals = torch.zeros(_SLOTS + group.size * code_numbers, device=group.device)
    slots, codes = totals[:_SLOTS], totals[_SLOTS:]
    torch.cat(list(scalars.values()), out=slots[: len(scalars)])
    for setback in setbacks:
        slots[setback.value].fill_(1)
    if CODES in metrics:
        codes.view(group.size, -1)[group.rank].copy_(metrics[CODES].flatten())
    if group.size > 1:
        group.all_reduce_sum(totals, "the other processes' losses")
        slots.div_(group.size)
    values = slots.tolist()  # the step's one sync
    means = dict(zip(scalars, values, strict=False))
    return Outcome(means, codes, {setback for setback in Setback if values[setback]})
