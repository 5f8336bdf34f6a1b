"""Where a run begins: afresh, or from which checkpoint. Only rank 0 has the files to tell."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gantrain.config.flags import MODEL, ONCE, Overrides, flag_name, format_value
from gantrain.config.settings import Settings
from gantrain.data.catalog import Catalog
from gantrain.errors import UsageError
from gantrain.loop import fine_tuning
from gantrain.loop.importing import read_weights
from gantrain.recipes.base import Recipe
from gantrain.recipes.registry import training_flags
from gantrain.runs.checkpoint import Checkpoint
from gantrain.runs.checkpoints import LoadedCheckpoint
from gantrain.runs.folder import RunFolder
from gantrain.runtime import console
from gantrain.runtime.cluster import Job, find_job
from gantrain.runtime.console import pluralize
from gantrain.training.trainer import DISCRIMINATOR_PARTS, Trainer

DIGESTS = "data.digests"
# These belong to the run, and stay as they are when it goes on from another checkpoint.
_OF_THE_RUN = (
    *("data", "attn_data", "num_train_steps", "keep_last"),
    *("save_every", "save_minutes", "evaluate_every", "log_every"),
    *("extractor", "calculate_fid_every", "calculate_fid_num_images"),
)


@dataclass(frozen=True)
class Origin:
    found: LoadedCheckpoint | None  # None for a fresh start
    start: (
        LoadedCheckpoint | None
    )  # trained networks to begin from: --init-from, or `found` if imported
    donor: LoadedCheckpoint | None  # of the discriminator
    once: dict[str, Any]  # the "once" flags to obey now
    applied_once: dict[str, Any]  # as checkpoints will record it
    newest: int | None  # the run's newest checkpoint, whole or not
    settings_before: dict[str, Any]  # the run's, against which changes are announced


def find_origin(folder: RunFolder, overrides: Overrides) -> Origin:
    checkpoints = folder.checkpoints
    newest = max(checkpoints.numbers(), default=None)
    once = {
        name: overrides[name]
        for name in Settings.names_of_kind(ONCE)
        if overrides.get(name) is not None and overrides[name] is not False
    }
    # It is spent as soon as the run has a checkpoint, so nothing need remember it.
    init_from = once.pop("init_from", None)
    if init_from and "load_from" in once:
        raise UsageError("--init-from starts a run, and --load-from continues one. Pass one.")
    job = find_job(os.environ)

    current = _quietly_load(folder) if once and newest is not None else None
    if current and _is_restart(current, once, job):
        console.info(f"This job has already applied {_as_typed(once)}, so the run just continues.")
        once = {}

    found = None
    if "load_from" in once or (newest is not None and "new" not in once):
        found = checkpoints.load(once.get("load_from"))
    donor = checkpoints.load(once["disc_load_from"]) if "disc_load_from" in once else None
    _refuse_lone_generator(donor)
    if found and found.number is None:
        _refuse_lone_generator(found)
    before = current or found
    settings_before = dict(before.checkpoint.header.settings) if before else {}

    start = None
    if found and not has_seen_data(found.checkpoint):
        found = start = fine_tuning.as_start(found)
    if init_from and found:
        console.info(f"The run {folder.name!r} has already begun, so --init-from does not apply.")
    elif init_from:
        start = fine_tuning.as_start(
            LoadedCheckpoint(
                read_weights(Path(init_from), overrides.get("recipe")), None, Path(init_from)
            )
        )
    if found and "load_from" in once:
        _adopt(found, current)

    applied = {"flags": once, "job": job.names}
    if found and not once:
        applied = found.checkpoint.header.applied_once
    return Origin(found, start, donor, once, applied, newest, settings_before)


def has_seen_data(saved: Checkpoint) -> bool:
    """False for what `gantrain import` writes, which holds networks and nothing else."""
    return DIGESTS in saved.arrays


def _refuse_lone_generator(found: LoadedCheckpoint | None) -> None:
    if found and not found.checkpoint.part("discriminator"):
        raise UsageError(
            f"{found.path} holds only a generator, with no discriminator.\n"
            "Pass one of its run's checkpoints, or start a new run from it with --init-from."
        )


def _quietly_load(folder: RunFolder) -> LoadedCheckpoint | None:
    try:
        with console.muted():
            return folder.checkpoints.load()
    except UsageError:
        return None  # A run that cannot be read is what --new and --load-from are for.


def _is_restart(current: LoadedCheckpoint, once: dict[str, Any], job: Job) -> bool:
    applied = current.checkpoint.header.applied_once
    return applied["flags"] == once and bool(set(job.restarts) & set(applied["job"]))


def _adopt(found: LoadedCheckpoint, current: LoadedCheckpoint | None) -> None:
    """Give a checkpoint that --load-from chose the settings that are the run's."""
    header = found.checkpoint.header
    if current is None:
        header.settings["keep_last"] = Settings.keep_last  # Deleting is never inherited.
        return
    ours = current.checkpoint.header
    # The run's own import is its model, though training has since added to the architecture.
    is_own_import = found.number is not None and not has_seen_data(found.checkpoint)
    if header.architecture != ours.architecture and not is_own_import:
        difference = _other_flag(header.settings, ours.settings) or "its architecture differs"
        raise UsageError(
            f"{found.path} holds another model: {difference}.\nContinue it under another --name."
        )
    header.settings.update({n: ours.settings[n] for n in _OF_THE_RUN if n in ours.settings})


