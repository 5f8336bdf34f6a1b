"""Where a run starts: from scratch, from a checkpoint, or from pretrained weights.

Only rank 0 looks at the run's files.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from gantrain.config.flags import MODEL, ONCE, Overrides, flag_name, format_value
from gantrain.config.settings import Settings
from gantrain.data.catalog import Catalog
from gantrain.data.classes import DIGESTS
from gantrain.errors import UsageError
from gantrain.loop import fine_tuning, restart
from gantrain.loop.importing import read_weights, weights_file
from gantrain.recipes.registry import training_flags
from gantrain.runs.checkpoint import Checkpoint
from gantrain.runs.checkpoints import LoadedCheckpoint
from gantrain.runs.folder import RunFolder
from gantrain.runtime import console
from gantrain.runtime.console import pluralize

# These belong to the run rather than to a checkpoint, so --load-from leaves them as they are.
_RUN_SETTINGS = (
    *("data", "attn_data", "num_train_steps", "patience", "target_fd", "keep_last"),
    *("save_every", "save_minutes", "evaluate_every", "log_every"),
    *("extractor", "calculate_fid_every", "calculate_fid_num_images"),
)


@dataclass(frozen=True, kw_only=True)
class Origin:
    parent: LoadedCheckpoint | None  # the checkpoint to continue from; None for a new run
    pretrained: LoadedCheckpoint | None  # only its networks are used: --init-from, or an import
    donor: LoadedCheckpoint | None  # of --disc-load-from
    newest: int | None  # the run's newest checkpoint, even if it is damaged
    previous_settings: dict[str, Any]  # the run's, against which changes are announced
    once: dict[str, Any]  # the once-only flags to apply now
    skipped: dict[str, Any]  # those that this command applied before it was restarted
    needs_same_data: bool  # It counts as a restart only if the data is unchanged.
    applied_once: dict[str, Any]  # for the checkpoints' headers

    @property
    def resumed(self) -> LoadedCheckpoint | None:
        """The parent, if its entire state is restored."""
        return None if self.pretrained else self.parent


def find_origin(folder: RunFolder, overrides: Overrides, *, may_restart: bool = True) -> Origin:
    checkpoints = folder.checkpoints
    newest = max(checkpoints.numbers(), default=None)
    once, init_from = _once_flags(overrides)

    current = _load_quietly(folder) if once and newest is not None else None
    skipped, needs_same_data = {}, False
    if current and may_restart:
        applied = current.checkpoint.header.applied_once
        if restart.is_restarted_job(applied, once):
            once, skipped = {}, once
        elif restart.is_interrupted_command(applied, overrides, folder):
            once, skipped, needs_same_data = {}, once, True

    parent = None
    if "load_from" in once or (newest is not None and "new" not in once):
        parent = checkpoints.load(once.get("load_from"))
    donor = checkpoints.load(once["disc_load_from"]) if "disc_load_from" in once else None
    _require_discriminator(donor)
    if parent and parent.number is None:
        _require_discriminator(parent)
    previous = current or parent
    previous_settings = dict(previous.checkpoint.header.settings) if previous else {}

    pretrained = None
    if parent and is_import(parent.checkpoint):
        parent = pretrained = fine_tuning.with_inherited_settings(parent)
    if init_from and parent:
        console.info(f"The run {folder.name!r} has already begun, so --init-from does not apply.")
    elif init_from:
        pretrained = _read_pretrained(init_from, overrides)
    if parent and "load_from" in once:
        _keep_run_settings(parent, current)

    inherited = parent.checkpoint.header.applied_once if parent and not once else None
    return Origin(
        parent=parent,
        pretrained=pretrained,
        donor=donor,
        newest=newest,
        previous_settings=previous_settings,
        once=once,
        skipped=skipped,
        needs_same_data=needs_same_data,
        applied_once=inherited or restart.describe(once, overrides),
    )


def _once_flags(overrides: Overrides) -> tuple[dict[str, Any], str | None]:
    """The once-only flags that are set, and apart from them --init-from.

    That one is ignored as soon as the run has a checkpoint, so a restart needs no record of it.
    """
    values = {name: overrides.get(name) for name in Settings.names_of_kind(ONCE)}
    once = {name: value for name, value in values.items() if not (value is None or value is False)}
    if (init_from := once.pop("init_from", "none")) == "none":
        return once, None
    if "load_from" in once:
        raise UsageError("--init-from starts a run, and --load-from continues one. Pass one.")
    return once, init_from


def _read_pretrained(init_from: str, overrides: Overrides) -> LoadedCheckpoint:
    path = weights_file(init_from)
    weights = read_weights(path, overrides.get("recipe"))
    return fine_tuning.with_inherited_settings(LoadedCheckpoint(weights, None, path))


def is_import(saved: Checkpoint) -> bool:
    """Whether `gantrain import` wrote it, so that it has networks and nothing else."""
    return DIGESTS not in saved.arrays


def _require_discriminator(loaded: LoadedCheckpoint | None) -> None:
    if loaded and not loaded.checkpoint.part("discriminator"):
        raise UsageError(
            f"{loaded.path} holds only a generator, with no discriminator.\n"
            "Pass one of its run's checkpoints, or start a new run from it with --init-from."
        )


def _load_quietly(folder: RunFolder) -> LoadedCheckpoint | None:
    try:
        with console.muted():
            return folder.checkpoints.load()
    except UsageError:
        return None  # --new and --load-from must also work on a run that cannot be read.


def _keep_run_settings(chosen: LoadedCheckpoint, current: LoadedCheckpoint | None) -> None:
    """Overwrite the run's own settings in the checkpoint that --load-from chose."""
    header = chosen.checkpoint.header
    if current is None:
        header.settings["keep_last"] = Settings.keep_last  # Never inherit a setting that deletes.
        return
    ours = current.checkpoint.header
    # The run's own import is the same model, although training has added to its architecture.
    is_own_import = chosen.number is not None and is_import(chosen.checkpoint)
    if header.architecture != ours.architecture and not is_own_import:
        difference = model_difference(header.settings, ours.settings) or "its architecture differs"
        raise UsageError(
            f"{chosen.path} holds another model: {difference}.\nContinue it under another --name."
        )
    header.settings.update({n: ours.settings[n] for n in _RUN_SETTINGS if n in ours.settings})


