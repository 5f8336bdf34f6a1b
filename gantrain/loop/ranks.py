"""What the processes of a run tell each other, and compare, as it starts."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from gantrain.config.flags import MODEL, ONCE, TRAINING
from gantrain.config.machine import Machine
from gantrain.data.labels.classes import DIGESTS, LABELS
from gantrain.data.loader import Loader
from gantrain.errors import format_value, setting, short_list
from gantrain.loop.plan import StartPlan, plan_start, settings_for
from gantrain.loop.request import TrainRequest
from gantrain.recipes.base import Recipe
from gantrain.recipes.memory import check_memory
from gantrain.recipes.registry import training_flags
from gantrain.runs import checkpoint
from gantrain.runs.checkpoints import LoadedCheckpoint
from gantrain.runs.folder import RunFolder
from gantrain.runtime.distributed import ProcessGroup
from gantrain.runtime.memory import total_memory_bytes
from gantrain.runtime.version import __version__

_SAME_COMMAND = "Start all of them with the same command, versions and data."


def agree_on_plan(
    request: TrainRequest, folder: RunFolder, group: ProcessGroup, *, may_continue: bool = True
) -> StartPlan:
    """Only rank 0 reads the run's files. The others get the header, and keep their own paths."""
    devices = group.gather([group.device.type, total_memory_bytes(group.device)], "the devices")
    machine = Machine(devices[0][0], min(memory for _, memory in devices), group.size)
    plan, content, facts = None, b"", None
    with group.synchronized("rank 0 to open the run"):
        if group.is_main:
            plan = plan_start(request, folder, machine, may_continue=may_continue)
    if plan and (source := plan.resumed or plan.pretrained):
        header, arrays = source.checkpoint.header, source.checkpoint.arrays
        about_data = {name: arrays[name] for name in (DIGESTS, LABELS) if name in arrays}
        content = checkpoint.encode(checkpoint.Checkpoint(header, about_data))
        facts = [str(source.path), bool(plan.resumed), plan.needs_same_data]
    content = group.broadcast(content, "the run's settings from rank 0")
    path, resumes, needs_same_data = group.gather(facts, "rank 0's plan")[0] or ("", False, False)

    with group.synchronized("the settings to be checked"):
        if plan is None:
            saved = checkpoint.decode(content, "The header from rank 0") if content else None
            source = LoadedCheckpoint(saved, None, Path(path)) if saved else None
            resumed, pretrained = (source, None) if resumes else (None, source)
            recipe, settings = settings_for(request, machine, resumed, pretrained)
            plan = StartPlan(
                recipe=recipe,
                settings=settings,
                resumed=resumed,
                pretrained=pretrained,
                needs_same_data=needs_same_data,
            )
        folder.refuse_data_inside(plan.settings.data)
        if not plan.resumed:
            check_memory(plan.recipe, plan.settings, group)
    return plan


@contextmanager
def first_on_each_machine(group: ProcessGroup, what: str) -> Iterator[None]:
    """One process per machine runs the block first, so the others find it downloaded and cached."""
    goes_first = group.local_rank == 0
    with group.synchronized(what):
        if goes_first:
            yield
    with group.synchronized(what):
        if not goes_first:
            yield


def require_same_command(group: ProcessGroup, request: TrainRequest, precision: str) -> None:
    """Paths may differ between machines. What they point to is compared later."""
    flags = training_flags(request.given.get("recipe"))
    facts = {
        "their gantrain": __version__,
        "their torch": torch.__version__.partition("+")[0],
        setting("precision"): precision,
    } | {
        setting(name): format_value(getattr(value, "__qualname__", value))  # may be a class
        for name, value in request.given.items()
        if flags[name].kind in (MODEL, TRAINING, ONCE) and not flags[name].is_path
    }
    group.require_same(facts, _SAME_COMMAND)


def require_same_data(group: ProcessGroup, loader: Loader) -> None:
    data = "{pictures} pictures (hash {sha256:.12})".format(**loader.catalog.fingerprint)
    group.require_same({"their data": data}, _SAME_COMMAND)


def require_same_model(group: ProcessGroup, recipe: Recipe, classes: list[str]) -> None:
    backbone = recipe.architecture.get("backbone")
    described = f"{short_list(classes)} (hash {zlib.crc32(ascii(classes).encode()):08x})"
    facts = {
        "their classes": recipe.settings.conditional and described,
        "their backbone": backbone and f"hash {backbone['sha256']:.12}",
    }
    group.require_same(facts, _SAME_COMMAND)
