"""The distribution of a generator's styles, and the main directions in it."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gantrain.inference.sampler import Sampler, postprocess
from gantrain.networks.mapped import MappedGenerator
from gantrain.runtime import console

_STYLE_SAMPLES = 4096
_MIN_SAMPLES_PER_CLASS = 32
_MIN_PICTURE_PAIRS = 256
_THUMBNAIL_SIDE = 16
_MAX_DIRECTIONS = 32


class StyleSpace:
    """Whitened coordinates: the styles have mean 0 and standard deviation 1 along every axis."""

    def __init__(self, styles: Tensor) -> None:
        """`styles` is a sample [N, num_ws, style_dim]."""
        self._mean = styles.mean(0)
        offsets = (styles - self._mean).mean(1).cpu().double()  # MPS has no float64.
        variances, axes = torch.linalg.eigh(offsets.T @ offsets / len(offsets))
        used = variances > 1e-8 * variances[-1]
        deviations, axes = variances[used].sqrt(), axes[:, used]
        # The principal components [axes, style_dim], one deviation long, the shortest first.
        self.components = (axes * deviations).T.float().to(styles.device)
        self._whitening = (axes / deviations).float().to(styles.device)

    def points(self, styles: Tensor) -> Tensor:
        """[N, num_ws, style_dim] to [N, 1, axes]."""
        return (styles - self._mean).mean(1, keepdim=True) @ self._whitening

    def styles(self, points: Tensor) -> Tensor:
        return self._mean + points @ self.components


def sample_styles(sampler: Sampler) -> Tensor:
    """[samples, classes, 1, style_dim]: always the same sample, averaged over `num_ws`."""
    generator, random = sampler.generator, np.random.RandomState(0)
    classes = generator.classes or 1
    count = max(_MIN_SAMPLES_PER_CLASS, _STYLE_SAMPLES // classes)
    by_class = []
    for index in range(classes):
        z = torch.from_numpy(random.randn(count, generator.latent_dim)).float().to(sampler.device)
        by_class.append(generator.styles(z, sampler.labels([index] * count)).mean(1, keepdim=True))
    return torch.stack(by_class, 1)


def find_directions(sampler: Sampler) -> Tensor:
    """[count, style_dim] on the CPU: the strongest first, each one standard deviation long.

    They are found within classes, as in GANSpace (Härkönen et al., 2020).
    """
    styles = sample_styles(sampler)
    means = styles.mean(0)
    offsets = (styles - means).flatten(0, 1)
    if isinstance(sampler.generator, MappedGenerator):
        directions = StyleSpace(offsets).components.flip(0)
    else:  # With no mapping network the styles are isotropic, and have no principal components.
        directions = _directions_from_pictures(sampler, means, offsets)
    directions = directions[:_MAX_DIRECTIONS].cpu()
    # An eigenvector's sign is arbitrary, and would differ from machine to machine.
    return directions * directions.gather(1, directions.abs().argmax(1, keepdim=True)).sign()


def _directions_from_pictures(sampler: Sampler, means: Tensor, offsets: Tensor) -> Tensor:
    """Regress thumbnails on the whitened styles, and take the singular vectors of that map."""
    generator = sampler.generator
    offsets = offsets[: max(_MIN_PICTURE_PAIRS, 2 * offsets.shape[-1])]

    def thumbnails(styles: Tensor, rows: list[int]) -> Tensor:
        images = generator.synthesize(styles.expand(-1, generator.num_ws, -1), sampler.guides(rows))
        return F.adaptive_avg_pool2d(postprocess(images).cpu(), _THUMBNAIL_SIDE).flatten(1)

    changes, batches = [], list(sampler.batches(range(len(offsets))))
    for rows in console.progress_bar(
        "Finding directions", len(batches), " batches", iterable=batches, delay=1, leave=False
    ):
        # Opposite offsets cancel all that the class and the guide map add to a picture.
        mean, offset = means[[row % len(means) for row in rows]], offsets[rows]
        changes.append(thumbnails(mean + offset, rows) - thumbnails(mean - offset, rows))
    space = StyleSpace(offsets.cpu())
    slopes = space.points(offsets.cpu())[:, 0].T @ torch.cat(changes)
    return torch.linalg.svd(slopes.double(), full_matrices=False).U.T.float() @ space.components
