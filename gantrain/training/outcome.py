"""The one all-reduce that ends a step: it averages the metrics, and spreads any reason to undo."""

import enum
import itertools
from collections.abc import Collection
from typing import NamedTuple

import torch
import torch.nn.functional as F

from gantrain.runtime.distributed import ProcessGroup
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
    vectors: Metrics  # the means of the metrics that are no scalars, still on the device
    setbacks: set[Setback]


def agree(metrics: Metrics, setbacks: Collection[Setback], group: ProcessGroup) -> Outcome:
    own = torch.cat([value.flatten() for value in metrics.values()])
    assert len(own) + len(Setback) <= _SLOTS, "A step has too many metrics."
    totals = F.pad(own, (0, _SLOTS - len(own)))
    for setback in setbacks:
        totals[setback.value].fill_(1)
    if group.size > 1:
        group.all_reduce_sum(totals, "the other processes' losses").div_(group.size)
    values = totals.tolist()  # the step's one sync
    outcome = Outcome({}, {}, {setback for setback in Setback if values[setback]})
    ends = itertools.accumulate(value.numel() for value in metrics.values())
    for name, (start, end) in zip(metrics, itertools.pairwise([0, *ends]), strict=True):
        if end - start == 1:
            outcome.means[name] = values[start]
        else:
            outcome.vectors[name] = totals[start:end]
    return outcome
