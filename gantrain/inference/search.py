"""Finding the latent that draws a picture.

Descent from one start often ends in the wrong valley. So many samples are compared with the
picture, the nearest of them race, and the winner is refined.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from gantrain.inference.perceptual import PerceptualLoss
from gantrain.inference.sampler import Latent, Sampler
from gantrain.runtime import console
from gantrain.runtime.seeding import seeded

_STYLES_MEASURED = 2048
_SCOUTS_PER_STEP = 2
_SCOUT_TRUNCATION = 0.75
# Each round: how many starts are left, and at what share of the steps it ends.
_ROUNDS = ((32, 0.1), (6, 0.25), (1, 1.0))
_MOST_RACING_PIXELS = 32 * 128**2  # Their gradients are all in memory at once.
_RATE = 0.08  # in standard deviations of the model's own styles
# A pull towards typical styles, far from which lie most wrong valleys. It fades to nothing.
_PULL, _PULL_ENDS_AT = 0.1, 0.7
_SLOT_RATE = 0.05
_SLOTS_PART_AT = 0.5  # of the steps
_SAME_ERROR = (2 / 255) ** 2  # One grey level: nothing is left to find.


class StyleSpace:
    """Coordinates in which the model's styles have mean 0 and deviation 1 along every axis, so
    that one learning rate suits any generator, and a search stays among plausible pictures.
    """

    def __init__(self, styles: Tensor) -> None:
        self._mean = styles.mean(0)
        offsets = (styles - self._mean).mean(1).cpu().double()  # MPS has no float64.
        variances, axes = torch.linalg.eigh(offsets.T @ offsets / len(offsets))
        used = variances > 1e-8 * variances[-1]
        deviations, axes = variances[used].sqrt(), axes[:, used]
        self._to_styles = (axes * deviations).T.float().to(styles.device)
        self._to_points = (axes / deviations).float().to(styles.device)

    def points(self, styles: Tensor) -> Tensor:
        """[N, slots, numbers] to [N, 1, axes]."""
        return (styles - self._mean).mean(1, keepdim=True) @ self._to_points

    def styles(self, points: Tensor) -> Tensor:
        return self._mean + points @ self._to_styles


class Candidates(NamedTuple):
    points: Tensor  # [N, 1, axes], which all of a candidate's slots share
    offsets: Tensor  # [N, slots, axes]
    guides: Tensor | None

    def at(self, rows: Tensor) -> "Candidates":
        guides = None if self.guides is None else self.guides[rows]
        return Candidates(self.points[rows].detach(), self.offsets[rows].detach(), guides)


@torch.enable_grad()
def search(
    sampler: Sampler,
    likeness: PerceptualLoss,
    steps: int,
    class_index: int | None,
    guide: Tensor | None,
) -> Latent:
    count = max(_SCOUTS_PER_STEP * steps, _ROUNDS[0][0])
    space, candidates = _scouts(sampler, count, class_index, guide)

    def styles_of(some: Candidates) -> Tensor:
        return space.styles(some.points + some.offsets)

    def draw(some: Candidates) -> Tensor:
        return sampler.generator.synthesize(styles_of(some), some.guides)

    def latent(some: Candidates, row: int) -> Latent:
        guide = None if some.guides is None else some.guides[row]
        return Latent(styles_of(some)[row].detach(), guide)

    batches = (candidates.at(torch.tensor(rows)) for rows in sampler.batches(range(count)))
    errors, done = torch.cat([likeness.pixel_error(draw(batch)) for batch in batches]), 0
    with console.progress_bar("Searching", steps, " steps", leave=False) as bar:
        for wanted, end in _ROUNDS:
            width = min(wanted, max(2, _MOST_RACING_PIXELS // sampler.generator.image_size**2))
            kept = errors.argsort()[:width].cpu()
            candidates, errors = candidates.at(kept), errors[kept]
            parts = candidates.points, candidates.offsets
            groups = [{"params": [part.requires_grad_()]} for part in parts]
            optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99))
            while done < math.ceil(end * steps):
                images = draw(candidates)
                nearest = likeness.pixel_error(images.detach()).min(0)
                if nearest.values < _SAME_ERROR:
                    return latent(candidates, int(nearest.indices))
                # Features make the ground rough, so they count only once the valley is chosen.
                errors = likeness.distance(images, with_features=width == 1)
                pull = _PULL * max(0, 1 - done / steps / _PULL_ENDS_AT)
                rates = _rates(done / steps, has_slots=sampler.generator.num_ws > 1)
                for group, rate in zip(optimizer.param_groups, rates, strict=True):
                    group["lr"] = rate
                optimizer.zero_grad()
                (errors + pull * candidates.points.square().mean((1, 2))).sum().backward()
                optimizer.step()
                done += 1
                bar.update()
    return latent(candidates, 0)


def _scouts(
    sampler: Sampler, count: int, class_index: int | None, guide: Tensor | None
) -> tuple[StyleSpace, Candidates]:
    generator, measured = sampler.generator, max(_STYLES_MEASURED, count)
    with seeded("projection"):
        z = torch.randn(measured, generator.latent_dim).to(sampler.device)
    labels = sampler.labels(range(measured) if class_index is None else [class_index] * measured)
    styles = generator.styles(z, labels)
    space = StyleSpace(styles)
    points = _SCOUT_TRUNCATION * space.points(styles[:count])
    offsets = torch.zeros_like(points).expand(-1, generator.num_ws, -1)
    if guide is None:
        return space, Candidates(points, offsets, sampler.completed(z, range(count)).guides)
    return space, Candidates(points, offsets, guide.expand(count, -1, -1, -1))


def _rates(progress: float, *, has_slots: bool) -> tuple[float, float]:
    """For points and for offsets. They fade at the end."""
    fade = min(1, 4 * (1 - progress))
    return _RATE * fade, _SLOT_RATE * fade * (has_slots and progress >= _SLOTS_PART_AT)
