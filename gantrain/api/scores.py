"""`score`, `report` and `info`, for Python programs."""

import os
from collections.abc import Sequence
from typing import Any

from gantrain.api import operations
from gantrain.config.flags import parse_values
from gantrain.config.invocation import Invocation
from gantrain.config.location import RunLocation
from gantrain.evaluation.options import ScoreOptions
from gantrain.reporting.export import ReportOptions

Location = str | os.PathLike[str]


def score(name: str | Sequence[str] | None = None, **options: Any) -> dict[str, Any]:
    """Score one run or several, or `fake=` against `data=`, as `gantrain metrics --json` does.

    Each flag is a keyword: `load_from="best"`, `num_images=5000`, `protocol="fid50k"`.
    """
    return operations.score(parse_values(ScoreOptions, {"name": name} | options, skip_none=True))


def report(
    name: str | Sequence[str] = ReportOptions.name,
    *,
    out: Location | None = None,
    models_dir: Location | None = None,
    results_dir: Location | None = None,
) -> dict[str, Any]:
    """Write the report of one run or several, and return its path and its numbers."""
    folders = {"models_dir": models_dir, "results_dir": results_dir}
    return operations.report(ReportOptions.parse(name=name, out=out, **folders))


def info(
    name: str = RunLocation.name,
    *,
    load_from: int | Location | None = None,
    models_dir: Location | None = None,
) -> dict[str, Any]:
    """A run's progress, settings and checkpoints."""
    return operations.info(
        RunLocation.parse(name=name, models_dir=models_dir),
        parse_values(Invocation, {"load_from": load_from}, skip_none=True).get("load_from"),
    )
