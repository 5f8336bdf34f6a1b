"""From what the user gave to a trainer that is ready on every rank.

Nothing of the user's is moved or written until all has been checked.
"""

import dataclasses
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch

from gantrain.config.command_line import resume_command
from gantrain.config.flags import MODEL, ONCE, TRAINING, Overrides, flag_name, format_value, select
from gantrain.config.invocation import Invocation
from gantrain.config.resolve import changes
from gantrain.config.settings import Settings
from gantrain.data.loader import Loader, open_loader
from gantrain.loop import fine_tuning, reclassing
from gantrain.loop import origin as origins
from gantrain.loop.origin import Origin
from gantrain.loop.recorder import Recorder
from gantrain.recipes.base import Recipe
from gantrain.recipes.registry import choose_recipe, resolve, selectors, training_flags
from gantrain.runs import checkpoint
from gantrain.runs.checkpoint import Header
from gantrain.runs.folder import RunFolder
from gantrain.runtime import console, devices
from gantrain.runtime.distributed import ProcessGroup
from gantrain.runtime.version import __version__
from gantrain.training.trainer import Progress, Trainer

_CALIBRATION_IMAGES = 256
_CALIBRATION_PIXELS = 256 * 256**2  # Large pictures have patches enough, and take memory.
_SAME_COMMAND = "Start all of them with the same command, versions and data."


class Ready(NamedTuple):
    recipe: Recipe
    trainer: Trainer
    loader: Loader
    recorder: Recorder | None  # on rank 0 only


@contextmanager
def set_up(overrides: Overrides, group: ProcessGroup) -> Iterator[Ready]:
    invocation = select(Invocation, overrides)
    precision = devices.choose_precision(invocation.precision, group.device)
    group.require_same(_facts(overrides, precision), _SAME_COMMAND)

    with ExitStack() as stack:
        folder, origin = RunFolder(invocation), None
        with group.synchronized("rank 0 to open the run"):
            if group.is_main:
                stack.enter_context(folder.claimed())
                origin = origins.find_origin(folder, overrides)
        stored, start_path = _shared_header(origin, group)
        if stored and start_path:
            settings = fine_tuning.settings_from(stored, start_path, overrides, group.size)
        else:
            settings = resolve(overrides, stored.settings if stored else None, group.size)

        # One process of each machine downloads and decodes, and the others find that done.
        for goes_first in (True, False):
            with group.synchronized("the data and the backbone"):
                if goes_first == (group.local_rank == 0):
                    folder.refuse_data_inside(settings.data)
                    if start_path and settings.conditional and not _has_classes(settings):
                        settings = dataclasses.replace(settings, conditional=False)
                    loader = stack.enter_context(open_loader(settings))
                    recipe_class = choose_recipe(overrides, stored.settings if stored else None)
                    recipe = _recipe(recipe_class, settings, loader, stored, bool(start_path))
        loader.catalog.stats.announce()
        if not stored and (chosen_by := selectors(overrides)):
            console.info(f"{flag_name(chosen_by[0])} selects --recipe {settings.recipe}.")
        backbone = recipe.architecture.get("backbone")
        held = {
            "their data": "{pictures} pictures (hash {sha256:.12})".format(
                **loader.catalog.fingerprint
            ),
            "their classes": settings.conditional and format_value(loader.classes),
            "their backbone": backbone and f"hash {backbone['sha256']:.12}",
        }
        group.require_same(held, _SAME_COMMAND)

        trainer, recorder = recipe.trainer(group, precision), None
        with group.synchronized("rank 0 to prepare the first step"):
            if origin:
                origins.check_data(origin, loader.catalog, settings.name)
                _fill(recipe, trainer, origin, loader)
                recorder = Recorder(folder, recipe, trainer, loader)
                _begin(recorder, origin, overrides)
        origin = None  # Let go of the checkpoint's arrays.
        share_state(trainer, recorder)
        yield Ready(recipe, trainer, loader, recorder)


def share_state(trainer: Trainer, recorder: Recorder | None) -> None:
    """Give every rank the state of rank 0, so that the others need no disk."""
    if trainer.group.size > 1:
        content = checkpoint.encode(recorder.as_checkpoint()) if recorder else b""
        content = trainer.group.broadcast(content, "the state from rank 0")
        if not recorder:
            received = checkpoint.decode(content, "The state from rank 0")
            trainer.state.load(received.arrays)
            trainer.progress = Progress.at(received.header)


