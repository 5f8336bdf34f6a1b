"""Comparing runs by the scores that they have stored."""

from collections.abc import Sequence
from typing import Any

from gantrain.reporting.run_summary import RunSummary
from gantrain.reporting.tables import seed_groups
from gantrain.runs.scores import Series, ranked, shared_series


class RunComparison:
    """Only scores of one method are compared: the method that most of the runs have."""

    def __init__(self, runs: Sequence[RunSummary]) -> None:
        self.series = shared_series([run.board for run in runs])
        self.rows = [
            [_row(run, series, number) for number in series]
            for run, series in zip(runs, self.series, strict=True)
        ]
        self.best_rows = [
            _row(run, series, run.best if run.best in series else ranked(series)[0])
            if series
            else None
            for run, series in zip(runs, self.series, strict=True)
        ]
        self.groups = seed_groups(
            [(run.settings, row) for run, row in zip(runs, self.best_rows, strict=True) if row]
        )


def _row(run: RunSummary, series: Series, number: int) -> dict[str, Any]:
    source = {"name": run.name, "seed": run.setting("seed"), "checkpoint": number}
    return source | {"step": run.steps[number]} | series[number].as_dict()
