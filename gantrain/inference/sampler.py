"""From seeds to pictures."""

import copy
import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gantrain.checkpoint import Checkpoint
from gantrain.errors import UsageError
from gantrain.inference.pictures import grid, grid_side
from gantrain.networks.base import Generator, Inputs
from gantrain.networks.build import build_generator
from gantrain.randomness import drawing_from

_CALIBRATION_BATCHES = 8
# A generator's alpha scatters around clear and opaque, which would leave a haze on the ground.
_ALPHA_STRETCH = 9 / 8
_BATCH_PIXELS = 32 * 128**2
_MOST_PREVIEWED_CLASSES = 32


def averaged_generator(saved: Checkpoint) -> Generator:
    with drawing_from("weights that are replaced at once"):
        generator = build_generator(saved.header.architecture)
    weights = {name: torch.from_numpy(array) for name, array in saved.part("generator_ema").items()}
    try:
        generator.load_state_dict(weights)
    except RuntimeError:
        raise UsageError("The checkpoint does not fit the model that it describes.") from None
    return generator.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


class Sampler:
    """Draws from a calibrated copy of a generator, so that training is never disturbed."""

    def __init__(self, generator: Generator) -> None:
        self.generator = copy.deepcopy(generator).requires_grad_(False).eval()
        self._device = next(generator.parameters()).device
        self._batch_size = max(4, min(32, _BATCH_PIXELS // generator.image_size**2))
        with drawing_from("calibration"):
            z = torch.randn(_CALIBRATION_BATCHES, self._batch_size, generator.latent_dim)
        numbers = torch.arange(z.shape[0] * z.shape[1]).view(z.shape[:2]).tolist()
        self.generator.calibrate(map(self._inputs, z.to(self._device), numbers))

    def inputs(self, seeds: Sequence[int]) -> Inputs:
        """Each seed's latent, with the class and the example guide that it has by default."""
        return self._inputs(self.latents(seeds), seeds)

    def _inputs(self, z: Tensor, numbers: Sequence[int]) -> Inputs:
        classes, examples = self.generator.classes, self.generator.example_guides
        turns = torch.tensor(numbers, device=self._device)
        labels = F.one_hot(turns % classes, classes).float() if classes else None
        return Inputs(z, labels, None if examples is None else examples[turns % len(examples)])

    def latents(self, seeds: Iterable[int]) -> Tensor:
        # NumPy promises never to change this stream, and NVIDIA's seeds mean the same latents.
        rows = [np.random.RandomState(seed).randn(self.generator.latent_dim) for seed in seeds]
        return torch.from_numpy(np.stack(rows)).float().to(self._device)

    def pictures(self, seeds: Iterable[int], truncation: float = 1.0) -> Iterator[np.ndarray]:
        remaining = iter(seeds)
        while batch := list(itertools.islice(remaining, self._batch_size)):
            yield from as_bytes(self.generator(*self.inputs(batch), truncation))

    def preview(self, side: int | None = None, truncation: float = 1.0) -> np.ndarray:
        """A run's grid: always the same seeds, and a row for each class."""
        side, classes = side or grid_side(self.generator.image_size), self.generator.classes
        seeds: Sequence[int] = range(side**2)
        if classes:
            rows = range(min(classes, _MOST_PREVIEWED_CLASSES))
            seeds = [row + column * classes for row in rows for column in range(side)]
        return grid(list(self.pictures(seeds, truncation)), side)


def as_bytes(images: Tensor) -> np.ndarray:
    """Images [N, C, H, W] in [-1, 1] to bytes [N, H, W, C]."""
    if images.shape[1] in (2, 4):
        images = torch.cat([images[:, :-1], images[:, -1:] * _ALPHA_STRETCH], 1)
    return (images * 127.5 + 128).clamp(0, 255).byte().permute(0, 2, 3, 1).cpu().numpy()