def _facts(overrides: Overrides, precision: str) -> dict[str, Any]:
    # Paths may differ from machine to machine. What they hold is compared later.
    names = {
        name
        for name, flag in training_flags(overrides.get("recipe")).items()
        if flag.kind in (MODEL, TRAINING, ONCE)
    } - {
        "data",
        "attn_data",
        "backbone",
        "extractor",
        "init_from",
    }
    return {
        "their gantrain": __version__,
        "their torch": torch.__version__.partition("+")[0],
        "--precision": precision,
    } | {flag_name(name): format_value(overrides[name]) for name in names if name in overrides}


def _shared_header(origin: Origin | None, group: ProcessGroup) -> tuple[Header | None, str | None]:
    """That of the checkpoint to go on from; and its path, if only its networks are taken."""
    own = None
    if origin and (source := origin.start or origin.found):
        own = [dataclasses.asdict(source.checkpoint.header), origin.start and str(source.path)]
    shared = group.gather(own, "the run's settings from rank 0")[0]
    return (Header(**shared[0]), shared[1]) if shared else (None, None)


def _has_classes(settings: Settings) -> bool:
    with open_loader(dataclasses.replace(settings, conditional=False, attn_data=None)) as loader:
        return len(loader.classes) > 1


def _recipe(
    kind: type[Recipe], settings: Settings, loader: Loader, stored: Header | None, fine_tunes: bool
) -> Recipe:
    if stored and not fine_tunes:
        loader.use_classes(stored.classes)
        recipe = kind(settings, stored.architecture)
    else:
        recipe = kind(settings, classes=len(loader.classes) * settings.conditional)
    if stored and fine_tunes:
        loader.use_classes(reclassing.class_order(stored.classes, loader.classes))
        recipe = kind(settings, fine_tuning.architecture_from(stored, recipe.architecture))
    recipe.prepare()
    return recipe


def _fill(recipe: Recipe, trainer: Trainer, origin: Origin, loader: Loader) -> None:
    fresh = origins.fresh_discriminator_state(trainer) if origin.donor else {}
    if origin.found and not origin.start:
        origins.load_state(trainer, origin.found)
        header = origin.found.checkpoint.header
        trainer.progress = Progress.at(header)
        if header.settings["batch_size"] != recipe.settings.batch_size:
            trainer.progress.micro_batch_limit = None  # It may be a larger machine, too.
    else:
        count = min(_CALIBRATION_IMAGES, _CALIBRATION_PIXELS // recipe.settings.image_size**2)
        trainer.calibrate(loader.batch(range(count), read_ahead=False))
    if origin.start:
        fine_tuning.load_networks(trainer, recipe.architecture, origin.start, loader.classes)
    if origin.donor:
        origins.swap_discriminator(trainer, recipe, origin.donor, fresh)


def _begin(recorder: Recorder, origin: Origin, overrides: Overrides) -> None:
    """Make the folders agree with where the run begins, and say what happened."""
    trainer, found = recorder.trainer, origin.found
    if origin.start:
        recorder.note("took its first weights", source=str(origin.start.path.absolute()))
    elif found:
        console.info(f"Resuming from {found.path}, at step {trainer.progress.step:,}.")
        for change in changes(recorder.settings, origin.settings_before):
            console.info(change)
        if trainer.progress.micro_batch_limit:
            console.info(
                f"Memory once ran out, so {trainer.micro_batch_size} images are taken at a time. "
                "Another --batch-size lifts that limit."
            )
    if not found or origin.newest is None:
        kept_as = recorder.folder.clear()
        if kept_as and origin.newest is not None:
            place = {
                name: overrides[name] for name in ("models_dir", "results_dir") if name in overrides
            }
            command = resume_command(place, name=kept_as)
            console.info(f"The old run is kept as {kept_as!r}. To go on with it: {command}")
        elif kept_as:
            console.info(f"What was in this run's folders is kept under the name {kept_as!r}.")
    if origin.donor:
        console.info(f"Swapped in the discriminator of {origin.donor.path}.")
    recorder.begin(origin)
    if found and origin.start and not origin.once:
        recorder.save()  # An import has no optimisers, and so is no place to roll back to.
    if found and origin.once and origin.newest is not None:
        console.info(f"To undo this: {resume_command(overrides, load_from=origin.newest)}")
