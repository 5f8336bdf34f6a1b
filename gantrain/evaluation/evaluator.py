"""Scoring generators against one data set."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gantrain.config.schedule import ScheduleSettings
from gantrain.data.catalog import Catalog
from gantrain.errors import UsageError, setting
from gantrain.evaluation.datasets import data_settings, open_pictures
from gantrain.evaluation.distances import COPY_RATIO, Neighbours, knn_radii, nearest_reals
from gantrain.evaluation.extractors import Extractor
from gantrain.evaluation.options import MAX_DEFAULT_REALS
from gantrain.evaluation.picture_sets import PictureSet, reals_of, samples_of
from gantrain.evaluation.real_features import RealFeatures, clear_features
from gantrain.evaluation.results import Evaluation
from gantrain.evaluation.variety import VARIETY_PICTURES, variety
from gantrain.inference.sampler import Sampler
from gantrain.recipes.registry import RecipeChoice
from gantrain.runs.checkpoint import Header
from gantrain.runs.checkpoints import LoadedCheckpoint
from gantrain.runtime import devices


class Neighbour(NamedTuple):
    """The real picture that is nearest to a sample."""

    picture: np.ndarray
    distance_ratio: float  # its distance from the sample, divided by that from the next real
    is_copy: bool
    name: str  # its path within the data


class Evaluator:
    """The extractor is loaded on first use.

    `labels` holds the model's class of each picture, and `backbone` is the discriminator's.
    """

    def __init__(
        self,
        catalog: Catalog,
        device: torch.device,
        *,
        extractor: str,
        labels: np.ndarray | None = None,
        cache_dir: str | None = None,
        backbone: str = "none",
        protocol: str | None = None,
    ) -> None:
        self.catalog, self._labels, self._device = catalog, labels, device
        self._extractor, self._backbone = extractor, backbone
        self._cache_dir, self._protocol = cache_dir, protocol

    @cached_property
    def reals(self) -> RealFeatures:
        longest_side = max(self.catalog.preprocessing.size)
        extractor = Extractor(self._extractor, longest_side, self._device)
        extractor.check_independent_of(self._backbone)
        if self._protocol and not extractor.is_standard_inception:
            raise UsageError(
                f"{setting('protocol', self._protocol)} needs the standard Inception, and "
                f"{self._extractor} holds other weights. Drop {setting('extractor')}."
            )
        return RealFeatures(self.catalog, extractor, self._cache_dir, self._protocol or "")

    def evaluate(
        self,
        sampler: Sampler,
        count: int,
        real_count: int | None = None,
        labels: np.ndarray | None = None,
    ) -> Evaluation:
        """`count` samples, by default against as many reals. Another model passes its `labels`."""
        class_counts = self._class_counts(sampler, self._labels if labels is None else labels)
        samples = samples_of(sampler, count, class_counts)
        return Evaluation(
            self.reals,
            real_count or count,
            samples,
            self._protocol,
            class_frequencies=class_counts is not None,
            pixel_art=sampler.generator.pixel_art,
        )

    def evaluate_pictures(self, pictures: PictureSet, real_count: int) -> Evaluation:
        return Evaluation(self.reals, real_count, pictures, self._protocol)

    def variety(self, sampler: Sampler) -> float | None:
        """A check for mode collapse that needs no extractor."""
        samples = samples_of(sampler, VARIETY_PICTURES, self._class_counts(sampler, self._labels))
        return variety(reals_of(self.catalog.references()), samples)

    def nearest(self, picture: np.ndarray) -> Neighbour:
        found = self.neighbours(self.reals.extractor.all_features([picture]))
        (real,) = self.reals.pictures.take(found.indices.tolist())
        name = self.catalog.names()[self.catalog.references().indices[int(found.indices)]]
        return Neighbour(real, float(found.ratios), float(found.ratios) < COPY_RATIO, name)

    def neighbours(self, features: Tensor) -> Neighbours:
        return nearest_reals(*self._search_index, features.to(self._device))

    def uncached(self, count: int) -> int:
        """How many of the first `count` real pictures have no features yet."""
        return len(self.reals.uncached(count))

    def seconds_per_picture(self, sampler: Sampler) -> float:
        """The time to generate a sample and compute its features, measured on one batch."""
        extractor = self.reals.extractor
        start = time.monotonic()
        extractor.all_features(sampler.pictures(range(extractor.batch_size)))
        return (time.monotonic() - start) / extractor.batch_size

    def clear_cache(self) -> None:
        clear_features(self.catalog, self._cache_dir)

    def unload(self) -> None:
        """Free the extractor's memory."""
        for name in ("reals", "_search_index"):
            self.__dict__.pop(name, None)

    @cached_property
    def _search_index(self) -> tuple[Tensor, Tensor]:
        features = self.reals.first(MAX_DEFAULT_REALS)
        return features, knn_radii(features)[0]

    def _class_counts(self, sampler: Sampler, labels: np.ndarray | None) -> list[int] | None:
        """The real pictures in each of the model's classes. None means uniform, or no classes."""
        if labels is None:
            return None
        labels = labels[self.catalog.references().indices]
        counts = np.bincount(labels[labels >= 0], minlength=sampler.generator.classes).tolist()
        return counts if len(set(counts)) > 1 else None


def load_sampler(
    loaded: LoadedCheckpoint, device: torch.device, recipe: RecipeChoice | None
) -> Sampler:
    sampler = Sampler.load(loaded.checkpoint, device, recipe)
    if not sampler.has_training_maps:
        raise UsageError(
            f"{loaded.path} is an export, which holds none of the guide maps that it needs here. "
            "Load the run's checkpoint."
        )
    return sampler


def stored_extractor(stored: Mapping[str, Any]) -> str:
    """A run's extractor. `none` only turns scores off while it trains."""
    choice = stored.get("extractor", "none")
    return ScheduleSettings.extractor if choice == "none" else choice


@contextmanager
def open_evaluator(
    header: Header,
    device: str = "cpu",
    *,
    extractor: str | None = None,
    protocol: str | None = None,
    **overrides: Any,
) -> Iterator[Evaluator]:
    """For a checkpoint's own data and extractor. `overrides` replace its data settings."""
    settings = data_settings(header.settings, overrides)
    if not settings.data:
        raise UsageError(f"The checkpoint names no real pictures. Give some as {setting('data')}.")
    with open_pictures(settings) as catalog:
        yield Evaluator(
            catalog,
            devices.usable_devices(device)[0],
            extractor=extractor or stored_extractor(header.settings),
            cache_dir=settings.cache_dir,
            protocol=protocol,
        )
