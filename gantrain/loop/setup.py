"""From the user's flags to a run that is ready for its first step, on every rank.

None of the user's files is moved or written until everything has been checked.
"""

import dataclasses
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch

from gantrain.config.flags import MODEL, ONCE, TRAINING, Overrides, flag_name, format_value, select
from gantrain.config.invocation import Invocation
from gantrain.config.settings import Settings
from gantrain.data.classes import DIGESTS, LABELS
from gantrain.data.loader import Loader, open_loader
from gantrain.errors import as_flags, as_keywords, short_list, spelled
from gantrain.loop import fine_tuning, swapping
from gantrain.loop.active_run import Run
from gantrain.loop.begin import begin_run
from gantrain.loop.callbacks.builtin import with_builtin_callbacks
from gantrain.loop.caller import Caller
from gantrain.loop.checkpointer import Checkpointer
from gantrain.loop.origin import Origin, check_data, find_origin
from gantrain.recipes.base import Recipe
from gantrain.recipes.registry import (
    choose_recipe,
    flags_implying_stylegan2,
    resolve,
    training_flags,
)
from gantrain.runs import checkpoint
from gantrain.runs.checkpoint import Checkpoint
from gantrain.runs.folder import RunFolder
from gantrain.runtime import console, devices
from gantrain.runtime.distributed import ProcessGroup
from gantrain.runtime.version import __version__

_CALIBRATION_IMAGES = 256
_CALIBRATION_PIXELS = 256 * 256**2  # Fewer large images give enough patches, in less memory.
_SAME_COMMAND = "Start all of them with the same command, versions and data."
# These may differ between machines. What they point to is compared instead.
_PATH_FLAGS = ("data", "attn_data", "backbone", "extractor", "init_from")


class Plan(NamedTuple):
    """What every rank knows before the data is read."""

    origin: Origin | None  # on rank 0 only
    stored: Checkpoint | None  # the header to start from, with only the arrays about its data
    pretrained_path: str | None  # set if only the networks of `stored` are used
    needs_same_data: bool
    recipe_class: type[Recipe]
    settings: Settings


@contextmanager
def set_up(overrides: Overrides, group: ProcessGroup, caller: Caller) -> Iterator[Run]:
    invocation = select(Invocation, overrides)
    precision = devices.choose_precision(invocation.precision, group.device)
    group.require_same(_command_facts(overrides, precision), _SAME_COMMAND)

    with ExitStack() as stack:
        stack.enter_context(spelled(as_keywords if caller.is_python else as_flags))
        folder = RunFolder(invocation)
        with group.synchronized("rank 0 to lock the run"):
            if group.is_main:
                stack.enter_context(folder.claimed())

        plan = _make_plan(folder, overrides, group, may_restart=True)
        settings, loader = _open_data(plan, group, stack)
        if plan.needs_same_data and _data_has_changed(plan, loader):
            plan = _make_plan(folder, overrides, group, may_restart=False)
            settings, loader = _open_data(plan, group, stack)
        loader.announce(is_new_run=not plan.stored or bool(plan.pretrained_path))
        if not plan.stored and (chosen_by := flags_implying_stylegan2(overrides)):
            console.info(f"{flag_name(chosen_by[0])} selects --recipe {settings.recipe}.")

        recipe = _build_recipe(plan, settings, loader, group)
        checkpointer = Checkpointer(folder, recipe, recipe.trainer(group, precision), loader)
        callbacks, is_new = [], False
        with group.synchronized("rank 0 to prepare the first step"):
            if plan.origin:
                callbacks = with_builtin_callbacks(settings, caller.callbacks)
                check_data(plan.origin, loader.catalog, settings.name)
                _load_weights(checkpointer, plan.origin)
                is_new = begin_run(checkpointer, plan.origin, overrides, caller)
        del plan  # Frees the checkpoints that it holds.
        checkpointer.broadcast()
        yield Run(checkpointer, callbacks, is_new=is_new)


def _command_facts(overrides: Overrides, precision: str) -> dict[str, Any]:
    declared = training_flags(overrides.get("recipe"))
    return {
        "their gantrain": __version__,
        "their torch": torch.__version__.partition("+")[0],
        "--precision": precision,
    } | {
        flag_name(name): format_value(getattr(value, "__qualname__", value))  # may be a class
        for name, value in overrides.items()
        if declared[name].kind in (MODEL, TRAINING, ONCE) and name not in _PATH_FLAGS
    }


