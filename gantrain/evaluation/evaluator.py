"""Scoring generators against one data set."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import torch

from gantrain.config.schedule import ScheduleSettings
from gantrain.data.catalog import Catalog
from gantrain.data.opening import open_held_out
from gantrain.data.pairs import Examples
from gantrain.errors import UsageError, setting
from gantrain.evaluation.copies import CopyCheck, OpenHeldOut
from gantrain.evaluation.datasets import data_settings, held_out_pairs, open_pictures
from gantrain.evaluation.extractors import Extractor
from gantrain.evaluation.options import MAX_DEFAULT_REALS
from gantrain.evaluation.picture_sets import PictureSet, reals_of, samples_of
from gantrain.evaluation.real_features import RealFeatures, clear_features
from gantrain.evaluation.results import Evaluation, Labels
from gantrain.evaluation.variety import VARIETY_PICTURES, variety
from gantrain.inference.sampler import Sampler
from gantrain.recipes.registry import RecipeChoice
from gantrain.runs.checkpoint import Checkpoint, Header
from gantrain.runs.checkpoints import LoadedCheckpoint
from gantrain.runs.scores import Score
from gantrain.runtime import devices


class Neighbour(NamedTuple):
    """The real picture that is nearest to a sample."""

    picture: np.ndarray
    distance_ratio: float  # its distance from the sample, where 1 is usual for a new picture
    is_copy: bool
    name: str  # its path within the data


class Evaluator:
    """The extractor is loaded on first use. `backbone` is the discriminator's."""

    def __init__(
        self,
        catalog: Catalog,
        device: torch.device,
        *,
        extractor: str,
        cache_dir: str | None = None,
        backbone: str = "none",
        protocol: str | None = None,
        open_held_out: OpenHeldOut = nullcontext,
        pairs: Callable[[], Examples | None] = lambda: None,  # held out, for guided models
        search_pixels: bool = True,
    ) -> None:
        self.catalog, self._device = catalog, device
        self._open_held_out, self._search_pixels = open_held_out, search_pixels
        self._pairs = cache(pairs)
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
        return RealFeatures(self.catalog, extractor, self._cache_dir, self._protocol)

    @cached_property
    def copies(self) -> CopyCheck:
        search = self._search_pixels
        return CopyCheck(self.catalog, self.reals, self._open_held_out, search_pixels=search)

    def labels_of(self, checkpoint: Checkpoint) -> Labels | None:
        """None unless the model has classes, and the data has them too."""
        names = checkpoint.header.classes
        if checkpoint.header.settings.get("conditional"):
            with suppress(UsageError):
                numbers = self.catalog.class_numbers(names, checkpoint.arrays)
                return Labels(names, numbers) if numbers.max() >= 0 else None
        return None

    def evaluate(
        self, sampler: Sampler, labels: Labels | None, count: int, real_count: int | None = None
    ) -> Evaluation:
        """`count` samples, by default against as many reals."""
        class_counts = _class_counts(labels, self.reals.positions)
        pairs = self._pairs_for(sampler)
        return Evaluation(
            self.reals,
            self.copies,
            real_count or count,
            samples_of(sampler, count, class_counts, pairs),
            self._protocol,
            labels,
            class_frequencies=class_counts is not None,
            pixel_art=sampler.generator.pixel_art,
            targets=pairs.targets if pairs else None,
        )

    def _pairs_for(self, sampler: Sampler) -> Examples | None:
        """On a guide that it trained on, a good result would count as a copy."""
        generator = sampler.generator
        pairs = self._pairs() if generator.guided else None
        shape = generator.height, generator.width, generator.guided
        fits = (
            pairs
            and pairs.guides.shape[1:] == shape
            and max(pairs.classes) < max(1, generator.classes)
        )
        return pairs if fits else None

    def evaluate_pictures(self, pictures: PictureSet, real_count: int) -> Evaluation:
        return Evaluation(self.reals, self.copies, real_count, pictures, self._protocol)

    def could_give(self, score: Score) -> bool:
        """Whether a score is of these real pictures, by this extractor."""
        own = self.reals.extractor.name, self.reals.fingerprint(score.real_count), self._protocol
        is_complete = score.real_count == min(score.fake_count, self.reals.pictures.size)
        return is_complete and own == (score.extractor, score.data, score.protocol)

    def variety(self, sampler: Sampler, labels: Labels | None) -> float | None:
        """A check for mode collapse that needs no extractor."""
        references = self.catalog.references()
        samples = samples_of(sampler, VARIETY_PICTURES, _class_counts(labels, references.indices))
        return variety(reals_of(references), samples)

    def nearest(self, picture: np.ndarray) -> Neighbour:
        found = self.copies.match(self.copies.examine([picture]), MAX_DEFAULT_REALS)
        name = self.catalog.names()[self.copies.position(found, 0)]
        return Neighbour(
            self.copies.picture(found, 0), float(found.ratios), bool(found.is_copy), name
        )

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
        for name in ("reals", "copies"):
            self.__dict__.pop(name, None)


def _class_counts(labels: Labels | None, positions: np.ndarray) -> list[int] | None:
    """How many of these pictures each class has. None means as many each, or no classes."""
    if labels is None:
        return None
    numbers = labels.numbers[positions]
    counts = np.bincount(numbers[numbers >= 0], minlength=len(labels.names)).tolist()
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
    with open_pictures(settings, header.classes) as catalog:
        yield Evaluator(
            catalog,
            devices.usable_devices(device)[0],
            extractor=extractor or stored_extractor(header.settings),
            cache_dir=settings.cache_dir,
            protocol=protocol,
            open_held_out=partial(open_held_out, settings, header.classes),
            pairs=partial(held_out_pairs, settings, header.classes),
        )
