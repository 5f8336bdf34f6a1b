"""Deciding how a run starts. This reads the run's folder, and changes nothing."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gantrain.config.flags import TRAINING
from gantrain.config.machine import Machine
from gantrain.config.settings import Settings
from gantrain.data.labels.classes import DIGESTS
from gantrain.errors import UsageError, format_value, setting
from gantrain.loop import resolve, restart
from gantrain.loop.request import TrainRequest
from gantrain.recipes import registry
from gantrain.recipes.base import Recipe
from gantrain.runs import layout
from gantrain.runs.checkpoint import Checkpoint
from gantrain.runs.checkpoints import LoadedCheckpoint
from gantrain.runs.folder import RunFolder
from gantrain.runtime import console


@dataclass(frozen=True, kw_only=True)
class StartPlan:
    recipe: type[Recipe]
    settings: Settings
    # At most one of these two is set. With neither, the recipe chooses the first weights.
    resumed: LoadedCheckpoint | None = None  # Its entire state is restored.
    pretrained: LoadedCheckpoint | None = None  # Only its networks are: --init-from, or an import.
    needs_same_data: bool = False  # It continues an earlier command, if the data is still the same.

    # Only rank 0 knows the rest.
    parent: LoadedCheckpoint | None = None  # what the next checkpoint descends from
    donor: LoadedCheckpoint | None = None  # of --disc-load-from
    newest: int | None = None  # the run's newest checkpoint, even if it is damaged
    once: Mapping[str, Any] = field(default_factory=dict)  # the once-only flags to apply now
    applied_once: Mapping[str, Any] = field(default_factory=dict)  # for the checkpoints' headers
    old_name: str | None = None  # The files that are in the run's folders move to this name.
    moves: Mapping[str, Path] = field(default_factory=dict)  # where that takes each flag's file
    notes: tuple[str, ...] = ()

    @property
    def is_new(self) -> bool:
        return self.parent is None or self.newest is None


def plan_start(
    request: TrainRequest, folder: RunFolder, machine: Machine, *, may_continue: bool = True
) -> StartPlan:
    checkpoints, once, notes = folder.checkpoints, request.once, []
    newest = max(checkpoints.numbers(), default=None)
    current = _load_quietly(folder) if once and newest is not None else None

    # A restarted command does not apply its once-only flags again.
    needs_same_data = False
    if current and may_continue:
        applied = current.checkpoint.header.applied_once
        is_same_job = restart.is_restarted_job(applied, request)
        if is_same_job or restart.is_unfinished(applied, request, folder):
            notes.append(
                f"This {'job' if is_same_job else 'command'} has already applied "
                f"{' '.join(setting(*flag) for flag in once.items())}, so the run just continues."
            )
            once, needs_same_data = {}, not is_same_job

    # The checkpoints to load. A start that was killed may have moved some of them.
    moves = restart.recorded_moves(folder, request)
    choices = {**request.given, **{name: str(path) for name, path in moves.items()}}
    parent = donor = pretrained = None
    if "load_from" in once or (newest is not None and "new" not in once):
        parent = checkpoints.load(once.get("load_from"))
        if parent.number is None:
            _require_discriminator(parent)
    if "disc_load_from" in once:
        donor = _require_discriminator(checkpoints.load(choices["disc_load_from"]))
    if choices.get("init_from") not in (None, "none"):
        if parent:
            unused = setting("init_from")
            notes.append(f"The run {folder.name!r} has already begun, so {unused} does not apply.")
        else:
            pretrained = _read_weights(choices["init_from"], request)
    previous = current or parent
    if parent and is_import(parent.checkpoint):
        parent = pretrained = _with_inherited_settings(parent)
    if parent and "load_from" in once:
        parent = _with_settings_of_run(parent, current)
        pretrained = pretrained and parent
    resumed = None if pretrained else parent

    recipe, settings = settings_for(request, machine, resumed, pretrained)
    if resumed and previous:
        step = resumed.checkpoint.header.step
        notes.append(f"Resuming from {resumed.path}, at step {step:,}.")
        if once or step < settings.num_train_steps:  # Otherwise nothing will be saved.
            notes += _changes(recipe, settings, previous.checkpoint.header.settings)
    elif not pretrained and (name := resolve.flag_selecting_stylegan2(request)):
        notes.append(f"{setting(name)} selects {setting('recipe', settings.recipe)}.")

    # A new run moves the old one away, and with it any source that is one of its files.
    old_name = folder.old_name() if parent is None or newest is None else None
    for name, source in (("disc_load_from", donor), ("init_from", pretrained)):
        if old_name and source and (path := _after_move(source.path, folder, old_name)):
            moves[name] = path

    goes_on = parent.checkpoint.header.applied_once if parent and not once else None
    return StartPlan(
        recipe=recipe,
        settings=settings,
        resumed=resumed,
        pretrained=pretrained,
        needs_same_data=needs_same_data,
        parent=parent,
        donor=donor,
        newest=newest,
        once=once,
        applied_once=goes_on or restart.describe(request, once, uses_old_run=bool(moves)),
        old_name=old_name,
        moves=moves,
        notes=tuple(notes),
    )


def settings_for(
    request: TrainRequest,
    machine: Machine,
    resumed: LoadedCheckpoint | None,
    pretrained: LoadedCheckpoint | None,
) -> resolve.Resolved:
    if resumed:
        return resolve.for_resumed_run(request, machine, resumed.checkpoint.header.settings)
    if pretrained:
        header = pretrained.checkpoint.header
        return resolve.for_fine_tuning(request, machine, header, str(pretrained.path))
    return resolve.for_new_run(request, machine)


def is_import(saved: Checkpoint) -> bool:
    """Whether `gantrain import` wrote it, so that it has networks and nothing else."""
    return DIGESTS not in saved.arrays


def _after_move(path: Path, folder: RunFolder, old_name: str) -> Path | None:
    """None for a file that stays where it is."""
    for own in (folder.checkpoints.folder, folder.samples):
        if path.resolve().is_relative_to(own.resolve()):
            inside = path.resolve().relative_to(own.resolve())
            if layout.is_run_file(inside.parts[0]):
                return own.with_name(old_name) / inside
    return None


def _load_quietly(folder: RunFolder) -> LoadedCheckpoint | None:
    try:
        with console.muted():
            return folder.checkpoints.load()
    except UsageError:
        return None  # --new and --load-from must also work on a run that cannot be read.


def _require_discriminator(loaded: LoadedCheckpoint) -> LoadedCheckpoint:
    if not loaded.checkpoint.part("discriminator"):
        raise UsageError(
            f"{loaded.path} holds only a generator, with no discriminator.\nPass one of its "
            f"run's checkpoints, or start a new run from it with {setting('init_from')}."
        )
    return loaded


def _read_weights(location: str, request: TrainRequest) -> LoadedCheckpoint:
    from gantrain.importers.read import read_weights, weights_file

    path = weights_file(location)
    weights = read_weights(path, request.given.get("recipe"), request.given.get("lr_mlp"))
    return _with_inherited_settings(LoadedCheckpoint(weights, None, path))


def _with_settings(loaded: LoadedCheckpoint, settings: dict[str, Any]) -> LoadedCheckpoint:
    header = replace(loaded.checkpoint.header, settings=settings)
    return loaded._replace(checkpoint=replace(loaded.checkpoint, header=header))


def _with_inherited_settings(loaded: LoadedCheckpoint) -> LoadedCheckpoint:
    """With only those that a new run inherits, which include all of a user's own flags."""
    flags, stored = registry.training_flags(), loaded.checkpoint.header.settings
    return _with_settings(
        loaded,
        {name: v for name, v in stored.items() if name not in flags or flags[name].inherited},
    )


