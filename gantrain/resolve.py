"""Settling the settings: defaults < recipe < the run's stored settings < what the user gave."""

import os
import shlex
import subprocess
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from gantrain.config import MODEL, ONCE, SMALLEST_MICRO_BATCH, TRAINING, Settings, names_of_kind
from gantrain.errors import UsageError
from gantrain.flags import parse_values, shown, spelled
from gantrain.recipes import RECIPES

Given = Mapping[str, Any]  # Checked values from the config file and the flags, by field name.

# Each would change nothing without the other.
_NEEDS = {
    "fq_dict_size": "fq_layers",
    "generator_top_k_gamma": "top_k_training",
    "generator_top_k_frac": "top_k_training",
}
_DEFAULT_DATA = "data"  # as in stylegan2_pytorch
_NEW_RUN_MICRO_BATCH = 8  # Below this, a process spends its time talking, on noisy statistics.


def resolve(given: Given, stored: Mapping[str, Any] | None, world_size: int) -> Settings:
    inherited = parse_values(Settings, stored or {})
    _refuse_another_model(given, inherited)
    chosen = {"recipe": "stylegan2" if selectors(given) else Settings.recipe, **inherited, **given}
    recipe = RECIPES[chosen["recipe"]]
    settings = Settings(**{**recipe.defaults, **chosen})
    if not settings.data and not Path(_DEFAULT_DATA).is_dir():
        raise UsageError("Say where the pictures are, as in: gantrain --data ./images")
    for name, needed in _NEEDS.items():
        is_set = given.get(name, getattr(Settings, name)) != getattr(Settings, name)
        if is_set and not getattr(settings, needed):
            raise UsageError(f"{spelled(name)} does nothing without {spelled(needed)}. Add that.")
    for owner, other in RECIPES.items():
        for name in other.own_settings if other is not recipe else ():
            if getattr(settings, name) != getattr(Settings, name):
                raise UsageError(
                    f"The {settings.recipe} recipe has no use for {spelled(name)}. "
                    f"Drop it, or pass --recipe {owner}."
                )
    if not inherited and not settings.init_from:
        _refuse_missing_layers(settings)

    batch_size = settings.batch_size
    if "batch_size" in given:
        check_batch_is_shareable(batch_size, world_size)
    elif "batch_size" not in inherited:
        batch_size = max(batch_size, _NEW_RUN_MICRO_BATCH * world_size)
    # Stored paths are absolute, so that the run resumes from any working folder.
    return replace(
        settings,
        batch_size=_nearest_shareable(batch_size, world_size),
        data=tuple(str(Path(source).absolute()) for source in settings.data or [_DEFAULT_DATA]),
        attn_data=settings.attn_data and str(Path(settings.attn_data).absolute()),
        backbone=_absolute_if_a_file(settings.backbone),
        extractor=_absolute_if_a_file(settings.extractor),
    )


def _absolute_if_a_file(network: str) -> str:
    return str(Path(network).absolute()) if names_a_file(network) else network


def selectors(given: Given) -> list[str]:
    """The flags that make a new run a `stylegan2` one, when no recipe is named."""
    own = RECIPES["stylegan2"].own_settings
    return (
        []
        if "recipe" in given
        else [n for n in own if given.get(n, ()) not in ((), "auto") and given[n] is not False]
    )


def names_a_file(backbone: str) -> bool:
    suffixes = (".safetensors", ".pt", ".pth", ".bin")
    return backbone.lower().endswith(suffixes) or Path(backbone).is_file()


def _refuse_another_model(given: Given, inherited: Given) -> None:
    had_maps = bool(inherited.get("attn_data"))
    if inherited and bool(given.get("attn_data", had_maps)) != had_maps:
        raise UsageError(
            f"This run was started {'with' if had_maps else 'without'} --attn-data, and must go on "
            "so.\nDrop --attn-data to continue it, or start another run with --name or --new."
        )
    if name := other_model_flag(given, inherited):
        raise UsageError(
            f"This run has {spelled(name)} {shown(inherited[name])}, and cannot change to "
            f"{shown(given[name])}.\nDrop {spelled(name)} to continue it, or start another run "
            "with --name or --new."
        )


def other_model_flag(given: Given, inherited: Given) -> str | None:
    """The first flag that asks for another model than the inherited one."""
    for name in names_of_kind(MODEL):
        if name not in given or name not in inherited or given[name] == inherited[name]:
            continue
        values = (given[name], inherited[name])
        if name == "backbone" and "none" not in values and any(map(names_a_file, values)):
            continue  # A file may hold the same weights, which their hash will tell.
        return name
    return None


def _refuse_missing_layers(settings: Settings) -> None:
    blocks = settings.image_size.bit_length() - 3
    for name in ("attn_layers", "fq_layers"):
        if (last := max(getattr(settings, name), default=0)) > blocks:
            raise UsageError(
                f"{spelled(name)} names layer {last}, and at {settings.image_size} px the layers "
                f"are 1 to {blocks}. Choose among those."
            )


def _nearest_shareable(batch_size: int, world_size: int) -> int:
    return max(SMALLEST_MICRO_BATCH, int(batch_size / world_size + 0.5)) * world_size


def check_batch_is_shareable(batch_size: int, world_size: int) -> None:
    nearest = _nearest_shareable(batch_size, world_size)
    if nearest != batch_size:
        raise UsageError(
            f"--batch-size {batch_size} cannot be shared among {world_size} processes: each needs "
            f"an equal share of {SMALLEST_MICRO_BATCH} or more. Try --batch-size {nearest}."
        )


def changes(settings: Settings, stored: Mapping[str, Any]) -> list[str]:
    """How the training settings differ from a checkpoint's, a sentence each."""
    before = parse_values(Settings, stored)
    return [
        f"{spelled(name)} changes from {shown(before[name])} to {shown(value)}."
        for name, value in settings.of_kind(TRAINING).items()
        if name in before and before[name] != value
    ]


def resume_command(given: Given, **extra: Any) -> str:
    """The command that continues this run: what was given, less what applies only once."""
    spent = [*names_of_kind(ONCE), "config"]
    words = ["gantrain"]
    for name, value in {**{n: v for n, v in given.items() if n not in spent}, **extra}.items():
        if value is True:
            words.append(spelled(name))
        elif shown(value).startswith("-"):
            words.append(f"{spelled(name)}={shown(value)}")
        elif value is not None:
            words += [spelled(name), shown(value)]
    if len(words) == 1:
        words.append("train")
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
