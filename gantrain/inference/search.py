"""The optimisation behind projection.

Descent from one start often ends in a poor local minimum. So many random samples are compared with
the target, the nearest are optimised together, and the best of those is refined.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gantrain.inference.perceptual import PerceptualLoss
from gantrain.inference.sampler import Latent, Sampler, to_uint8
from gantrain.inference.style_space import StyleSpace
from gantrain.runtime.seeding import seeded

Progress = Callable[[int, int, np.ndarray], object]  # steps done, all steps, the best picture yet

_STYLE_SAMPLES = 2048
_SAMPLES_PER_STEP = 2
_SAMPLE_TRUNCATION = 0.75
# Each round: how many candidates remain, and the fraction of the steps at which it ends.
_ROUNDS = ((32, 0.1), (6, 0.25), (1, 1.0))
_MAX_BATCH_PIXELS = 32 * 128**2  # All the candidates' gradients are in memory at once.
_LEARNING_RATE = 0.08  # in standard deviations of the styles
# Most poor minima lie far from the typical styles, so a prior pulls towards those at first.
_PRIOR_WEIGHT, _PRIOR_ENDS_AT = 0.1, 0.7
# From halfway on, each layer's style may differ from the others (W+).
_OFFSET_LEARNING_RATE, _OFFSETS_START_AT = 0.05, 0.5
_EXACT_MATCH = (2 / 255) ** 2  # one grey level


class Candidates(NamedTuple):
    points: Tensor  # [N, 1, axes], shared by all layers
    offsets: Tensor  # [N, num_ws, axes]
    guides: Tensor | None

    def select(self, rows: Tensor) -> "Candidates":
        guides = None if self.guides is None else self.guides[rows]
        return Candidates(self.points[rows].detach(), self.offsets[rows].detach(), guides)


@torch.enable_grad()
def search(
    sampler: Sampler,
    loss: PerceptualLoss,
    steps: int,
    class_index: int | None,
    guide: Tensor | None,
    progress: Progress,
) -> Latent:
    generator, count = sampler.generator, max(_SAMPLES_PER_STEP * steps, _ROUNDS[0][0])
    space, candidates = _random_candidates(sampler, count, class_index, guide)

    def generate(some: Candidates) -> Tensor:
        return generator.synthesize(space.styles(some.points + some.offsets), some.guides)

    def latent(some: Candidates, row: int) -> Latent:
        styles = space.styles(some.points + some.offsets)[row].detach()
        return Latent(styles, None if some.guides is None else some.guides[row])

    errors = torch.full((count,), math.inf, device=sampler.device)
    for rows in sampler.batches(range(count)):
        images = generate(candidates.select(torch.tensor(rows)))
        errors[rows] = loss.pixel_error(images)
        if (best := int(errors.argmin())) in rows:
            picture = to_uint8(images)[rows.index(best)]
        progress(0, steps, picture)

    step, max_batch = 0, max(2, _MAX_BATCH_PIXELS // (generator.width * generator.height))
    for survivors, end in _ROUNDS:
        kept = errors.argsort()[: min(survivors, max_batch)].cpu()
        candidates, errors = candidates.select(kept), errors[kept]
        groups = [{"params": [x.requires_grad_()]} for x in (candidates.points, candidates.offsets)]
        optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99))
        while step < math.ceil(end * steps):
            images = generate(candidates)
            error, row = loss.pixel_error(images.detach()).min(0)
            if error < _EXACT_MATCH:
                return latent(candidates, int(row))
            # Features make the loss rugged, so they count only for the last candidate.
            errors = loss(images, with_features=survivors == 1)
            prior = _PRIOR_WEIGHT * max(0, 1 - step / steps / _PRIOR_ENDS_AT)
            rates = _learning_rates(step / steps, generator.num_ws)
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = rate
            optimizer.zero_grad()
            (errors + prior * candidates.points.square().mean((1, 2))).sum().backward()
            optimizer.step()
            step += 1
            progress(step, steps, to_uint8(images.detach()[[int(row)]])[0])
    return latent(candidates, 0)


def _random_candidates(
    sampler: Sampler, count: int, class_index: int | None, guide: Tensor | None
) -> tuple[StyleSpace, Candidates]:
    generator, samples = sampler.generator, max(_STYLE_SAMPLES, count)
    with seeded("projection"):
        z = torch.randn(samples, generator.latent_dim).to(sampler.device)
    labels = sampler.labels(range(samples) if class_index is None else [class_index] * samples)
    styles = generator.styles(z, labels)
    space = StyleSpace(styles)
    points = _SAMPLE_TRUNCATION * space.points(styles[:count])
    offsets = torch.zeros_like(points).expand(-1, generator.num_ws, -1)
    guides = sampler.guides(range(count)) if guide is None else guide.expand(count, -1, -1, -1)
    return space, Candidates(points, offsets, guides)


def _learning_rates(fraction_done: float, num_ws: int) -> tuple[float, float]:
    """For points and for offsets. Both decay over the last quarter."""
    decay = min(1, 4 * (1 - fraction_done))
    fits_offsets = num_ws > 1 and fraction_done >= _OFFSETS_START_AT
    return _LEARNING_RATE * decay, _OFFSET_LEARNING_RATE * decay * fits_offsets
