"""A trained generator for other programs: what `load_generator` returns, and ONNX holds."""

import itertools
import operator
import os
from collections.abc import Iterable, Sequence
from typing import Self

import torch
from PIL import Image
from torch import Tensor, nn

from gantrain.errors import UsageError
from gantrain.inference.model import Model, class_index
from gantrain.inference.pictures import as_image
from gantrain.inference.reading import one_picture
from gantrain.inference.sampler import as_bytes, finished, from_bytes


class TrainedGenerator(nn.Module):
    """The averaged generator, frozen, with its stored noise. Gradients do reach its inputs."""

    latent_dim: int
    image_size: int
    channels: int
    classes: list[str]  # empty unless it was trained with --conditional
    guided: bool  # trained with --attn-data

    def __init__(self, model: Model) -> None:
        super().__init__()
        self._sampler, self._preprocessing = model.sampler, model.preprocessing
        self._generator = generator = model.generator
        self.latent_dim, self.image_size = generator.latent_dim, generator.image_size
        self.channels, self.classes = generator.channels, model.classes
        self.guided = generator.example_guides is not None
        self.eval()

    def train(self, mode: bool = True) -> Self:
        """Stays in evaluation mode, even as a part of a module that is being trained."""
        return super().train(False)

    def forward(
        self,
        z: Tensor,
        labels: Tensor | str | Sequence[str] | None = None,
        guides: Tensor | None = None,
        truncation: float = 1.0,
    ) -> Tensor:
        """Latents [N, latent_dim] to images [N, channels, size, size] in [-1, 1].

        `labels` are a class's name, N names, N indices, or weights [N, classes]. `guides` are grey
        maps [N, 1, size, size] in [-1, 1]. Where the model needs either and gets none, row i has
        those of seed i.
        """
        _check_shape("z", z, self.latent_dim)
        weights = None if labels is None else self._weights(labels, z)
        if guides is not None:
            self._require_guided()
            _check_shape("guides", guides, 1, self.image_size, self.image_size)
        if (self.classes and weights is None) or (self.guided and guides is None):
            usual = self._sampler.completed(z, range(len(z)))
            weights = usual.labels if weights is None else weights
            guides = usual.guides if guides is None else guides
        return finished(self._generator(z, weights, guides, truncation)).contiguous()

    def latents(self, seeds: Iterable[int]) -> Tensor:
        """The latents [N, latent_dim] that these seeds mean."""
        return self._sampler.latents(map(_checked_seed, seeds))

    @torch.no_grad()
    def pictures(
        self,
        seeds: int | Iterable[int],
        *,
        truncation: float = 1.0,
        class_name: str | None = None,
        guide: str | os.PathLike[str] | Tensor | None = None,
    ) -> list[Image.Image]:
        """The pictures that `gantrain generate` draws for these seeds, at this --trunc-psi.

        `guide` is one map for them all: a picture's path, or [1, size, size] in [-1, 1].
        """
        index = None if class_name is None else class_index(str(class_name), self.classes)
        overrides = None if guide is None else self._guide(guide)
        each = seeds if isinstance(seeds, Iterable) else [seeds]
        batches = []
        for batch in self._sampler.batches(map(_checked_seed, each)):
            z, labels, guides = self._sampler.inputs(batch, index)
            guides = guides if overrides is None else overrides.expand(len(batch), -1, -1, -1)
            batches.append(as_bytes(self._generator(z, labels, guides, truncation)))
        return list(map(as_image, itertools.chain(*batches)))

    def _weights(self, labels: Tensor | str | Sequence[str], z: Tensor) -> Tensor | None:
        if not self.classes:
            raise UsageError("This model has no classes, so it takes no labels.")
        if isinstance(labels, Tensor) and labels.ndim == 2:
            _check_shape("labels", labels, len(self.classes))
            return labels.to(z)
        each = [labels] * len(z) if isinstance(labels, str) else labels
        indices = [class_index(x, self.classes) if isinstance(x, str) else int(x) for x in each]
        if len(indices) != len(z) or not all(0 <= index < len(self.classes) for index in indices):
            raise UsageError(
                f"labels must be {len(z)} names, or indices from 0 to {len(self.classes) - 1}."
            )
        return self._sampler.labels(indices)

    def _guide(self, guide: str | os.PathLike[str] | Tensor) -> Tensor:
        self._require_guided()
        if not isinstance(guide, Tensor):
            pixels = one_picture(os.fspath(guide), self._preprocessing.of_guides())
            guide = from_bytes(pixels, self._sampler.device)
        _check_shape("guides", guide[None], 1, self.image_size, self.image_size)
        return guide.to(self._sampler.device)

    def _require_guided(self) -> None:
        if not self.guided:
            raise UsageError("This model was trained without guide maps, so it takes none.")


def _check_shape(name: str, tensor: Tensor, *shape: int) -> None:
    if tensor.shape[1:] != shape:
        wanted = ", ".join(map(str, shape))
        raise UsageError(f"{name} must have the shape [N, {wanted}], not {list(tensor.shape)}.")


def _checked_seed(seed: int) -> int:
    if not hasattr(seed, "__index__") or not 0 <= operator.index(seed) < 2**32:
        raise UsageError(f"A seed is a whole number from 0 to {2**32 - 1}, not {seed!r}.")
    return operator.index(seed)
