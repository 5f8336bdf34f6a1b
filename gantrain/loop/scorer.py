"""Scoring checkpoints as the run goes on: in full where that was asked for, else as time allows."""

import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from functools import cached_property

from gantrain.config.settings import Settings
from gantrain.data.catalog import Catalog
from gantrain.errors import GantrainError, UsageError
from gantrain.evaluation import extractors
from gantrain.evaluation.assessment import QUICK_COUNTS, Assessment
from gantrain.evaluation.picture_sets import PictureSet, distinct_pictures_of
from gantrain.evaluation.real_features import RealFeatures, forget_features
from gantrain.evaluation.variety import variety
from gantrain.inference.sampler import Sampler
from gantrain.loop.time_budget import TimeBudget
from gantrain.reporting.advice import SETTLING_IMAGES
from gantrain.runs.folder import RunFolder
from gantrain.runs.scores import Score
from gantrain.runtime import console
from gantrain.runtime.devices import is_out_of_memory
from gantrain.runtime.downloads import in_background
from gantrain.training.trainer import Trainer

_SHARE = 0.045
_SECONDS_TO_BEGIN = 2.0  # Loading the extractor and timing it takes about this long.
_ANSWER_SECONDS = 1.0  # so that even the shortest run hears that it is offline


class Scorer:
    def __init__(
        self, folder: RunFolder, settings: Settings, trainer: Trainer, catalog: Catalog
    ) -> None:
        self._folder, self._trainer, self._catalog = folder, trainer, catalog
        self._settings = settings
        self.budget = TimeBudget(_SHARE)
        # A CPU could afford the largest only now and then, which would leave little to compare.
        self._counts = QUICK_COUNTS[:-1] if trainer.device.type == "cpu" else QUICK_COUNTS
        self._is_on = self._settings.extractor != "none"
        self._reach: Future[object] | None = None
        self._picture_seconds: float | None = None
        if self._settings.calculate_fid_every and not self._is_on:
            console.warn("--calculate-fid-every gives no scores under --extractor none.")
        if self._settings.clear_fid_cache:
            forget_features(catalog, self._settings.cache_dir)

    def after_step(self, seconds: float) -> None:
        self.budget.earn(seconds)
        if self._is_on:
            # In the background, because a hub that is out of reach takes seconds to give up on.
            choice = self._settings.extractor
            self._reach = self._reach or in_background(
                lambda: extractors.check_within_reach(choice)
            )
            self._heed_reach(0)

    def after_save(self, number: int, *, in_full: bool, seconds_left: float) -> list[Score] | None:
        """Record what can be found out. None if that is nothing, and [] if it is no score."""
        self._heed_reach(_ANSWER_SECONDS)
        with self._giving_up_on_failure():
            if self._is_on and in_full:
                return self._score(number, self._settings.calculate_fid_num_images)
            if self._is_on and (count := self._affordable_count(seconds_left)):
                with self.budget.spending():
                    return self._score(number, count)
        with self._giving_up_on_failure():
            if self._trainer.progress.images_seen >= SETTLING_IMAGES and self.budget.seconds > 0:
                with self.budget.spending():
                    self._record_variety(number)
                return []
        return None

    def _heed_reach(self, seconds: float) -> None:
        if self._is_on and self._reach and wait([self._reach], seconds).done:
            with self._giving_up_on_failure():
                self._reach.result()

    def _affordable_count(self, seconds_left: float) -> int:
        if self._picture_seconds is None:
            if self.budget.seconds < _SECONDS_TO_BEGIN:
                return 0
            with self.budget.spending():
                self._picture_seconds = self._time_a_picture()
        for count in reversed(self._counts):
            usual = count * self._picture_seconds
            cost = usual + len(self._reals.lacking(count)) * self._picture_seconds
            # The last checkpoint matters most, so time for its score is held back.
            held_back = max(0, usual - _SHARE * seconds_left) if seconds_left > 0 else 0
            if self.budget.seconds >= cost + held_back:
                return count
        return 0

    def _time_a_picture(self) -> float:
        extractor = self._reals.extractor
        samples = self._samples(extractor.batch_size)
        began = time.monotonic()
        list(extractor.features(samples.first(samples.size)))
        return (time.monotonic() - began) / samples.size

    def _score(self, number: int, count: int) -> list[Score]:
        pictures = count + len(self._reals.lacking(count))
        began = time.monotonic()
        assessment = Assessment(self._reals, count, self._samples(count))
        scores = assessment.record(self._folder, number, self._trainer.progress.step)
        self._picture_seconds = (time.monotonic() - began) / pictures
        return scores

    def _record_variety(self, number: int) -> None:
        reals, _ = distinct_pictures_of(self._catalog)
        if (found := variety(reals, self._samples(QUICK_COUNTS[0]))) is not None:
            step = self._trainer.progress.step
            self._folder.checkpoints.scores.add(number, step, {"variety": found})

    def _samples(self, count: int) -> PictureSet:
        return PictureSet(count, Sampler(self._trainer.generator_ema).pictures)

    @cached_property
    def _reals(self) -> RealFeatures:
        settings = self._settings
        extractor = extractors.Extractor(
            settings.extractor, settings.image_size, self._trainer.device
        )
        extractor.refuse_as_judge_of(getattr(settings, "backbone", "none"))
        return RealFeatures(self._catalog, extractor, settings.cache_dir)

    @contextmanager
    def _giving_up_on_failure(self) -> Iterator[None]:
        try:
            yield
        except (GantrainError, MemoryError, RuntimeError) as error:
            if not (isinstance(error, GantrainError) or is_out_of_memory(error)):
                raise
            if self._is_on:
                reason = str(error) if isinstance(error, GantrainError) else "Memory ran out."
                if not isinstance(error, UsageError):
                    reason = reason.partition("\n")[0] + "\n`gantrain metrics` can score it later."
                console.warn(f"This run goes on without scores. {reason}")
            self._is_on = False
            self.__dict__.pop("_reals", None)  # Training gets the extractor's memory back.
