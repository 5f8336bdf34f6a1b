"""Finding the latent that draws a picture.

Descent from one start often ends in the wrong valley. So many samples are compared with the
picture, the nearest of them race, and the winner is refined.
"""

import math

import torch
from torch import Tensor

from gantrain import console
from gantrain.inference.likeness import Likeness
from gantrain.inference.sampler import Latent, Sampler
from gantrain.randomness import drawing_from

_STYLES_MEASURED = 2048
_SCOUTS_PER_STEP = 2
# Each round: how many starts are left, and its share of the steps.
_ROUNDS = ((8, 0.1), (3, 0.15), (1, 0.75))
_RATE = 0.2  # in standard deviations of the model's own styles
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


@torch.enable_grad()
def search(
    sampler: Sampler, likeness: Likeness, steps: int, class_index: int | None, guide: Tensor | None
) -> Latent:
    generator, scouts = sampler.generator, max(_SCOUTS_PER_STEP * steps, _ROUNDS[0][0])
    count = max(_STYLES_MEASURED, scouts)
    with drawing_from("projection"):
        z = torch.randn(count, generator.latent_dim).to(sampler.device)
    labels = sampler.labels(range(count) if class_index is None else [class_index] * count)
    styles = generator.styles(z, labels)
    space = StyleSpace(styles)
    points = 0.75 * space.points(styles[:scouts])
    guides = (
        sampler.completed(z, range(scouts)).guides
        if guide is None
        else guide.expand(scouts, -1, -1, -1)
    )

    def draw(points: Tensor, starts: Tensor) -> Tensor:
        return generator.synthesize(
            space.styles(points), None if guides is None else guides[starts]
        )

    batches = map(torch.tensor, sampler.batches(range(scouts)))
    errors = torch.cat([likeness.pixel_error(draw(points[batch], batch)) for batch in batches])
    starts = torch.arange(scouts)
    own = torch.zeros_like(points).expand(-1, generator.slots, -1)
    done = 0
    for width, share in _ROUNDS:
        kept = errors.argsort()[:width].cpu()
        starts, points, own = (
            starts[kept],
            points[kept].detach().requires_grad_(),
            own[kept].detach().requires_grad_(),
        )
        optimizer = torch.optim.Adam([{"params": [points]}, {"params": [own]}], betas=(0.9, 0.99))
        for _ in range(math.ceil(share * steps)):
            t = done / steps
            fade = min(1, max(0.02, (1 - t) / 0.5))
            optimizer.param_groups[0]["lr"] = _RATE * fade
            optimizer.param_groups[1]["lr"] = (
                _SLOT_RATE * fade * (t >= _SLOTS_PART_AT and generator.slots > 1)
            )
            images = draw(points + own, starts)
            errors = likeness.distance(images)
            optimizer.zero_grad()
            errors.sum().backward()
            optimizer.step()
            done += 1
    return Latent(
        space.styles(points + own)[0].detach(), None if guides is None else guides[starts[0]]
    )
