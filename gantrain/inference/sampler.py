"""From seeds to pictures."""

import copy
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gantrain.errors import UsageError
from gantrain.inference.pictures import for_display, grid, grid_side
from gantrain.networks.base import EXAMPLE_GUIDES, Generator, Inputs
from gantrain.networks.mapped import MappedGenerator
from gantrain.recipes.registry import RecipeChoice, build_generator
from gantrain.runs.checkpoint import Arrays, Checkpoint
from gantrain.runtime.seeding import seeded

T = TypeVar("T")

CALIBRATION = "calibration."  # In a checkpoint, this starts the names of the EMA's statistics.
FROM_MAPS = "from_maps"  # the part of an export that stands in for its training maps

_BATCH_PIXELS = 32 * 128**2
_BATCH_NORM_BATCHES = 8
_MEAN_STYLE_LATENTS = 10_000  # The mean's standard error is then 1% of the styles' spread.
# Generated alpha scatters around 0 and 1, which would leave a haze on a clear background.
_ALPHA_STRETCH = 9 / 8
_MAX_PREVIEW_CLASSES = 32


class Latent(NamedTuple):
    """The input of the synthesis network for one picture. Class and truncation are already in."""

    styles: Tensor  # [num_ws, style_dim]
    guide: Tensor | None  # [channels, height, width]


