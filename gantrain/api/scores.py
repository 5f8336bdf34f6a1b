"""`score`, `report` and `info`, for Python programs."""

import os
from collections.abc import Sequence
from typing import Any

from gantrain.config.location import CheckpointLocation
from gantrain.evaluation.options import ScoreOptions
from gantrain.reporting.export import ReportOptions, export
from gantrain.reporting.info import run_info

Location = str | os.PathLike[str]


def score(name: str | Sequence[str] | None = None, **options: Any) -> dict[str, Any]:
    """Score one run or several, or `fake=` against `data=`, as `gantrain metrics --json` does.

    Each flag is a keyword: `load_from="best"`, `num_images=5000`, `protocol="fid50k"`.
    """
    parsed = ScoreOptions.parse(name=name, **options)

    from gantrain.reporting.metrics import measure

    return measure(parsed)


def report(
    name: str | Sequence[str] = ReportOptions.name,
    *,
    out: Location | None = None,
    models_dir: Location | None = None,
    results_dir: Location | None = None,
) -> dict[str, Any]:
    """Write the report of one run or several, and return its path and its numbers."""
    folders = {"models_dir": models_dir, "results_dir": results_dir}
    return export(ReportOptions.parse(name=name, out=out, **folders))


def info(
    name: str = CheckpointLocation.name,
    *,
    load_from: int | Location | None = None,
    models_dir: Location | None = None,
) -> dict[str, Any]:
    """A run's progress, settings and checkpoints."""
    return run_info(CheckpointLocation.parse(name=name, load_from=load_from, models_dir=models_dir))
