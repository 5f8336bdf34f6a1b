"""From what the user gave to a trainer that is ready on every rank.

Nothing of the user's is moved or written until all has been checked.
"""

import dataclasses
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch

from gantrain import __version__, checkpoint, console, devices
from gantrain.checkpoint import Header
from gantrain.config import MODEL, ONCE, TRAINING, Settings, names_of_kind
from gantrain.data.loader import Loader, open_loader
from gantrain.distributed import Group
from gantrain.errors import UsageError
from gantrain.flags import shown, spelled
from gantrain.networks.backbone import Backbone
from gantrain.networks.pretrained import load_pretrained
from gantrain.recipes import RECIPES, backbone_input_size
from gantrain.resolve import Given, changes, resolve, resume_command, selectors
from gantrain.runs.folder import RunFolder
from gantrain.training import fine_tuning, reclassing
from gantrain.training import origin as origins
from gantrain.training.origin import Origin
from gantrain.training.recorder import Recorder
from gantrain.training.trainer import Progress, Trainer

_CALIBRATION_IMAGES = 256
_CALIBRATION_PIXELS = 256 * 256**2  # Large pictures have patches enough, and take memory.
_SAME_COMMAND = "Start all of them with the same command, versions and data."


class Ready(NamedTuple):
    trainer: Trainer
    loader: Loader
    recorder: Recorder | None  # on rank 0 only


@contextmanager
def set_up(given: Given, group: Group) -> Iterator[Ready]:
    precision = devices.choose_precision(Settings(**given).precision, group.device)
    group.require_same(_facts(given, precision), _SAME_COMMAND)

    with ExitStack() as stack:
        folder, origin = RunFolder(Settings(**given)), None
        with group.together("rank 0 to open the run"):
            if group.is_main:
                stack.enter_context(folder.claimed())
                origin = origins.find_origin(folder, given)
        stored, start_path = _shared_header(origin, group)
        if stored and start_path:
            settings = fine_tuning.settings_from(stored, start_path, given, group.size)
        else:
            settings = resolve(given, stored.settings if stored else None, group.size)

        # One process of each machine downloads and decodes, and the others find that done.
        for goes_first in (True, False):
            with group.together("the data and the backbone"):
                if goes_first == (group.local_rank == 0):
                    folder.refuse_data_inside(settings.data)
                    backbone = load_backbone(settings, stored)
                    if start_path and settings.conditional and not _has_classes(settings):
                        settings = dataclasses.replace(settings, conditional=False)
                    loader = stack.enter_context(open_loader(settings))
        loader.catalog.survey.announce()
        architecture = new_architecture(
            settings, backbone, len(loader.classes) * settings.conditional
        )
        if stored and start_path:
            loader.use_classes(reclassing.class_order(stored.classes, loader.classes))
            architecture = fine_tuning.architecture_from(stored, architecture)
        elif stored:
            loader.use_classes(stored.classes)
            architecture = stored.architecture
        elif chosen_by := selectors(given):
            console.say(f"{spelled(chosen_by[0])} selects --recipe {settings.recipe}.")
        held = {
            "their data": "{pictures} pictures (hash {sha256:.12})".format(
                **loader.catalog.fingerprint
            ),
            "their classes": settings.conditional and shown(loader.classes),
            "their backbone": backbone and f"hash {backbone.sha256:.12}",
        }
        group.require_same(held, _SAME_COMMAND)

        trainer, recorder = Trainer(settings, architecture, backbone, group, precision), None
        with group.together("rank 0 to prepare the first step"):
            if origin:
                origins.check_data(origin, loader.catalog, settings.name)
                _fill(trainer, origin, loader)
                recorder = Recorder(folder, trainer, loader)
                _begin(recorder, origin, given)
        origin = None  # Let go of the checkpoint's arrays.
        share_state(trainer, recorder)
        yield Ready(trainer, loader, recorder)


def share_state(trainer: Trainer, recorder: Recorder | None) -> None:
    """Give every rank the state of rank 0, so that the others need no disk."""
    if trainer.group.size > 1:
        content = checkpoint.encode(recorder.as_checkpoint()) if recorder else b""
        content = trainer.group.broadcast(content, "the state from rank 0")
        if not recorder:
            received = checkpoint.decode(content, "The state from rank 0")
            trainer.state.load(received.arrays)
            trainer.progress = Progress.at(received.header)


