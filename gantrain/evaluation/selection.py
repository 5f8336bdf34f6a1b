"""Choosing the best and most varied of many samples."""

import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gantrain.config.size import Size
from gantrain.evaluation.distances import knn_radii
from gantrain.evaluation.evaluator import open_evaluator, stored_extractor
from gantrain.evaluation.extractors import Extractor
from gantrain.evaluation.options import MAX_DEFAULT_REALS
from gantrain.runs.checkpoint import Header
from gantrain.runtime import console, devices

_SHORTLIST_SHARE = 0.25
_SHORTLIST_PER_PICK = 2


class Picked(NamedTuple):
    positions: list[int]
    copies: int | None  # how many were dropped as near copies; None without the data


def pick_best(
    header: Header,
    pictures: Iterable[np.ndarray],
    count: int,
    *,
    device: str = "cpu",
    data: Sequence[str] = (),
    extractor: str | None = None,
) -> Picked:
    """The positions of up to `count` of `pictures`, which this checkpoint generated."""
    stored = header.settings.get("data") or ()
    if not data and not (stored and all(map(os.path.exists, stored))):
        console.warn(
            "The training pictures are not available, so copies of them cannot be excluded, and "
            "the most typical samples count as the best."
        )
        longest_side = max(Size.of(header.settings["image_size"]))
        choice = extractor or stored_extractor(header.settings)
        network = Extractor(choice, longest_side, devices.usable_devices(device)[0])
        features = network.all_features(pictures)
        return Picked(best_and_varied(features, knn_radii(features)[-1], count), None)

    data = tuple(data or stored)
    with open_evaluator(header, device, extractor=extractor, data=data) as evaluator:
        samples = evaluator.copies.examine(pictures)
        nearest = evaluator.copies.match(samples, MAX_DEFAULT_REALS)
    features, originals = samples.features, (~nearest.is_copy).nonzero()[:, 0]
    chosen = best_and_varied(features[originals], nearest.distances[originals], count)
    return Picked(originals[chosen].tolist(), len(features) - len(originals))


def best_and_varied(features: Tensor, costs: Tensor, count: int) -> list[int]:
    """Farthest-point sampling among the points of lowest cost. The cheapest come first."""
    size = max(_SHORTLIST_PER_PICK * count, round(_SHORTLIST_SHARE * len(features)))
    shortlist = costs.argsort(stable=True)[:size]
    points, chosen = features[shortlist], []
    gaps = torch.full((len(points),), torch.inf)  # from the nearest point that was chosen
    for _ in range(min(count, len(points))):
        chosen.append(index := int(gaps.argmax()))
        gaps = gaps.minimum((points - points[index]).norm(dim=1))
        gaps[index] = -1
    return shortlist[sorted(chosen)].tolist()
