"""Where a run's files are."""

import os
import re
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from gantrain.config import flags
from gantrain.config.flags import PLACE, Flags, flag


def run_name(value: Any) -> str:
    name = flags.text(value)
    # The rules of the strictest file system, so that a run can be moved to any machine.
    if (
        re.search(r'[/\\:*?"<>|\x00-\x1f]|^\.|[. ]$', name)
        or len(name.encode(errors="replace")) > 200
    ):
        raise ValueError('a short folder name without / \\ : * ? " < > | or a dot at either end')
    return name


def folder_path(value: Any) -> str:
    path = flags.path(value)
    too_long = any(len(os.fsencode(part)) > 255 for part in PurePath(path).parts)
    if too_long or len(os.fsencode(path)) > 700:  # macOS allows 1,024 with the run's own names.
        raise ValueError("a shorter path")
    return path


def checkpoint_choice(value: Any) -> int | str | None:
    """A checkpoint's number, its path or "best". None, typed as -1, lets the command choose."""
    typed = flags.path(value)
    if not re.fullmatch(r"-?[0-9]+", typed):
        return "best" if typed.lower() == "best" else typed
    if int(typed) < -1:
        raise ValueError("a checkpoint's number, its path, best or -1")
    return None if int(typed) == -1 else int(typed)


def names_a_file(weights: str) -> bool:
    """Whether pretrained weights are given as a file, and not by a model's name."""
    suffixes = (".safetensors", ".pt", ".pth", ".bin")
    return weights.lower().endswith(suffixes) or Path(weights).is_file()


@dataclass(frozen=True, kw_only=True)
class RunLocation(Flags):
    name: str = flag("default", run_name, "The run's name.", PLACE)
    models_dir: str = flag("checkpoints", folder_path, "Holds each run's checkpoints.", PLACE)
    results_dir: str = flag("samples", folder_path, "Holds each run's pictures and log.", PLACE)


@dataclass(frozen=True, kw_only=True)
class CheckpointLocation(RunLocation):
    load_from: int | str | None = flag(
        None,
        checkpoint_choice,
        "A checkpoint's number or path, best, or hf://user/repo. Default: the newest.",
    )