def _facts(given: Given, precision: str) -> dict[str, Any]:
    # Paths may differ from machine to machine. What they hold is compared later.
    names = set(names_of_kind(MODEL, TRAINING, ONCE)) - {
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
    } | {spelled(name): shown(given[name]) for name in names if name in given}


def _shared_header(origin: Origin | None, group: Group) -> tuple[Header | None, str | None]:
    """That of the checkpoint to go on from; and its path, if only its networks are taken."""
    own = None
    if origin and (source := origin.start or origin.found):
        own = [dataclasses.asdict(source.checkpoint.header), origin.start and str(source.path)]
    shared = group.gather(own, "the run's settings from rank 0")[0]
    return (Header(**shared[0]), shared[1]) if shared else (None, None)


def _has_classes(settings: Settings) -> bool:
    with open_loader(dataclasses.replace(settings, conditional=False, attn_data=None)) as loader:
        return len(loader.classes) > 1


def load_backbone(settings: Settings, stored: Header | None) -> Backbone | None:
    if settings.backbone == "none":
        return None
    pinned = stored.architecture.get("backbone") if stored else None
    input_size = pinned["input_size"] if pinned else backbone_input_size(settings.image_size)
    backbone = Backbone(*load_pretrained(settings.backbone), input_size)
    if stored and pinned and backbone.sha256 != pinned["sha256"]:
        raise UsageError(
            f"This run was trained with --backbone {stored.settings['backbone']} "
            f"(hash {pinned['sha256'][:12]}), and {settings.backbone} holds other weights "
            f"(hash {backbone.sha256[:12]}).\nPass the original weights, or start over with --new."
        )
    return backbone


def new_architecture(
    settings: Settings, backbone: Backbone | None, classes: int = 0
) -> dict[str, Any]:
    pinned = backbone and {"sha256": backbone.sha256, "input_size": backbone.input_size}
    return RECIPES[settings.recipe].architecture(settings, classes) | {"backbone": pinned}


def _fill(trainer: Trainer, origin: Origin, loader: Loader) -> None:
    fresh = origins.fresh_discriminator_state(trainer) if origin.donor else {}
    if origin.found and not origin.start:
        origins.load_state(trainer, origin.found)
        header = origin.found.checkpoint.header
        trainer.progress = Progress.at(header)
        if header.settings["batch_size"] != trainer.settings.batch_size:
            trainer.progress.micro_batch_limit = None  # It may be a larger machine, too.
    else:
        count = min(_CALIBRATION_IMAGES, _CALIBRATION_PIXELS // trainer.settings.image_size**2)
        trainer.calibrate(loader.batch(range(count), read_ahead=False))
    if origin.start:
        fine_tuning.load_networks(trainer, origin.start, loader.classes)
    if origin.donor:
        origins.swap_discriminator(trainer, origin.donor, fresh)


def _begin(recorder: Recorder, origin: Origin, given: Given) -> None:
    """Make the folders agree with where the run begins, and say what happened."""
    trainer, found = recorder.trainer, origin.found
    if origin.start:
        recorder.note("took its first weights", source=str(origin.start.path.absolute()))
    elif found:
        console.say(f"Resuming from {found.path}, at step {trainer.progress.step:,}.")
        for change in changes(trainer.settings, origin.settings_before):
            console.say(change)
        if trainer.progress.micro_batch_limit:
            console.say(
                f"Memory once ran out, so {trainer.micro_batch_size} images are taken at a time. "
                "Another --batch-size lifts that limit."
            )
    if not found or origin.newest is None:
        kept_as = recorder.folder.clear()
        if kept_as and origin.newest is not None:
            place = {name: given[name] for name in ("models_dir", "results_dir") if name in given}
            command = resume_command(place, name=kept_as)
            console.say(f"The old run is kept as {kept_as!r}. To go on with it: {command}")
        elif kept_as:
            console.say(f"What was in this run's folders is kept under the name {kept_as!r}.")
    if origin.donor:
        console.say(f"Swapped in the discriminator of {origin.donor.path}.")
    recorder.begin(origin)
    if found and origin.start and not origin.once:
        recorder.save()  # An import has no optimisers, and so is no place to roll back to.
    if found and origin.once and origin.newest is not None:
        console.say(f"To undo this: {resume_command(given, load_from=origin.newest)}")