def model_difference(theirs: Mapping[str, Any], ours: Mapping[str, Any]) -> str | None:
    """The first model flag in which two checkpoints' settings differ, as a clause."""
    for name, flag in training_flags().items():
        # Compared as text, because JSON has turned tuples into lists.
        other, own = (format_value(side.get(name, flag.default)) for side in (theirs, ours))
        if flag.kind == MODEL and other != own and name in theirs and name in ours:
            return f"it has {flag_name(name)} {other}, and this run has {own}"
    return None


def check_data(origin: Origin, catalog: Catalog, name: str) -> None:
    """Announce added and removed pictures, and refuse data that is mostly different."""
    if not origin.resumed:
        return
    saved = origin.resumed.checkpoint
    before, now = np.unique(saved.arrays[DIGESTS]), np.unique(catalog.digests)
    kept = len(np.intersect1d(before, now, assume_unique=True))
    smaller, larger = sorted([len(before), len(now)])
    if (kept < smaller / 2 or kept < larger / 10) and "load_from" not in origin.once:
        raise UsageError(
            f"The run {name!r} had other data: of its {pluralize(len(before), 'picture')}, "
            f"{kept:,} are among these {len(now):,}. Pass one of:\n"
            "  --name OTHER    to train these under a name of their own\n"
            "  --new           to start over, keeping the old run under another name\n"
            f"  --load-from {origin.resumed.number:<3} to go on training the old model on these"
        )
    if saved.header.data_fingerprint != catalog.fingerprint:
        duplicates = (len(catalog) - len(now)) - (len(saved.arrays[DIGESTS]) - len(before))
        added = len(now) - kept + max(0, duplicates)
        removed = len(before) - kept + max(0, -duplicates)
        console.info(
            f"The data has changed: {pluralize(added, 'picture')} added, {removed:,} removed."
        )
