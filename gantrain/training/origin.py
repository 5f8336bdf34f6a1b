"""Where a run begins: afresh, or from which checkpoint. Only rank 0 has the files to tell."""

import os
from dataclasses import dataclass
from typing import Any

import numpy as np

from gantrain import console
from gantrain.checkpoint import Checkpoint
from gantrain.cluster import find_job
from gantrain.config import MODEL, ONCE, Settings, names_of_kind
from gantrain.console import counted
from gantrain.data.catalog import Catalog
from gantrain.errors import UsageError
from gantrain.flags import shown, spelled
from gantrain.resolve import Given
from gantrain.runs.checkpoints import Found
from gantrain.runs.folder import RunFolder
from gantrain.training.trainer import DISCRIMINATOR_PARTS, Trainer

DIGESTS = "data.digests"


@dataclass(frozen=True)
class Origin:
    found: Found | None  # None for a fresh start
    donor: Found | None  # of the discriminator
    once: dict[str, Any]  # the "once" flags to obey now
    applied_once: dict[str, Any]  # as checkpoints will record it
    newest: int | None  # the run's newest checkpoint, whole or not


def find_origin(folder: RunFolder, given: Given) -> Origin:
    checkpoints = folder.checkpoints
    newest = max(checkpoints.numbers(), default=None)
    once = {
        name: given[name]
        for name in names_of_kind(ONCE)
        if given.get(name) is not None and given[name] is not False
    }
    job = find_job(os.environ)

    found = None
    if newest is not None and once and job.restarts:
        found = _if_restarted(folder, once, job.restarts)
    if found:
        console.say(f"This job has already applied {_as_typed(once)}, so the run just continues.")
        once = {}
    elif "load_from" in once or (newest is not None and "new" not in once):
        found = checkpoints.load(once.get("load_from"))
    donor = checkpoints.load(once["disc_load_from"]) if "disc_load_from" in once else None

    applied = {"flags": once, "job": job.names}
    if found and not once:
        applied = found.checkpoint.header.applied_once
    return Origin(found, donor, once, applied, newest)


def _if_restarted(folder: RunFolder, once: dict[str, Any], names: list[str]) -> Found | None:
    try:
        with console.muted():
            found = folder.checkpoints.load()
    except UsageError:
        return None  # A run that cannot be read is what --new and --load-from are for.
    applied = found.checkpoint.header.applied_once
    if applied["flags"] != once or not set(names) & set(applied["job"]):
        return None
    if found.number != max(folder.checkpoints.numbers()):
        return folder.checkpoints.load()  # Again, aloud, so that the damage is named.
    return found


def _as_typed(once: dict[str, Any]) -> str:
    return " ".join(
        spelled(name) if value is True else f"{spelled(name)} {value}"
        for name, value in once.items()
    )


def check_data(origin: Origin, catalog: Catalog, name: str) -> None:
    """Announce pictures that have come or gone, and refuse data that is mostly other data."""
    if not origin.found:
        return
    before, now = (np.unique(d) for d in (origin.found.checkpoint.arrays[DIGESTS], catalog.digests))
    kept = len(np.intersect1d(before, now, assume_unique=True))
    if 2 * kept < min(len(before), len(now)) and "load_from" not in origin.once:
        raise UsageError(
            f"The run {name!r} had other data: of its {counted(len(before), 'picture')}, "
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
        console.say(
            f"The data has changed: {counted(added, 'picture')} added, {removed:,} removed."
        )


def load_state(trainer: Trainer, found: Found) -> None:
    if misfit := trainer.state.misfit(found.checkpoint.arrays):
        raise UsageError(f"{found.path} does not fit the model that it describes: {misfit}.")
    trainer.state.load(found.checkpoint.arrays)


def swap_discriminator(trainer: Trainer, donor: Found) -> None:
    misfit = _other_model(trainer, donor.checkpoint) or trainer.state.misfit(
        donor.checkpoint.arrays, DISCRIMINATOR_PARTS
    )
    if misfit:
        raise UsageError(
            f"The discriminator of {donor.path} does not fit this run: {misfit}.\n"
            "Choose a checkpoint of a run with the same model flags."
        )
    trainer.state.load(donor.checkpoint.arrays, DISCRIMINATOR_PARTS)


def _other_model(trainer: Trainer, donor: Checkpoint) -> str | None:
    ours, theirs = trainer.architecture, donor.header.architecture
    if all(ours[part] == theirs[part] for part in ("discriminator", "backbone")):
        return None
    for name, value in trainer.settings.of_kind(MODEL).items():
        other = donor.header.settings.get(name, getattr(Settings, name))
        if other != value:
            return f"it has {spelled(name)} {shown(other)}, and this run has {shown(value)}"
    return "its backbone has other weights" if ours["backbone"] != theirs["backbone"] else None