def _with_settings_of_run(
    chosen: LoadedCheckpoint, current: LoadedCheckpoint | None
) -> LoadedCheckpoint:
    """The checkpoint that --load-from chose, with the settings that belong to the run."""
    theirs = chosen.checkpoint.header
    if current is None:  # Never inherit a setting that deletes.
        return _with_settings(chosen, theirs.settings | {"keep_last": Settings.keep_last})
    ours, flags = current.checkpoint.header, registry.training_flags()
    # The run's own import is the same model, although training has added to its architecture.
    is_own_import = chosen.number is not None and is_import(chosen.checkpoint)
    if theirs.architecture != ours.architecture and not is_own_import:
        difference = resolve.model_difference(theirs.settings, ours.settings)
        raise UsageError(
            f"{chosen.path} holds another model: {difference or 'its architecture differs'}.\n"
            f"Continue it under another {setting('name')}."
        )
    of_run = {name: v for name, v in ours.settings.items() if name in flags and flags[name].of_run}
    return _with_settings(chosen, theirs.settings | of_run)


def _changes(recipe: type[Recipe], settings: Settings, stored: Mapping[str, Any]) -> Iterator[str]:
    before = registry.parse_stored(recipe, stored)
    for name, value in settings.of_kind(TRAINING).items():
        if before.get(name, value) != value:
            old, new = format_value(before[name]), format_value(value)
            yield f"{setting(name)} changes from {old} to {new}."
