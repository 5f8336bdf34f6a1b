"""Whether samples repeat themselves. It is judged on pixels, and so needs no network."""

from collections.abc import Iterable

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from gantrain.evaluation.picture_sets import PictureSet, in_colour

_PICTURES = 64
_THUMBNAIL = (16, 16)


def variety(reals: PictureSet, fakes: PictureSet) -> float | None:
    """How far a sample is from the one most like it, as a share of the same among real pictures.

    Near 1 is healthy. One picture repeated gives 0, and so do a few.
    """
    # Neighbours are sought within groups so small that a faithful generator seldom repeats itself.
    group = min(_PICTURES, fakes.size, max(2, reals.size // 4))
    if min(reals.size, group) < 2:
        return None
    real, fake = (_spacing(side.first(_PICTURES), group) for side in (reals, fakes))
    return float(fake / real) if real else None


def _spacing(pictures: Iterable[np.ndarray], group: int) -> Tensor:
    small = [in_colour(picture).resize(_THUMBNAIL, Image.Resampling.BOX) for picture in pictures]
    whole = len(small) // group * group
    groups = torch.from_numpy(np.array(small[:whole], float)).view(whole // group, group, -1)
    return torch.cdist(groups, groups).kthvalue(2).values.mean()
