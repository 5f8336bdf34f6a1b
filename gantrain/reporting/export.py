"""The result of `gantrain report`, written as HTML, JSON or CSV."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gantrain.config import flags
from gantrain.config.flags import flag
from gantrain.errors import UsageError, setting
from gantrain.evaluation.run_list import RunList
from gantrain.reporting.comparison import RunComparison
from gantrain.reporting.overview import overview
from gantrain.reporting.report import SIGNATURE, write_report
from gantrain.reporting.run_summary import RunSummary
from gantrain.reporting.tables import TABLE_SUFFIXES, write_table
from gantrain.runtime.files import unused_path

_HTML_SUFFIXES = (".html", ".htm", "")
_MAX_STEM = 48  # characters, each of which may take four of a file name's 255 bytes


@dataclass(frozen=True, kw_only=True)
class ReportOptions(RunList):
    out: str | None = flag(
        None, flags.path, "An .html, .json or .csv file. Default: HTML, beside the run's pictures."
    )


def export(options: ReportOptions) -> dict[str, Any]:
    runs = list(map(RunSummary, options.locations()))
    path = Path(options.out) if options.out else _default_path(runs, options.results_dir)
    comparison = RunComparison(runs)
    result = {
        "path": str(path),
        "runs": [
            overview(run) | {"compared": row}
            for run, row in zip(runs, comparison.best_rows, strict=True)
        ],
        "groups": comparison.groups,
    }
    if path.suffix.lower() in TABLE_SUFFIXES:
        rows = [
            row
            for run, own in zip(runs, comparison.rows, strict=True)
            for row in own or [{"name": run.name, "seed": run.setting("seed")}]
        ]
        write_table(path, result, rows)
    elif path.suffix.lower() not in _HTML_SUFFIXES:
        raise UsageError(f"{setting('out')} must end in .html, .json or .csv, not {path.name}.")
    elif options.out and _is_another_file(path):
        raise UsageError(f"{path} exists, and is not a report. Choose another {setting('out')}.")
    else:
        write_report(runs, path)
    return result


def _default_path(runs: Sequence[RunSummary], results_dir: str) -> Path:
    if len(runs) == 1:
        return runs[0].history.report_path
    stem = "_against_".join(run.name for run in runs)[:_MAX_STEM]
    path = Path(results_dir, f"{stem}.html")
    return unused_path(path) if _is_another_file(path) else path


def _is_another_file(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return SIGNATURE not in file.read(1000)
    return os.path.lexists(path)
