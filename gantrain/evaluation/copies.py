"""The copying check: a sample's nearest training picture, and whether it is a near copy of that."""

import itertools
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gantrain.data.catalog import Catalog
from gantrain.errors import UsageError
from gantrain.evaluation.distances import knn_radii, nearest
from gantrain.evaluation.pixel_search import Original, PixelIndex
from gantrain.evaluation.real_features import RealFeatures

OpenHeldOut = Callable[[], AbstractContextManager[Catalog | None]]

# A new picture is about as far from its nearest real as that is from the next real: a ratio of 1.
COPY_RATIO = 0.8
_HELD_OUT_PICTURES, _MIN_HELD_OUT = 256, 10
_PICTURES_AT_ONCE = 256


class Examined(NamedTuple):
    features: Tensor  # [N, dim], on the CPU
    originals: list[Original | None]  # as the pixels show them

    def first(self, count: int) -> "Examined":
        return Examined(self.features[:count], self.originals[:count])


class Matches(NamedTuple):
    """For each sample."""

    rows: Tensor  # its nearest real picture in features, as a row of the references
    distances: Tensor
    ratios: Tensor  # that distance, where 1 is usual for a new picture; 0 if it has an original
    originals: list[Original | None]

    @property
    def is_copy(self) -> Tensor:
        return self.ratios < COPY_RATIO


class CopyCheck:
    """Features are compared with those of the first `real_count` reals, and pixels with all."""

    def __init__(
        self,
        catalog: Catalog,
        reals: RealFeatures,
        open_held_out: OpenHeldOut = nullcontext,
        *,
        search_pixels: bool = True,
    ) -> None:
        self._catalog, self._reals, self._open_held_out = catalog, reals, open_held_out
        self.pixels = PixelIndex(catalog, reals.extractor.device) if search_pixels else None
        self._yardstick = lru_cache(1)(self._measure_yardstick)

    def examine(self, pictures: Iterable[np.ndarray], count: int | None = None) -> Examined:
        """`count` is for the progress bar."""
        originals: list[Original | None] = []

        def searched() -> Iterable[np.ndarray]:
            remaining = iter(pictures)
            while batch := list(itertools.islice(remaining, _PICTURES_AT_ONCE)):
                originals.extend(self._originals(batch))
                yield from batch

        return Examined(self._reals.extractor.all_features(searched(), count), originals)

    def match(self, samples: Examined, real_count: int) -> Matches:
        reals, spacing = self._yardstick(real_count)
        distances, rows = nearest(reals, samples.features)
        is_new = torch.tensor([original is None for original in samples.originals])
        return Matches(rows, distances, distances / spacing[rows] * is_new, samples.originals)

    def held_out_copies(self, real_count: int) -> float | None:
        """The share of real pictures that count as copies, though they were not trained on."""
        if self._held_out is None:
            return None
        return float(self.match(self._held_out, real_count).is_copy.double().mean())

    def spacing(self, real_count: int) -> float:
        """The usual distance of a new real picture from its nearest training picture."""
        return float(self._yardstick(real_count)[1].max())

    def position(self, matches: Matches, sample: int) -> int:
        """In the catalog, of the picture that a sample copies or else is nearest to."""
        original = matches.originals[sample]
        return original.position if original else int(self._reals.positions[matches.rows[sample]])

    def picture(self, matches: Matches, sample: int) -> np.ndarray:
        if self.pixels and (original := matches.originals[sample]):
            return self.pixels.picture(original)
        return next(self._reals.pictures.take([int(matches.rows[sample])]))

    def _originals(self, pictures: list[np.ndarray]) -> list[Original | None]:
        return self.pixels.originals(pictures) if self.pixels else [None] * len(pictures)

    def _measure_yardstick(self, real_count: int) -> tuple[Tensor, Tensor]:
        """The real features, and for each, how near to it a new picture is expected to be."""
        reals = self._reals.first(real_count)
        radii = knn_radii(reals)[0].cpu()
        # Anything is nearer to an outlier than the other reals are, so radii stop at the median.
        spacing = radii.clamp_max(radii.median()).clamp_min(1e-12)
        if self._held_out is not None:
            # Related training pictures, such as a video's frames, are closer than new ones come.
            usual = nearest(reals, self._held_out.features)[0].median()
            # The limit is for held-out pictures that are themselves copies.
            spacing *= (usual / spacing.max()).clamp_min(0.5)
        return reals, spacing

    @cached_property
    def _held_out(self) -> Examined | None:
        """None also if the split cannot be read, which should not cost a run its scores."""
        with suppress(UsageError), self._open_held_out() as catalog:
            if catalog is not None and len(catalog.references().digests) >= _MIN_HELD_OUT:
                others = self._reals.of(catalog)
                pictures = list(others.pictures.first(_HELD_OUT_PICTURES))
                return Examined(others.first(_HELD_OUT_PICTURES).cpu(), self._originals(pictures))
        return None
