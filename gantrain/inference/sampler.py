"""From seeds to pictures."""

import copy
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gantrain.errors import UsageError
from gantrain.inference.pictures import grid, grid_side
from gantrain.networks.base import Generator, Inputs
from gantrain.runs.checkpoint import Checkpoint, Header
from gantrain.runtime.seeding import seeded

T = TypeVar("T")
GeneratorFactory = Callable[[Header], Generator]  # builds the one that a checkpoint describes

_CALIBRATION_BATCHES = 8
# A generator's alpha scatters around clear and opaque, which would leave a haze on the ground.
_ALPHA_STRETCH = 9 / 8
_BATCH_PIXELS = 32 * 128**2
_MOST_PREVIEWED_CLASSES = 32


class Latent(NamedTuple):
    """All that decides one picture, once class and truncation have had their say."""

    styles: Tensor  # [slots, numbers]
    guide: Tensor | None  # [1, size, size]


def _generator(saved: Checkpoint, build: GeneratorFactory, part: str) -> Generator:
    with seeded("weights that are replaced at once"):
        generator = build(saved.header)
    weights = {name: torch.from_numpy(array) for name, array in saved.part(part).items()}
    try:
        generator.load_state_dict(weights)
    except RuntimeError:
        raise UsageError("The checkpoint does not fit the model that it describes.") from None
    return generator.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


class Sampler:
    """Draws from a calibrated copy of a generator, so that training is never disturbed."""

    def __init__(self, generator: Generator, *, calibrate: bool = True) -> None:
        self.generator = copy.deepcopy(generator).requires_grad_(False).eval()
        self._batch_size = max(4, min(32, _BATCH_PIXELS // generator.image_size**2))
        if calibrate:
            with seeded("calibration"):
                z = torch.randn(_CALIBRATION_BATCHES, self._batch_size, generator.latent_dim)
            numbers = torch.arange(z.shape[0] * z.shape[1]).view(z.shape[:2]).tolist()
            self.generator.calibrate(map(self.completed, z.to(self.device), numbers))

    @classmethod
    def of(
        cls,
        saved: Checkpoint,
        build: GeneratorFactory,
        device: torch.device | str = "cpu",
        part: str = "generator_ema",
    ) -> "Sampler":
        # Until it is trained, an imported generator draws just what it drew in its own program.
        is_as_imported = saved.header.step == 0 and saved.header.architecture.get("imported")
        return cls(_generator(saved, build, part).to(device), calibrate=not is_as_imported)

    @property
    def device(self) -> torch.device:
        return next(self.generator.parameters()).device

    def latents(self, seeds: Iterable[int]) -> Tensor:
        # NumPy promises never to change this stream, and NVIDIA's seeds mean the same latents.
        rows = [np.random.RandomState(seed).randn(self.generator.latent_dim) for seed in seeds]
        return torch.from_numpy(np.stack(rows)).float().to(self.device)

    def inputs(self, seeds: Sequence[int], class_index: int | None = None) -> Inputs:
        """Each seed's latent, with the class and the example guide that it has by default."""
        inputs = self.completed(self.latents(seeds), seeds)
        if class_index is None:
            return inputs
        return inputs._replace(labels=self.labels([class_index] * len(seeds)))

    def completed(self, z: Tensor, numbers: Sequence[int]) -> Inputs:
        """`z` with classes and example guides, which `numbers` take in turn."""
        examples = self.generator.example_guides
        guides = None if examples is None else examples[[n % len(examples) for n in numbers]]
        return Inputs(z, self.labels(numbers), guides)

    def labels(self, numbers: Sequence[int]) -> Tensor | None:
        if not (classes := self.generator.classes):
            return None
        return F.one_hot(torch.tensor(numbers, device=self.device) % classes, classes).float()

    def pictures(self, seeds: Iterable[int], truncation: float = 1.0) -> Iterator[np.ndarray]:
        for batch in self.batches(seeds):
            yield from as_bytes(self.generator(*self.inputs(batch), truncation))

    def draw(self, latents: Iterable[Latent]) -> Iterator[np.ndarray]:
        for batch in self.batches(latents):
            guides = [latent.guide for latent in batch if latent.guide is not None]
            styles = torch.stack([latent.styles for latent in batch])
            yield from as_bytes(
                self.generator.synthesize(styles, torch.stack(guides) if guides else None)
            )

    def batches(self, items: Iterable[T]) -> Iterator[list[T]]:
        remaining = iter(items)
        while batch := list(itertools.islice(remaining, self._batch_size)):
            yield batch

    def preview(self, side: int | None = None, truncation: float = 1.0) -> np.ndarray:
        """A run's grid: always the same seeds, and a row for each class."""
        side, classes = side or grid_side(self.generator.image_size), self.generator.classes
        seeds: Sequence[int] = range(side**2)
        if classes:
            rows = range(min(classes, _MOST_PREVIEWED_CLASSES))
            seeds = [row + column * classes for row in rows for column in range(side)]
        return grid(list(self.pictures(seeds, truncation)), side)


def finished(images: Tensor) -> Tensor:
    """A generator's output as it is shown: within [-1, 1], and with clean alpha."""
    if images.shape[1] in (2, 4):
        images = torch.cat([images[:, :-1], images[:, -1:] * _ALPHA_STRETCH], 1)
    return images.clamp(-1, 1)


def as_bytes(images: Tensor) -> np.ndarray:
    """A generator's output [N, C, H, W] to bytes [N, H, W, C]."""
    return (finished(images) * 127.5 + 128).byte().permute(0, 2, 3, 1).cpu().numpy()


def from_bytes(picture: np.ndarray, device: torch.device) -> Tensor:
    """Bytes [H, W, C] to [C, H, W] in [-1, 1]."""
    return torch.tensor(picture, device=device).permute(2, 0, 1) / 127.5 - 1
