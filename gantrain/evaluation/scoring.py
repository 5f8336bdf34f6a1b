"""Scoring checkpoints or a folder of pictures, as `ScoreOptions` describe."""

import dataclasses
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from gantrain.config.data import DataSettings
from gantrain.config.location import RunLocation
from gantrain.config.size import Size
from gantrain.data.read import typical_size
from gantrain.errors import GantrainError, UsageError, setting
from gantrain.evaluation import options as limits
from gantrain.evaluation.datasets import data_settings, open_pictures
from gantrain.evaluation.distances import MIN_PICTURES
from gantrain.evaluation.evaluator import Evaluator, load_sampler, open_evaluator, stored_extractor
from gantrain.evaluation.options import ScoreOptions
from gantrain.evaluation.picture_sets import pictures_of
from gantrain.evaluation.results import Evaluation
from gantrain.evaluation.runoff import hold_runoff
from gantrain.runs import scores
from gantrain.runs.checkpoint import Header
from gantrain.runs.checkpoints import Checkpoints, LoadedCheckpoint
from gantrain.runs.folder import RunFolder
from gantrain.runtime import console, devices

_REALS_PER_SAMPLE = 5  # Real features are cached, and a sample may copy any real picture.
_MAX_USEFUL_SIDE = 299  # No extractor has a larger input.


class ScoredCheckpoint(NamedTuple):
    location: RunLocation
    loaded: LoadedCheckpoint
    evaluation: Evaluation


@contextmanager
def score_folder(options: ScoreOptions) -> Iterator[tuple[Evaluation, int | str]]:
    """The evaluation of `options.fake`, and the image size that it was made at."""
    image_size = options.image_size or _common_size(options)
    settings = DataSettings(image_size=image_size, split="all", **options.data_overrides)
    # Samples are read once, and must not evict a run's pictures from the cache.
    uncached = dataclasses.replace(settings, data=options.fake, cache_gb=0)
    with (
        _precision(options),
        open_pictures(uncached, name="fake") as samples,
        open_pictures(settings) as reals,
    ):
        total = len(samples)
        needed = limits.PROTOCOL_SAMPLES if options.protocol else MIN_PICTURES
        if total < needed:
            pictures = console.pluralize(total, "picture")
            raise UsageError(
                f"{setting('fake')} holds {pictures}, and this score needs at least {needed:,}."
            )
        # Shuffled, because the catalog puts duplicates side by side.
        indices = np.random.RandomState(0).permutation(total)
        fakes = pictures_of(samples.picture, indices[: _sample_count(options, total)].tolist())
        evaluator = Evaluator(
            reals,
            devices.usable_devices(options.device)[0],
            extractor=_extractor(options) or stored_extractor({}),
            cache_dir=options.cache_dir,
            protocol=options.protocol,
        )
        if options.clear_fid_cache:
            evaluator.clear_cache()
        real_count = _real_count(options, evaluator, fakes.size)
        yield evaluator.evaluate_pictures(fakes, real_count), image_size


def _common_size(options: ScoreOptions) -> int | str:
    """The samples' own size, reduced in proportion if the real pictures are smaller."""
    size = typical_size(options.fake, setting("fake")) or Size.of(_MAX_USEFUL_SIDE)
    real = typical_size(options.data) or size
    scale = min(1, real.width / size.width, real.height / size.height)
    if not options.protocol:  # The published protocol leaves all resizing to Inception.
        scale = min(scale, _MAX_USEFUL_SIDE / min(size))
    return Size(*(max(1, round(side * scale)) for side in size)).stored


@contextmanager
def score_checkpoints(options: ScoreOptions) -> Iterator[Iterator[ScoredCheckpoint]]:
    """Scores them one at a time, all against the same reals, and records each in its run."""
    headers = {
        location: RunFolder(location).checkpoints.load(options.load_from).checkpoint.header
        for location in options.locations()
    }
    with (
        _precision(options),
        open_evaluator(
            _reference(options, headers),
            options.device,
            extractor=_extractor(options),
            protocol=options.protocol,
            **options.data_overrides,
        ) as evaluator,
    ):
        if options.clear_fid_cache:
            evaluator.clear_cache()
        for header in headers.values():
            evaluator.reals.extractor.check_independent_of(header.settings.get("backbone", "none"))
        yield (
            _score(options, evaluator, location, loaded)
            for location in headers
            for loaded in _chosen(options, RunFolder(location).checkpoints)
        )


