"""Closed paths through latents, with no corner anywhere: not even where the loop starts again."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from gantrain.errors import UsageError
from gantrain.inference.generate import refuse_a_huge_grid
from gantrain.inference.model import Model
from gantrain.inference.pictures import grid
from gantrain.inference.sampler import Latent
from gantrain.inference.subjects import Subject, Subjects

_FRAMES_PER_STOP = 25
# Unrelated styles need √2. Opposite ones would need any amount, and swing round in a flash.
_MOST_LENGTHENING = 1.5


class Loops:
    """A loop for each tile of a grid. The tiles share the seeds out in order, and the maps."""

    def __init__(self, subjects: Subjects, side: int, frame_count: int | None) -> None:
        self._subjects, self._side = subjects, side
        refuse_a_huge_grid(subjects, side**2, "Lower --num-image-tiles.")
        self._stops, left_over = divmod(len(subjects.origins), side**2)
        if self._stops < 2 or left_over:
            each = f" for each of {side**2} tiles, and as many for each" if side > 1 else ""
            raise UsageError(
                f"A loop needs two or more seeds or latents{each}; {len(subjects.origins)} will "
                f"not do. Try --seeds 0-{4 * side**2 - 1}."
            )
        if len(subjects.maps) > side**2:
            raise UsageError(
                f"Each tile keeps one map, and --attn-data has {len(subjects.maps):,}. "
                "Give fewer, or raise --num-image-tiles."
            )
        self.frame_count = frame_count or _FRAMES_PER_STOP * self._stops

    def frames(self) -> Iterator[np.ndarray]:
        model, tiles = self._subjects.model, range(self._side**2)

        def latents() -> Iterator[Latent]:
            last_stop, stretches = None, []
            for frame in range(self.frame_count):
                stop, rest = divmod(frame * self._stops, self.frame_count)
                if stop != last_stop:
                    last_stop = stop
                    stretches = [Stretch(model, self._around(tile, stop)) for tile in tiles]
                yield from (stretch.at(rest / self.frame_count) for stretch in stretches)

        pictures = model.sampler.draw(latents())
        for _ in range(self.frame_count):
            yield grid([next(pictures) for _ in tiles], self._side)

    def _around(self, tile: int, stop: int) -> list[Latent]:
        subjects, maps = self._subjects, self._subjects.maps
        places = (tile * self._stops + (stop + step) % self._stops for step in (-1, 0, 1, 2))
        guide_map = maps[tile % len(maps)] if maps else None
        return [subjects.latent(Subject(subjects.origins[place], guide_map)) for place in places]


class Stretch:
    """The way from the second of four latents to the third, along a Catmull-Rom spline."""

    def __init__(self, model: Model, four: Sequence[Latent]) -> None:
        self._guides = four[1].guide, four[2].guide
        self._centres = torch.stack([model.centre_near(latent.styles) for latent in four])
        self._offsets = torch.stack([latent.styles for latent in four]) - self._centres
        self._lengths = self._offsets.flatten(1).norm(dim=1)

    def at(self, t: float) -> Latent:
        eased = t * t * (3 - 2 * t)
        weights = self._offsets.new_tensor(_catmull_rom(t))
        offset = torch.tensordot(weights, self._offsets, 1)
        # A mean of latents lies nearer the centre than they do, and pictures would fade on the way.
        lengthening = self._lengths[1].lerp(self._lengths[2], eased) / (offset.norm() + 1e-12)
        offset = offset * lengthening.clamp(max=_MOST_LENGTHENING)
        centre = self._centres[1].lerp(self._centres[2], eased)
        return Latent(centre + offset, _blended(*self._guides, eased))


def _catmull_rom(t: float) -> list[float]:
    u = 1 - t
    return [
        -t * u * u / 2,
        1 + t * t * (3 * t - 5) / 2,
        1 + u * u * (3 * u - 5) / 2,
        -u * t * t / 2,
    ]


def _blended(start: Tensor | None, end: Tensor | None, share: float) -> Tensor | None:
    return None if start is None or end is None else start.lerp(end, share)
