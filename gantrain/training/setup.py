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
        stored = _shared_header(origin, group)
        settings = resolve(given, stored.settings if stored else None, group.size)

        # One process of each machine downloads and decodes, and the others find that done.
        for goes_first in (True, False):
            with group.together("the data and the backbone"):
                if goes_first == (group.local_rank == 0):
                    folder.refuse_data_inside(settings.data)
                    backbone = load_backbone(settings, stored)
                    loader = stack.enter_context(open_loader(settings))
        loader.catalog.survey.announce()
        if stored:
            loader.use_classes(stored.classes)
        elif chosen_by := selectors(given):
            console.say(f"{spelled(chosen_by[0])} selects --recipe {settings.recipe}.")
        classes = len(loader.classes) * settings.conditional
        architecture = (
            stored.architecture if stored else new_architecture(settings, backbone, classes)
        )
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


def _shared_header(origin: Origin | None, group: Group) -> Header | None:
    own = dataclasses.asdict(origin.found.checkpoint.header) if origin and origin.found else None
    fields = group.gather(own, "the run's settings from rank 0")[0]
    return Header(**fields) if fields else None


def load_backbone(settings: Settings, stored: Header | None) -> Backbone | None:
    if settings.backbone == "none":
        return None
    pinned = stored.architecture["backbone"] if stored else None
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
    if origin.found:
        origins.load_state(trainer, origin.found)
        header = origin.found.checkpoint.header
        trainer.progress = Progress.at(header)
        if header.settings["batch_size"] != trainer.settings.batch_size:
            trainer.progress.micro_batch_limit = None  # It may be a larger machine, too.
    else:
        count = min(_CALIBRATION_IMAGES, _CALIBRATION_PIXELS // trainer.settings.image_size**2)
        trainer.calibrate(loader.batch(range(count), read_ahead=False))
    if origin.donor:
        origins.swap_discriminator(trainer, origin.donor)


def _begin(recorder: Recorder, origin: Origin, given: Given) -> None:
    """Make the folders agree with where the run begins, and say what happened."""
    trainer, found = recorder.trainer, origin.found
    if found:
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
    if found and origin.once and origin.newest is not None:
        console.say(f"To undo this: {resume_command(given, load_from=origin.newest)}")