def _reference(options: ScoreOptions, headers: dict[RunLocation, Header]) -> Header:
    """The run whose real pictures and extractor all are scored with: the largest in size."""
    settings = {
        location: data_settings(header.settings, options.data_overrides)
        for location, header in headers.items()
    }
    if len({own.data for own in settings.values()} - {()}) > 1:
        raise UsageError(
            f"These runs have different data. Give the reals for all as {setting('data')}."
        )
    largest = max(settings, key=lambda at: (bool(settings[at].data), settings[at].size.area))
    if len(set(settings.values())) > 1:
        console.warn(
            "These runs preprocess their data differently. All are scored against the real "
            f"pictures of {largest.name}, at {settings[largest].size} px."
        )
    return headers[largest]


def _chosen(options: ScoreOptions, checkpoints: Checkpoints) -> Iterator[LoadedCheckpoint]:
    if not options.all:
        with console.muted():  # It was loaded once before, with any warnings.
            loaded = checkpoints.load(options.load_from)
        yield loaded
        return
    for number in checkpoints.numbers():
        try:
            yield checkpoints.load(str(checkpoints.path(number)))
        except UsageError as error:  # It is corrupt, or a run in progress has just pruned it.
            console.warn(f"{error.message} Skipping it.")


def _score(
    options: ScoreOptions,
    evaluator: Evaluator,
    location: RunLocation,
    loaded: LoadedCheckpoint,
) -> ScoredCheckpoint:
    count = _sample_count(options, limits.DEFAULT_SAMPLES)
    evaluation = _evaluate(
        options, evaluator, loaded, count, _real_count(options, evaluator, count)
    )
    evaluation.score  # noqa: B018 (A failure to compute it is no failure to record it.)
    if loaded.number is not None:
        try:
            folder = RunFolder(location)
            evaluation.record(folder, loaded.number, loaded.checkpoint.header.step)
            if not options.all and count >= scores.RUNOFF_SAMPLES:
                hold_runoff(evaluator, folder.checkpoints, partial(_evaluate, options, evaluator))
        except GantrainError as error:  # The run may be read-only.
            console.warn("The score is not saved. " + error.message.partition("\n")[0])
    return ScoredCheckpoint(location, loaded, evaluation)


def _evaluate(
    options: ScoreOptions,
    evaluator: Evaluator,
    loaded: LoadedCheckpoint,
    count: int,
    real_count: int | None = None,
) -> Evaluation:
    sampler = load_sampler(loaded, evaluator.reals.extractor.device, options.recipe)
    sampler.generator.fresh_noise = bool(options.protocol)
    labels = evaluator.labels_of(loaded.checkpoint)
    if sampler.generator.classes and labels is None:
        console.warn("The data's classes are not the model's, so classes are sampled uniformly.")
    return evaluator.evaluate(sampler, labels, count, real_count)


def _extractor(options: ScoreOptions) -> str | None:
    return options.extractor or ("inception" if options.protocol else None)


def _sample_count(options: ScoreOptions, default: int) -> int:
    return limits.PROTOCOL_SAMPLES if options.protocol else options.num_images or default


def _real_count(options: ScoreOptions, evaluator: Evaluator, sample_count: int) -> int:
    if options.protocol:
        return evaluator.reals.pictures.size
    usual = _REALS_PER_SAMPLE * (options.num_images or limits.DEFAULT_SAMPLES)
    return options.num_reals or max(min(usual, limits.MAX_DEFAULT_REALS), sample_count)


@contextmanager
def _precision(options: ScoreOptions) -> Iterator[None]:
    """The published protocol runs in full fp32. By default, cuDNN's convolutions use TF32."""
    backends = torch.backends
    switches = backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.matmul  # type: ignore[attr-defined]
    with ExitStack() as stack:
        for device_type in ("cpu", "cuda") if torch.cuda.is_available() else ("cpu",):
            stack.enter_context(torch.autocast(device_type, enabled=False))
        for switch in switches if options.protocol else ():
            stack.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
            switch.fp32_precision = "ieee"
        yield
