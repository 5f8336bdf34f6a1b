"""`--name a,b,c`: several runs to compare."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gantrain.config import flags
from gantrain.config.flags import Flags, flag
from gantrain.config.location import RunLocation, run_name


def run_names(value: Any) -> str | tuple[str, ...]:
    """A list, or text. Text is split later, because one run's name may hold commas."""
    if isinstance(value, list | tuple) and value:
        return tuple(map(run_name, value))
    if not _is_run_name(value):
        for name in flags.text(value).split(","):
            run_name(name.strip())
    return flags.text(value)


def _is_run_name(value: Any) -> bool:
    try:
        return bool(run_name(value))
    except ValueError:
        return False


@dataclass(frozen=True, kw_only=True)
class RunList(Flags):
    name: str | tuple[str, ...] = flag(
        RunLocation.name, run_names, "The run's name; or a,b,c to compare runs."
    )
    models_dir: str = flag(RunLocation.models_dir, flags.path, "Holds each run's checkpoints.")
    results_dir: str = flag(RunLocation.results_dir, flags.path, "Holds each run's pictures.")

    def locations(self) -> list[RunLocation]:
        names = self.name
        if isinstance(names, str):
            parts = tuple(name.strip() for name in names.split(","))
            # Path.is_dir raises for a list that is too long to be a file name.
            exists = os.path.isdir(Path(self.models_dir, names))  # noqa: PTH112
            names = (names,) if exists or not all(map(_is_run_name, parts)) else parts
        return [
            RunLocation(name=name, models_dir=self.models_dir, results_dir=self.results_dir)
            for name in dict.fromkeys(names)
        ]
