"""Picking the best of many seeds."""

from collections.abc import Callable, Sequence

from gantrain.errors import UsageError
from gantrain.inference.model import Model
from gantrain.inference.sheets import with_progress
from gantrain.inference.spec import PictureSpec

# `evaluation.selection.pick`, which lies in a higher layer and so is passed in.
Picker = Callable[..., list[int]]

_MAX_CANDIDATES = 100_000  # Their features are all held in memory.


def pick_seeds(
    model: Model,
    candidates: Sequence[PictureSpec],
    count: int,
    picker: Picker,
    data: tuple[str, ...],
    extractor: str | None,
) -> list[int]:
    """The seeds of the `count` best and most varied pictures, the best first."""
    if not 1 <= count <= len(candidates) <= _MAX_CANDIDATES:
        raise UsageError(
            f"Cannot pick {count:,} out of {len(candidates):,}. "
            f"Give more --seeds than you pick, and at most {_MAX_CANDIDATES:,}."
        )
    pictures = with_progress(model.pictures(candidates), len(candidates))
    device = str(model.sampler.device)
    positions = picker(model.header, pictures, count, device=device, data=data, extractor=extractor)
    return [candidates[position].seed for position in positions]
