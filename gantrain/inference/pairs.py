"""A guided model's results, beside the guides and targets of real pairs."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch

from gantrain.data.pairs import Examples
from gantrain.inference.pictures import for_display, grid, to_array, to_image
from gantrain.inference.sampler import Sampler, from_uint8, to_uint8
from gantrain.networks.base import Inputs


def inputs_on(pairs: Examples, sampler: Sampler, seeds: Sequence[int]) -> Inputs:
    """Seeds take the pairs' guides and classes in turn."""
    rows = [seed % len(pairs.guides) for seed in seeds]
    guides = torch.stack([from_uint8(pairs.guides[row], sampler.device) for row in rows])
    labels = sampler.labels([pairs.classes[row] for row in rows])
    return Inputs(sampler.latents(seeds), labels, guides)


def results_on(
    pairs: Examples, sampler: Sampler, seeds: Iterable[int], truncation: float = 1.0
) -> Iterator[np.ndarray]:
    for batch in sampler.batches(seeds):
        yield from to_uint8(sampler.generator(*inputs_on(pairs, sampler, batch), truncation))


def pair_grid(
    pairs: Examples, side: int, sampler: Sampler | None, truncation: float = 1.0, *, pixel_art: bool
) -> np.ndarray:
    """Each guide, the results of two seeds if there is a sampler, and then the target."""
    across, total = max(1, side // 4), len(pairs.guides)
    count = min(total, side * across)
    columns: list[Iterable[np.ndarray]] = [pairs.guides[:count], pairs.targets[:count]]
    if sampler:
        seeds = range(count), range(total, total + count)
        columns[1:1] = (results_on(pairs, sampler, own, truncation) for own in seeds)
    mode = to_image(pairs.targets[0]).mode
    mode = mode.replace("L", "RGB") if pairs.guides.shape[3] == 3 else mode
    tiles = [
        for_display(to_array(to_image(tile).convert(mode)), pixel_art=pixel_art)
        for group in zip(*columns, strict=True)
        for tile in group
    ]
    return grid(tiles, len(columns) * min(across, count))
