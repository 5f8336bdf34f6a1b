"""The work of `gantrain metrics`, which needs torch."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gantrain.config.flags import parse_values
from gantrain.config.settings import Settings
from gantrain.data.catalog import Catalog
from gantrain.errors import GantrainError, UsageError
from gantrain.evaluation.assessment import Assessment
from gantrain.evaluation.distances import FEWEST
from gantrain.evaluation.extractors import Extractor
from gantrain.evaluation.folders import opened, usual_side
from gantrain.evaluation.picture_sets import PictureSet, pictures_of
from gantrain.evaluation.real_features import RealFeatures, forget_features
from gantrain.inference.sampler import Sampler
from gantrain.recipes.registry import generator_factory
from gantrain.reporting import advice, scorecard
from gantrain.reporting.report import write_report
from gantrain.reporting.run_summary import RunSummary
from gantrain.runs.checkpoints import Checkpoints, LoadedCheckpoint
from gantrain.runs.folder import RunFolder
from gantrain.runtime import console, devices

if TYPE_CHECKING:
    from gantrain.cli.commands.metrics import Options

_SAMPLES = 1000
_REALS_A_SAMPLE, _ENOUGH_REALS = 5, 5000  # Reals are cached, and copies may be of any of them.
_OF_THE_RUN = ("data", "image_size", "fit", "greyscale", "transparent", "extractor")


def score_folders(options: "Options") -> dict[str, Any]:
    side = options.image_size or min(usual_side(options.data), usual_side(options.fake))
    settings = _settings(options, {"image_size": side})
    # Samples are read once, and must not push a run's pictures out of the cache.
    uncached = dataclasses.replace(settings, data=options.fake, cache_gb=0)
    with opened(uncached, "--fake") as samples, opened(settings, "--data") as catalog:
        if len(samples) < FEWEST:
            raise UsageError(f"--fake holds one picture, and a score needs at least {FEWEST}.")
        # Shuffled, because the catalog puts copies of a picture side by side.
        places = np.random.RandomState(0).permutation(len(samples))[: options.num_images]
        fakes = pictures_of(samples, places)
        reals = _reals(options, settings, catalog)
        assessment = Assessment(reals, _real_count(options, fakes.size), fakes)
        result = dataclasses.asdict(assessment.score) | {"image_size": side}
        console.info(scorecard.heading(assessment.score))
        console.info(scorecard.row("--fake", result))
        scale = _conclude(options, assessment)
    score = assessment.score
    for concern in filter(None, (advice.collapse(score.variety), advice.copying(score.copies))):
        console.warn(concern.finding)
    if not options.nearest:
        console.info("To see samples beside their nearest real pictures, add --nearest pairs.png")
    return result | scale


def score_checkpoints(options: "Options") -> dict[str, Any]:
    folder, count = RunFolder(options), options.num_images or _SAMPLES
    chosen = folder.checkpoints.load(options.load_from)
    stored = chosen.checkpoint.header.settings
    own = parse_values(Settings, {name: stored[name] for name in _OF_THE_RUN if name in stored})
    settings = _settings(options, own)
    if not settings.data:
        raise UsageError(f"{chosen.path} names no real pictures. Give some as --data.")

    results: list[dict[str, Any]] = []
    with opened(settings, "--data") as catalog:
        reals = _reals(options, settings, catalog)
        reals.extractor.refuse_as_judge_of(stored.get("backbone", "none"))
        for found in _each_whole(folder.checkpoints) if options.all else [chosen]:
            step = found.checkpoint.header.step
            build = generator_factory(options.recipe)
            sampler = Sampler.of(found.checkpoint, build, reals.extractor.device)
            fakes = PictureSet(count, sampler.pictures)
            assessment = Assessment(reals, _real_count(options, count), fakes)
            place = {"checkpoint": found.number, "step": step, "path": str(found.path)}
            results.append(dataclasses.asdict(assessment.score) | place)
            if len(results) == 1:
                console.info(scorecard.heading(assessment.score))
            label = "the checkpoint" if found.number is None else f"{found.number}, step {step:,}"
            console.info(scorecard.row(label, results[-1]))
            if found.number is not None:
                _keep(assessment, folder, found.number, step)
        scale = _conclude(options, assessment)

    if chosen.number is None:
        story, concerns = None, []
    else:
        story = RunSummary(options)
        concerns = advice.concerns(story)
    if not options.all:  # The run's own concerns are about its newest checkpoint.
        score = assessment.score
        is_settled = chosen.checkpoint.header.images_seen >= advice.SETTLING_IMAGES
        found_now = advice.collapse(score.variety, is_settled), advice.copying(score.copies)
        concerns = [c for c in concerns if c.kind not in ("collapse", "copying")]
        concerns += filter(None, found_now)
    for concern in concerns:
        console.warn(str(concern))
    if story:
        _update_report(story)
    if options.all and story:
        return {"best": story.best, "checkpoints": results} | scale
    return results[0] | scale


def _settings(options: "Options", own: dict[str, Any]) -> Settings:
    """The run's `own` settings, with what the user gave over them."""
    if own.get("extractor") == "none":  # That only spares training the cost.
        own = own | {"extractor": Settings.extractor}
    names = ("data", "extractor", "num_workers", "cache_dir", "cache_gb")
    overrides = {
        name: value for name in names if (value := getattr(options, name)) not in (None, ())
    }
    return Settings(**(own | overrides))


def _reals(options: "Options", settings: Settings, catalog: Catalog) -> RealFeatures:
    device = devices.usable_devices(options.device)[0]
    extractor = Extractor(settings.extractor, settings.image_size, device)
    if options.clear_fid_cache:
        forget_features(catalog, settings.cache_dir)
    return RealFeatures(catalog, extractor, settings.cache_dir)


def _real_count(options: "Options", sample_count: int) -> int:
    wanted = min(_REALS_A_SAMPLE * (options.num_images or _SAMPLES), _ENOUGH_REALS)
    return options.num_reals or max(wanted, sample_count)


def _each_whole(checkpoints: Checkpoints) -> Iterator[LoadedCheckpoint]:
    for number in checkpoints.numbers():
        try:
            yield checkpoints.load(str(checkpoints.path(number)))
        except UsageError as error:  # It is damaged, or a run in progress has just pruned it.
            console.warn(f"{error} Skipping it.")


def _keep(assessment: Assessment, folder: RunFolder, number: int, step: int) -> None:
    try:
        assessment.record(folder, number, step)
    except GantrainError as error:  # Somebody else's run can be read, and not written.
        console.warn("The score is not kept. " + str(error).partition("\n")[0])


def _update_report(story: RunSummary) -> None:
    console.info(advice.verdict(story).headline)
    try:
        write_report([story], story.history.report_path)
        console.info(f"The report, with nearest neighbours: {story.history.report_path}")
    except GantrainError as error:
        console.warn("The report is not up to date. " + str(error).partition("\n")[0])


def _conclude(options: "Options", assessment: Assessment) -> dict[str, Any]:
    """Put the scale under the table, and say how to read it."""
    scale, caveat = assessment.scale(), scorecard.caveat(assessment.score)
    if scale:
        console.info(scorecard.row("real against real", scale))
    console.info("\n" + "\n".join(filter(None, (scorecard.key(assessment.score, scale), caveat))))
    if options.nearest:
        assessment.write_nearest_pairs(Path(options.nearest))
        console.info(f"Samples above their nearest real pictures: {options.nearest}")
    return {"real_against_real": scale, "caveat": caveat}
