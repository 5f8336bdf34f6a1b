"""Comparing runs by the scores that they have stored."""

from collections.abc import Sequence
from typing import Any

from gantrain.reporting.overview import score_as_dict
from gantrain.reporting.run_summary import RunSummary
from gantrain.reporting.tables import seed_groups
from gantrain.runs.scores import Series, ranked


class RunComparison:
    """Only scores of one method are compared: the method that most of the runs have."""

    def __init__(self, runs: Sequence[RunSummary]) -> None:
        by_method = [{s[max(s)].method: s for s in run.all_series} for run in runs]
        methods = [method for own in by_method for method in own]
        common = max(methods, key=methods.count, default=())
        self.series: list[Series] = [own.get(common, {}) for own in by_method]
        self.rows = [
            [_row(run, series, number) for number in series]
            for run, series in zip(runs, self.series, strict=True)
        ]
        self.best_rows = [
            _row(run, series, ranked(series)[0]) if series else None
            for run, series in zip(runs, self.series, strict=True)
        ]
        self.groups = seed_groups(
            [(run.settings, row) for run, row in zip(runs, self.best_rows, strict=True) if row]
        )


def _row(run: RunSummary, series: Series, number: int) -> dict[str, Any]:
    source = {"name": run.name, "seed": run.setting("seed"), "checkpoint": number}
    return source | {"step": run.steps[number]} | score_as_dict(series[number])
