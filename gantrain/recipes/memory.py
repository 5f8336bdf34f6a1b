"""Refusing a size that cannot fit in memory, before any time is spent on the data."""

import itertools

from gantrain.config.method import SMALLEST_MICRO_BATCH
from gantrain.config.settings import Settings
from gantrain.config.size import MIN_SIDE, Size
from gantrain.errors import UsageError, setting
from gantrain.networks.ops.shapes import Pyramid
from gantrain.recipes.base import Recipe
from gantrain.runtime.console import format_size
from gantrain.runtime.distributed import ProcessGroup
from gantrain.runtime.memory import total_memory_bytes

_BASE_BYTES = 0.8e9  # torch itself
_COPIES_OF_A_WEIGHT = 8  # with its gradient, Adam's moments, the EMA and the snapshots of those


def check_memory(recipe: type[Recipe], settings: Settings, group: ProcessGroup) -> None:
    # A GPU reports running out, and the batch is then split. On a CPU the process is killed.
    can_split = group.device.type != "cpu"
    batch = SMALLEST_MICRO_BATCH if can_split else settings.batch_size // group.size
    total, size = total_memory_bytes(group.device), settings.size
    needed = estimated_bytes(recipe, settings, size, batch)
    if needed <= total:
        return
    cures: list[str] = []
    while min(size) >= 2 * MIN_SIDE and not cures:
        size = Size(size.width // 2, size.height // 2)
        if estimated_bytes(recipe, settings, size, batch) <= total:
            cures.append(setting("image_size", str(size)))
    if estimated_bytes(recipe, settings, settings.size, SMALLEST_MICRO_BATCH) <= total:
        smallest = SMALLEST_MICRO_BATCH * group.size
        batches = max(1, settings.images_per_step // smallest)
        cures.append(
            f"{setting('batch_size', smallest)} {setting('gradient_accumulate_every', batches)}"
        )
    narrower = f"a lower {setting('network_capacity')} and {setting('fmap_max')}"
    raise UsageError(
        f"{setting('image_size', str(settings.size))} needs about {format_size(needed)} of memory, "
        f"and {group.device} has {format_size(total)}.\nTry {' or '.join(cures) or narrower}."
    )


def estimated_bytes(recipe: type[Recipe], settings: Settings, size: Size, batch: int) -> float:
    """A rough figure, on the low side, from the generator's feature maps."""
    pyramid = Pyramid.for_image(size)
    widths = recipe.widths(settings, pyramid.levels)
    features = sum(width * pyramid.size_at(level).area for level, width in enumerate(widths))
    weights = sum(18 * inputs * outputs for inputs, outputs in itertools.pairwise(widths))
    floats = batch * recipe.activations_per_feature * features + _COPIES_OF_A_WEIGHT * weights
    return _BASE_BYTES + 4 * floats
