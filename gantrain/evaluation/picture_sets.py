"""Sets of pictures that are read or generated on demand, and never held in memory at once."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image

from gantrain.data.catalog import References
from gantrain.data.pairs import Examples
from gantrain.data.resize import on_white
from gantrain.inference.pairs import inputs_on
from gantrain.inference.pictures import to_image
from gantrain.inference.sampler import Sampler, to_uint8
from gantrain.runtime.seeding import reseed


class PictureSet(NamedTuple):
    """Its order is random, so any prefix is a fair sample of the set."""

    size: int
    take: Callable[[Iterable[int]], Iterator[np.ndarray]]  # indices to uint8 [H, W, C]
    classes: Sequence[int] = ()  # of each sample of a conditional model

    def first(self, count: int) -> Iterator[np.ndarray]:
        return self.take(range(min(count, self.size)))


def pictures_of(picture: Callable[[int], np.ndarray], indices: Sequence[int]) -> PictureSet:
    return PictureSet(len(indices), lambda positions: (picture(indices[p]) for p in positions))


def reals_of(references: References) -> PictureSet:
    return pictures_of(references.picture, range(len(references.digests)))


def samples_of(
    sampler: Sampler, count: int, class_counts: Sequence[int] | None, pairs: Examples | None = None
) -> PictureSet:
    """Untruncated samples of the seeds 0 to `count` - 1, with classes in these proportions.

    With `pairs`, the seeds take their guides and classes in turn.
    """
    class_counts = class_counts or [1] * sampler.generator.classes
    classes = class_sequence(class_counts, count) if class_counts else []
    if pairs and classes:
        classes = np.resize(pairs.classes, count).tolist()

    def take(seeds: Iterable[int]) -> Iterator[np.ndarray]:
        for batch in sampler.batches(seeds):
            inputs = inputs_on(pairs, sampler, batch) if pairs else sampler.inputs(batch)
            if classes:
                inputs = inputs._replace(labels=sampler.labels([classes[seed] for seed in batch]))
            with _seeded_noise(sampler.device, batch[0]):
                images = sampler.generator(*inputs)
            yield from to_uint8(images)

    return PictureSet(count, take, classes)


@contextmanager
def _seeded_noise(device: torch.device, seed: int) -> Iterator[None]:
    """Makes a generator with `fresh_noise` repeatable, and restores the caller's random state."""
    accelerators = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(accelerators, device_type=device.type):
        reseed(device, "noise for scores", seed)
        yield


def class_sequence(class_counts: Sequence[int], length: int) -> list[int]:
    """Class indices whose every prefix follows `class_counts`, by Sainte-Laguë apportionment.

    Random labels would add noise to small scores. Equal counts give the classes in turn.
    """
    queue = sorted((0.5 / count, index, 0) for index, count in enumerate(class_counts) if count)
    sequence = []
    for _ in range(length):
        _, index, taken = queue[0]
        heapq.heapreplace(queue, ((taken + 1.5) / class_counts[index], index, taken + 1))
        sequence.append(index)
    return sequence


def to_rgb(picture: np.ndarray) -> Image.Image:
    """Transparent pixels go on white, as they do in the data without --transparent."""
    return on_white(to_image(picture))
