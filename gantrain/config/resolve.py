"""Resolving settings: defaults < the recipe's defaults < the run's stored settings < overrides."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from gantrain.config.command_line import resume_command
from gantrain.config.data import BEFORE_THEY_WERE_STORED
from gantrain.config.flags import (
    MODEL,
    TRAINING,
    Overrides,
    flag_name,
    flags_of,
    format_value,
    parse_values,
    select,
)
from gantrain.config.location import RunLocation, names_a_file
from gantrain.config.method import SMALLEST_MICRO_BATCH
from gantrain.config.settings import Settings
from gantrain.errors import UsageError

S = TypeVar("S", bound=Settings)

# Each has no effect without the other.
_REQUIRES = {
    "fq_dict_size": "fq_layers",
    "palette": "pixel_art",
    "palette_size": "pixel_art",
    "labels": "conditional",
    "label_column": "conditional",
    "generator_top_k_gamma": "top_k_training",
    "generator_top_k_frac": "top_k_training",
}
# Model settings that a new run may change while it keeps another run's weights.
CHANGEABLE_WITH_INIT_FROM = (
    *("image_size", "transparent", "greyscale", "conditional", "tileable", "pixel_art"),
)
_WEIGHTS_SETTINGS = ("backbone", "extractor")  # a model's name, or a file
_DATA_SETTINGS = (
    "data",
    "attn_data",
    "fit",
    "mirror",
    "crop_size",
    "cut",
    "labels",
    "label_column",
    "value_range",
    "video_fps",
)
_DEFAULT_DATA = "data"  # as in stylegan2_pytorch
_NEW_RUN_MICRO_BATCH = 8  # Below this, communication dominates and batch statistics are noisy.


def resolve(
    options: type[S],
    defaults: Overrides,
    stored: Mapping[str, Any],
    overrides: Overrides,
    world_size: int,
) -> S:
    inherited = parse_stored(options, stored)
    _refuse_another_model(options, overrides, inherited)
    settings = options(**{**defaults, **inherited, **overrides})
    if not settings.data and not Path(_DEFAULT_DATA).is_dir():
        raise UsageError("Say where the pictures are, as in: gantrain --data ./images")
    for name, required in _REQUIRES.items():
        is_set = name in overrides and overrides[name] != getattr(options, name)
        if is_set and not getattr(settings, required):
            raise UsageError(
                f"{flag_name(name)} does nothing without {flag_name(required)}. Add that."
            )

    batch_size = settings.batch_size
    if "batch_size" in overrides:
        check_batch_is_divisible(batch_size, world_size)
    elif "batch_size" not in inherited:
        batch_size = max(batch_size, _NEW_RUN_MICRO_BATCH * world_size)
    settings = replace(settings, data=settings.data or (_DEFAULT_DATA,))
    return replace(
        settings, batch_size=_nearest_divisible(batch_size, world_size), **_absolute_paths(settings)
    )


def parse_stored(options: type[Settings], stored: Mapping[str, Any]) -> dict[str, Any]:
    """A checkpoint's settings. Those that its recipe does not declare are dropped."""
    if stored.get("data"):  # Without data, these are only weights to start from.
        stored = {**BEFORE_THEY_WERE_STORED, **stored}
    return parse_values(options, {name: stored[name] for name in flags_of(options).keys() & stored})


def _absolute_paths(settings: Settings) -> dict[str, Any]:
    """Stored paths are absolute, so that a run resumes from any working folder."""
    weights = {name: getattr(settings, name, "none") for name in _WEIGHTS_SETTINGS}
    return settings.absolute_data_paths() | {
        name: str(Path(value).absolute()) for name, value in weights.items() if names_a_file(value)
    }


def _refuse_another_model(
    options: type[Settings], overrides: Overrides, inherited: Overrides
) -> None:
    had_maps = bool(inherited.get("attn_data"))
    if inherited and bool(overrides.get("attn_data", had_maps)) != had_maps:
        raise UsageError(
            f"This run was started {'with' if had_maps else 'without'} --attn-data, and must go on "
            "so.\nDrop --attn-data to continue it, or start another run with --name or --new."
        )
    if inherited.get("data"):  # A run from before a flag existed has that flag's default.
        inherited = {name: getattr(options, name) for name in options.names_of_kind(MODEL)} | dict(
            inherited
        )
    if name := changed_model_flag(options, overrides, inherited):
        error = model_change_error(name, inherited[name], overrides[name])
        if name not in CHANGEABLE_WITH_INIT_FROM:
            raise error
        command = _init_from_command(name, overrides, inherited)
        raise UsageError(f"{error}\nTo keep what it has learnt: `{command}`")


def _init_from_command(changed: str, overrides: Overrides, inherited: Overrides) -> str:
    run = select(RunLocation, overrides)
    suffix = overrides[changed] if changed == "image_size" else changed.replace("_", "-")
    kept = {
        name: inherited[name]
        for name in _DATA_SETTINGS
        if inherited.get(name) not in (None, getattr(Settings, name))
    }
    flags = {**kept, **overrides, "name": f"{run.name}-{suffix}"}
    return resume_command(flags, init_from=str(Path(run.models_dir, run.name)))


def model_change_error(name: str, stored: Any, wanted: Any) -> UsageError:
    return UsageError(
        f"This run has {flag_name(name)} {format_value(stored)}, and cannot change to "
        f"{format_value(wanted)}.\nDrop {flag_name(name)} to continue it, or start another run "
        "with --name or --new."
    )


def changed_model_flag(
    options: type[Settings], overrides: Overrides, inherited: Overrides
) -> str | None:
    """The first flag that asks for another model than the inherited one."""
    for name in options.names_of_kind(MODEL):
        if name not in overrides or name not in inherited or overrides[name] == inherited[name]:
            continue
        values = (overrides[name], inherited[name])
        if name in _WEIGHTS_SETTINGS and "none" not in values and any(map(names_a_file, values)):
            continue  # A file may hold the same weights. Their hash is compared later.
        return name
    return None


def _nearest_divisible(batch_size: int, world_size: int) -> int:
    return max(SMALLEST_MICRO_BATCH, int(batch_size / world_size + 0.5)) * world_size


def check_batch_is_divisible(batch_size: int, world_size: int) -> None:
    nearest = _nearest_divisible(batch_size, world_size)
    if nearest != batch_size:
        raise UsageError(
            f"--batch-size {batch_size} cannot be shared among {world_size} processes: each needs "
            f"an equal share of {SMALLEST_MICRO_BATCH} or more. Try --batch-size {nearest}."
        )


def changes(settings: Settings, stored: Mapping[str, Any]) -> list[str]:
    """How the training settings differ from a checkpoint's, a sentence each."""
    before = parse_stored(type(settings), stored)
    return [
        f"{flag_name(name)} changes from {format_value(before[name])} to {format_value(value)}."
        for name, value in settings.of_kind(TRAINING).items()
        if name in before and before[name] != value
    ]
