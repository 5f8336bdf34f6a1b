"""A check for mode collapse. It compares pixels, so it needs no extractor."""

from collections.abc import Iterable

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from gantrain.evaluation.picture_sets import PictureSet, to_rgb

VARIETY_PICTURES = 64
_THUMBNAIL = (16, 16)


def variety(reals: PictureSet, fakes: PictureSet) -> float | None:
    """The mean nearest-neighbour distance among samples, divided by that among real pictures.

    Near 1 is healthy. A generator that repeats one picture, or a few, gets 0.
    """
    # Neighbours are searched in groups so small that a good generator rarely repeats within one.
    group_size = min(VARIETY_PICTURES, fakes.size, max(2, reals.size // 4))
    if min(reals.size, group_size) < 2:
        return None
    real, fake = (_spacing(side.first(VARIETY_PICTURES), group_size) for side in (reals, fakes))
    return float(fake / real) if real else None


def _spacing(pictures: Iterable[np.ndarray], group_size: int) -> Tensor:
    small = [to_rgb(picture).resize(_THUMBNAIL, Image.Resampling.BOX) for picture in pictures]
    count = len(small) // group_size
    pixels = torch.from_numpy(np.array(small[: count * group_size], float))
    groups = pixels.view(count, group_size, -1)
    return torch.cdist(groups, groups).kthvalue(2).values.mean()