def _make_plan(
    folder: RunFolder, overrides: Overrides, group: ProcessGroup, *, may_restart: bool
) -> Plan:
    """Rank 0 finds where the run starts. All ranks then resolve the settings against that."""
    origin = None
    with group.synchronized("rank 0 to open the run"):
        if group.is_main:
            origin = find_origin(folder, overrides, may_restart=may_restart)
    stored, pretrained_path, needs_same_data = _broadcast_origin(origin, group)

    stored_settings = stored.header.settings if stored else None
    recipe_class = choose_recipe(overrides, stored_settings)
    if stored and pretrained_path:
        settings = fine_tuning.settings_from(stored.header, pretrained_path, overrides, group.size)
    else:
        settings = resolve(overrides, stored_settings, group.size)
    with group.synchronized("the settings to be checked"):
        folder.refuse_data_inside(settings.data)
        if not stored or pretrained_path:
            recipe_class.check_memory(settings, group)
    return Plan(origin, stored, pretrained_path, needs_same_data, recipe_class, settings)


def _broadcast_origin(
    origin: Origin | None, group: ProcessGroup
) -> tuple[Checkpoint | None, str | None, bool]:
    content = b""
    facts: tuple[str | None, bool] = None, False
    if origin and (source := origin.pretrained or origin.parent):
        header, arrays = source.checkpoint.header, source.checkpoint.arrays
        about_data = {name: arrays[name] for name in (DIGESTS, LABELS) if name in arrays}
        content = checkpoint.encode(Checkpoint(header, about_data))
        facts = str(source.path) if origin.pretrained else None, origin.needs_same_data
    content = group.broadcast(content, "the run's settings from rank 0")
    pretrained_path, needs_same_data = group.gather(facts, "the run's settings from rank 0")[0]
    stored = checkpoint.decode(content, "The header from rank 0") if content else None
    return stored, pretrained_path, needs_same_data


def _open_data(plan: Plan, group: ProcessGroup, stack: ExitStack) -> tuple[Settings, Loader]:
    """The loader, and the settings with the values that were chosen from the data."""
    settings = plan.settings
    with _first_on_each_machine(group, "the data"):
        inherits_classes = (
            plan.pretrained_path and plan.stored and plan.stored.header.settings.get("conditional")
        )
        if inherits_classes and settings.conditional and not _has_classes(settings):
            settings = dataclasses.replace(settings, conditional=False)
        loader = stack.enter_context(open_loader(settings))
    data = "{pictures} pictures (hash {sha256:.12})".format(**loader.catalog.fingerprint)
    group.require_same({"their data": data}, _SAME_COMMAND)
    return dataclasses.replace(settings, **loader.resolved), loader


def _has_classes(settings: Settings) -> bool:
    with open_loader(dataclasses.replace(settings, conditional=False, attn_data=None)) as loader:
        return len(loader.classes) > 1


def _data_has_changed(plan: Plan, loader: Loader) -> bool:
    assert plan.stored
    return plan.stored.header.data_fingerprint != loader.catalog.fingerprint


def _build_recipe(plan: Plan, settings: Settings, loader: Loader, group: ProcessGroup) -> Recipe:
    recipe_class, stored = plan.recipe_class, plan.stored
    with _first_on_each_machine(group, "the backbone"):
        if stored and plan.pretrained_path:
            recipe = fine_tuning.recipe_from(recipe_class, settings, stored.header, loader)
        elif stored:
            loader.use_classes(stored.header.classes, stored.arrays)
            recipe = recipe_class(settings, stored.header.architecture)
        else:
            recipe = recipe_class(settings, classes=len(loader.classes) * settings.conditional)
        recipe.prepare()
    backbone = recipe.architecture.get("backbone")
    facts = {
        "their classes": settings.conditional and _describe_classes(loader.classes),
        "their backbone": backbone and f"hash {backbone['sha256']:.12}",
    }
    group.require_same(facts, _SAME_COMMAND)
    return recipe


def _describe_classes(classes: list[str]) -> str:
    return f"{short_list(classes)} (hash {zlib.crc32(ascii(classes).encode()):08x})"


@contextmanager
def _first_on_each_machine(group: ProcessGroup, what: str) -> Iterator[None]:
    """One process per machine runs the block first, so the others find it downloaded and cached."""
    goes_first = group.local_rank == 0
    with group.synchronized(what):
        if goes_first:
            yield
    with group.synchronized(what):
        if not goes_first:
            yield


def _load_weights(checkpointer: Checkpointer, origin: Origin) -> None:
    recipe, trainer, loader = checkpointer.recipe, checkpointer.trainer, checkpointer.loader
    initial = swapping.copy_discriminator_state(trainer) if origin.donor else {}
    if origin.resumed:
        checkpointer.load(origin.resumed)
        if origin.resumed.checkpoint.header.settings["batch_size"] != recipe.settings.batch_size:
            trainer.progress.micro_batch_limit = None  # The machine may be a larger one, too.
    else:
        count = min(_CALIBRATION_IMAGES, _CALIBRATION_PIXELS // recipe.settings.size.area)
        trainer.calibrate(loader.batch(range(count), read_ahead=False))
        if origin.pretrained:
            fine_tuning.load_networks(trainer, recipe, origin.pretrained, loader.classes)
        else:
            recipe.start(trainer)
    if origin.donor:
        swapping.swap_discriminator(trainer, recipe, origin.donor, initial)
