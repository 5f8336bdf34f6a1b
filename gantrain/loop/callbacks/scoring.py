"""Scoring checkpoints. The machine's speed decides which ones, but never the sample count."""

import signal
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from gantrain.data.opening import open_held_out
from gantrain.errors import GantrainError, UsageError, command, setting
from gantrain.evaluation import extractors
from gantrain.evaluation.evaluator import Evaluator
from gantrain.evaluation.results import Evaluation, Labels
from gantrain.evaluation.runoff import hold_runoff
from gantrain.inference.sampler import Sampler
from gantrain.loop.active_run import Run
from gantrain.loop.callbacks.base import Callback
from gantrain.loop.callbacks.time_budget import TimeBudget
from gantrain.reporting.advice import WARMUP_IMAGES
from gantrain.runs import scores
from gantrain.runs.checkpoints import LoadedCheckpoint
from gantrain.runs.scores import Score
from gantrain.runtime import console
from gantrain.runtime.memory import is_out_of_memory
from gantrain.runtime.threads import in_background

_TIME_FRACTION = 0.045
_SECONDS_TO_LOAD = 2.0  # roughly, to load the extractor and time it
_MAX_SEARCHED_CROPS = 4000  # Searching more for copies would take longer than the score.


class Scorer(Callback):
    """Always scores the last checkpoint, and those at --calculate-fid-every.

    The others are scored if `every_checkpoint` is set, or as the time budget allows.
    """

    def __init__(self, *, every_checkpoint: bool) -> None:
        self._every_checkpoint = every_checkpoint
        self._budget = TimeBudget(_TIME_FRACTION)
        self._availability: Future[object] | None = None
        self._seconds_per_picture: float | None = None
        self._attempted: int | None = None  # the checkpoint whose score was last begun
        self._measured_step: int | None = None  # the last whose variety is known

    def on_start(self, run: Run) -> None:
        settings = run.settings
        self._is_enabled = settings.extractor != "none"
        self._evaluator = Evaluator(
            run.loader.catalog,
            run.trainer.device,
            extractor=settings.extractor,
            cache_dir=settings.cache_dir,
            backbone=getattr(settings, "backbone", "none"),
            open_held_out=partial(open_held_out, settings, run.loader.classes),
            pairs=lambda: run.loader.held_out,
            search_pixels=not settings.crop_size or run.loader.epoch_length <= _MAX_SEARCHED_CROPS,
        )
        numbers = run.loader.labels
        self._labels = None if numbers is None else Labels(run.loader.classes, numbers)
        if settings.calculate_fid_every and not self._is_enabled:
            off = setting("extractor", "none")
            console.warn(f"{setting('calculate_fid_every')} gives no scores under {off}.")
        if settings.clear_fid_cache:
            self._evaluator.clear_cache()
        if self._is_required(run):
            self._score_if_missing(run)  # A kill may have come between the save and its score.

    def on_step(self, run: Run, metrics: dict[str, float]) -> None:
        self._budget.earn(run.step_seconds)
        if _is_full_score_step(run):
            run.save()
        if self._is_enabled:
            # In the background, because an unreachable hub takes seconds to time out.
            self._availability = self._availability or in_background(
                lambda: extractors.check_available(run.settings.extractor)
            )
            if self._availability.done():
                with self._disabling_on_failure():
                    self._availability.result()

    def on_checkpoint(self, run: Run, path: Path) -> None:
        if run.is_ending:
            return  # on_end scores it, after the user has been told that it is saved.
        if self._is_required(run):
            self._score_if_missing(run)
        elif self._can_afford(run):
            with self._budget.spending():
                self._score_if_missing(run)
        self._measure_variety(run)

    def on_end(self, run: Run) -> None:
        # Other signals come from a scheduler or a closed terminal, and a kill may follow soon.
        if not run.error and run.signal_number in (0, signal.SIGINT):
            self._score_if_missing(run)
            self._measure_variety(run)

    def _is_required(self, run: Run) -> bool:
        return self._every_checkpoint or _is_full_score_step(run)

    def _can_afford(self, run: Run) -> bool:
        if not self._is_enabled or self._budget.seconds < _SECONDS_TO_LOAD:
            return False
        with run.interruptible(), self._disabling_on_failure():
            if self._seconds_per_picture is None:
                with self._budget.spending():
                    self._seconds_per_picture = self._evaluator.seconds_per_picture(run.sampler())
            count = _sample_count(run)
            pictures = count + self._evaluator.uncached(2 * count)  # half for the yardstick
            return self._budget.seconds >= pictures * self._seconds_per_picture
        return False

    def _score_if_missing(self, run: Run) -> None:
        if not self._is_enabled or run.step == 0 or self._attempted == run.checkpoint_number:
            return
        number = self._attempted = run.checkpoint_number
        count = _sample_count(run)
        is_news = False
        with run.interruptible(), self._disabling_on_failure():
            if not _stored_score(run, count):
                if self._availability:
                    self._availability.result()
                if run.is_ending:
                    console.info(f"Scoring checkpoint {number}. Ctrl-C skips that.")
                evaluation = self._evaluator.evaluate(run.sampler(), self._labels, count)
                evaluation.record(run.folder, number, run.step)
                is_news = True
            checkpoints = run.folder.checkpoints
            is_news |= hold_runoff(self._evaluator, checkpoints, partial(self._evaluate, run))
        if is_news and (score := _stored_score(run, count)):
            self._measured_step = run.step
            _announce(run, score)
            run.notify("on_score", score.as_row(number, run.step))

    def _evaluate(self, run: Run, loaded: LoadedCheckpoint, count: int) -> Evaluation:
        sampler = Sampler.load(loaded.checkpoint, run.trainer.device, type(run.checkpointer.recipe))
        return self._evaluator.evaluate(sampler, self._labels, count)

    def _measure_variety(self, run: Run) -> None:
        """Without a score, this cheap measure in pixels still detects mode collapse."""
        is_due = run.images_seen >= WARMUP_IMAGES and self._budget.seconds > 0
        if is_due and not run.signal_number and self._measured_step != run.step:
            self._measured_step = run.step
            with run.interruptible(), self._disabling_on_failure(), self._budget.spending():
                if (variety := self._evaluator.variety(run.sampler(), self._labels)) is not None:
                    # Only now, as the number waits for the checkpoint to be written.
                    number = run.checkpoint_number
                    run.folder.checkpoints.scores.add(number, run.step, {"variety": variety})

    @contextmanager
    def _disabling_on_failure(self) -> Iterator[None]:
        try:
            yield
        except (GantrainError, MemoryError, RuntimeError) as error:
            if not (isinstance(error, GantrainError) or is_out_of_memory(error)):
                raise
            reason = error.message if isinstance(error, GantrainError) else "Memory ran out."
            if not isinstance(error, UsageError):
                reason = reason.partition("\n")[0] + f"\n`{command('metrics')}` can score it later."
            if self._is_enabled:
                so = ", so no score can stop it" * self._every_checkpoint
                console.warn(f"This run goes on without scores{so}. {reason}")
            self._is_enabled = False
            self._evaluator.unload()


def _is_full_score_step(run: Run) -> bool:
    every = run.settings.calculate_fid_every
    return every is not None and run.step % every == 0


def _sample_count(run: Run) -> int:
    full = run.settings.calculate_fid_num_images
    return full if _is_full_score_step(run) else min(full, scores.QUICK_SAMPLES)


def _stored_score(run: Run, count: int) -> Score | None:
    """Of at least `count` samples. An ancestor at the same step has the same generator."""
    checkpoints = run.folder.checkpoints
    steps = {number: link.step for number, link in checkpoints.lineage().items()}
    same = [n for n in checkpoints.ancestry(run.checkpoint_number) if steps.get(n) == run.step]
    found = [entry.score for entry in checkpoints.scores.entries() if entry.number in same]
    enough = [score for score in reversed(found) if score.fake_count >= count]
    return min(enough, key=lambda score: score.fake_count, default=None)


def _announce(run: Run, score: Score) -> None:
    is_best = run.folder.checkpoints.scoreboard().winner == run.checkpoint_number
    console.info(
        f"Checkpoint {run.checkpoint_number}: {score.summary}, coverage {score.coverage:.2f}"
        f"{'' if score.following is None else f', following {score.following:.2f}'}"
        f"{', the best so far' * is_best}."
    )