def _other_flag(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> str | None:
    for name, flag in training_flags().items():
        if flag.kind != MODEL:
            continue
        other, own = (side.get(name, flag.default) for side in (theirs, ours))
        if format_value(other) != format_value(own):  # JSON has made lists of tuples.
            other, own = format_value(other), format_value(own)
            return f"it has {flag_name(name)} {other}, and this run has {own}"
    return None


def _as_typed(once: dict[str, Any]) -> str:
    return " ".join(
        flag_name(name) if value is True else f"{flag_name(name)} {value}"
        for name, value in once.items()
    )


def check_data(origin: Origin, catalog: Catalog, name: str) -> None:
    """Announce pictures that have come or gone, and refuse data that is mostly other data."""
    if not origin.found or origin.start:
        return
    before, now = (np.unique(d) for d in (origin.found.checkpoint.arrays[DIGESTS], catalog.digests))
    kept = len(np.intersect1d(before, now, assume_unique=True))
    smaller, larger = sorted([len(before), len(now)])
    if (kept < smaller / 2 or kept < larger / 10) and "load_from" not in origin.once:
        raise UsageError(
            f"The run {name!r} had other data: of its {pluralize(len(before), 'picture')}, "
            f"{kept:,} are among these {len(now):,}. Pass one of:\n"
            "  --name OTHER    to train these under a name of their own\n"
            "  --new           to start over, keeping the old run under another name\n"
            f"  --load-from {origin.found.number:<4}to go on training the old model on these"
        )
    if origin.found.checkpoint.header.data_fingerprint != catalog.fingerprint:
        copies = (
            len(catalog) - len(origin.found.checkpoint.arrays[DIGESTS]) - len(now) + len(before)
        )
        added, removed = len(now) - kept + max(0, copies), len(before) - kept + max(0, -copies)
        console.info(
            f"The data has changed: {pluralize(added, 'picture')} added, {removed:,} removed."
        )


def load_state(trainer: Trainer, found: LoadedCheckpoint) -> None:
    if misfit := trainer.state.misfit(found.checkpoint.arrays):
        raise UsageError(f"{found.path} does not fit the model that it describes: {misfit}.")
    trainer.state.load(found.checkpoint.arrays)


def fresh_discriminator_state(trainer: Trainer) -> dict[str, np.ndarray]:
    """Of a trainer that nothing has been loaded into."""
    return {
        name: np.array(array)
        for name, array in trainer.state.arrays().items()
        if name.partition(".")[0] in DISCRIMINATOR_PARTS
    }


def swap_discriminator(
    trainer: Trainer, recipe: Recipe, donor: LoadedCheckpoint, fresh: dict[str, np.ndarray]
) -> None:
    arrays = dict(donor.checkpoint.arrays)
    if not has_seen_data(donor.checkpoint):  # An imported one has no optimiser or augmentation.
        arrays = fresh | arrays
    misfit = _other_model(recipe, donor.checkpoint) or trainer.state.misfit(
        arrays, DISCRIMINATOR_PARTS
    )
    if misfit:
        raise UsageError(
            f"The discriminator of {donor.path} does not fit this run: {misfit}.\n"
            "Choose a checkpoint of a run with the same model flags."
        )
    trainer.state.load(arrays, DISCRIMINATOR_PARTS)


def _other_model(recipe: Recipe, donor: Checkpoint) -> str | None:
    ours, theirs = recipe.architecture, donor.header.architecture
    if all(ours[part] == theirs[part] for part in ("discriminator", "backbone")):
        return None
    other_backbone = "its backbone has other weights" * (ours["backbone"] != theirs["backbone"])
    other_kind = "it is another trainer's" * (
        ours["discriminator"].get("kind") != theirs["discriminator"].get("kind")
    )
    other_flag = _other_flag(donor.header.settings, recipe.settings.of_kind(MODEL))
    return other_flag or other_backbone or other_kind