class Sampler:
    """Generates from a calibrated copy of a generator, so that training is never disturbed."""

    has_training_maps = True  # An export of a guided model holds none, so shapes are drawn for it.

    def __init__(self, generator: Generator, statistics: Arrays | None = None) -> None:
        """`statistics` are those of an earlier sampler of the same weights, and save the time."""
        self.generator = copy.deepcopy(generator).requires_grad_(False).eval()
        self._batch_size = max(4, min(32, _BATCH_PIXELS // (generator.width * generator.height)))
        self.statistics = self._calibrate(generator) if statistics is None else statistics
        for name, array in self.statistics.items():
            self.generator.get_buffer(name.removeprefix(CALIBRATION)).copy_(torch.tensor(array))

    @classmethod
    def load(
        cls,
        saved: Checkpoint,
        device: torch.device | str = "cpu",
        recipe: RecipeChoice | None = None,
        part: str = "generator_ema",
    ) -> "Sampler":
        """`recipe` locates a recipe that is not installed."""
        with seeded("unused initial weights"):
            generator = build_generator(saved.header, recipe)
        weights = {name: torch.from_numpy(array) for name, array in saved.part(part).items()}
        has_maps = generator.example_guides is None or "example_guides" in weights
        if not has_maps:
            weights["example_guides"] = _drawn_maps(generator.height, generator.width).expand(
                -1, generator.guided, -1, -1
            )
        stored = {name: x for name, x in saved.arrays.items() if name.startswith(CALIBRATION)}
        statistics = stored if stored and part == "generator_ema" else None
        if saved.header.step == 0 and saved.header.architecture.get("imported"):
            statistics = {}  # Until it is trained, it keeps its own mean style and pictures.
        generator.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        try:
            generator.load_state_dict(weights)
        except RuntimeError:
            raise UsageError("The checkpoint does not fit the model that it describes.") from None
        sampler = cls(generator, statistics)
        sampler.has_training_maps = has_maps
        return sampler

    def _calibrate(self, original: Generator) -> Arrays:
        """Returns the buffers that this changes."""
        self.generator.calibrate(self._calibration_batches())
        before = dict(original.named_buffers())
        return {
            CALIBRATION + name: buffer.cpu().contiguous().numpy()
            for name, buffer in self.generator.named_buffers()
            if name in before and not torch.equal(buffer, before[name])
        }

    def _calibration_batches(self) -> Iterable[Inputs]:
        with seeded("calibration"):
            if isinstance(self.generator, MappedGenerator):
                # Only the mapping network will run, so many latents are cheap.
                z = torch.randn(_MEAN_STYLE_LATENTS, self.generator.latent_dim)
                return [Inputs(z.to(self.device), self.labels(range(len(z))))]
            # A grown generator names the batch size of its parent, to get the same statistics.
            size = self.generator.calibration_batch_size or self._batch_size
            z = torch.randn(_BATCH_NORM_BATCHES, size, self.generator.latent_dim)
        seeds = torch.arange(z.shape[0] * z.shape[1]).view(z.shape[:2]).tolist()
        return map(self.with_defaults, z.to(self.device), seeds)

    @property
    def device(self) -> torch.device:
        return next(self.generator.parameters()).device

    def latents(self, seeds: Iterable[int | Sequence[int]]) -> Tensor:
        # NumPy promises never to change this stream, and NVIDIA's seeds give the same latents.
        rows = [np.random.RandomState(seed).randn(self.generator.latent_dim) for seed in seeds]
        return torch.from_numpy(np.stack(rows)).float().to(self.device)

    def inputs(self, seeds: Sequence[int]) -> Inputs:
        return self.with_defaults(self.latents(seeds), seeds)

    def with_defaults(self, z: Tensor, seeds: Sequence[int]) -> Inputs:
        """`z` with the default class and guide map of each seed: seeds take them in turn."""
        return Inputs(z, self.labels(seeds), self.guides(seeds))

    def labels(self, indices: Sequence[int]) -> Tensor | None:
        if not (classes := self.generator.classes):
            return None
        return F.one_hot(torch.tensor(indices, device=self.device) % classes, classes).float()

    def guides(self, indices: Sequence[int]) -> Tensor | None:
        examples = self.generator.example_guides
        return None if examples is None else examples[[n % len(examples) for n in indices]]

    def pictures(self, seeds: Iterable[int], truncation: float = 1.0) -> Iterator[np.ndarray]:
        for batch in self.batches(seeds):
            yield from to_uint8(self.generator(*self.inputs(batch), truncation))

    def synthesize(self, latents: Iterable[Latent]) -> Iterator[np.ndarray]:
        for batch in self.batches(latents):
            guides = [latent.guide for latent in batch if latent.guide is not None]
            styles = torch.stack([latent.styles for latent in batch])
            yield from to_uint8(
                self.generator.synthesize(styles, torch.stack(guides) if guides else None)
            )

    def batches(self, items: Iterable[T]) -> Iterator[list[T]]:
        remaining = iter(items)
        while batch := list(itertools.islice(remaining, self._batch_size)):
            yield batch

    def preview(self, side: int | None = None, truncation: float = 1.0) -> np.ndarray:
        """A run's grid: always the same seeds, and a row for each class."""
        generator = self.generator
        repeats = 2 if generator.tileable else 1
        side = side or grid_side((repeats * generator.width, repeats * generator.height))
        seeds: Sequence[int] = range(side**2)
        if classes := generator.classes:
            rows = range(min(classes, _MAX_PREVIEW_CLASSES))
            seeds = [row + column * classes for row in rows for column in range(side)]
        tiles = [
            for_display(picture, pixel_art=generator.pixel_art, tileable=generator.tileable)
            for picture in self.pictures(seeds, truncation)
        ]
        return grid(tiles, side)


def _drawn_maps(height: int, width: int) -> Tensor:
    """Light blobs on a dark ground, always the same."""
    coarse = torch.from_numpy(np.random.RandomState(0).randn(EXAMPLE_GUIDES, 1, 4, 4)).float()
    return (8 * F.interpolate(coarse, (height, width), mode="bicubic")).tanh()


def postprocess(images: Tensor) -> Tensor:
    """A generator's output as it is shown: within [-1, 1], and with clean alpha."""
    if images.shape[1] in (2, 4):
        images = torch.cat([images[:, :-1], images[:, -1:] * _ALPHA_STRETCH], 1)
    return images.clamp(-1, 1)


def to_uint8(images: Tensor) -> np.ndarray:
    """A generator's output [N, C, H, W] to pictures [N, H, W, C]."""
    return (postprocess(images) * 127.5 + 128).byte().permute(0, 2, 3, 1).cpu().numpy()


def from_uint8(picture: np.ndarray, device: torch.device | None = None) -> Tensor:
    """A picture [H, W, C] to [C, H, W] in [-1, 1]."""
    return torch.tensor(picture, device=device).permute(2, 0, 1) / 127.5 - 1
