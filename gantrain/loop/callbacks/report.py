"""Keeps report.html up to date, and warns of the problems that it finds."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gantrain.errors import GantrainError, Stopped
from gantrain.loop.active_run import Run
from gantrain.loop.callbacks.base import Callback
from gantrain.loop.callbacks.time_budget import TimeBudget
from gantrain.reporting import advice
from gantrain.reporting.report import write_report
from gantrain.reporting.run_summary import RunSummary
from gantrain.runtime import console

_TIME_FRACTION = 0.01
_MIN_BUDGET_SECONDS = 0.05  # so that a run of a few steps writes its report only once


class Report(Callback):
    def __init__(self) -> None:
        self._budget = TimeBudget(_TIME_FRACTION)
        self._is_stale = True
        self._warned: set[str] = set()

    def on_step(self, run: Run, metrics: dict[str, float]) -> None:
        self._budget.earn(run.step_seconds)
        if self._is_stale and self._budget.seconds >= _MIN_BUDGET_SECONDS and not run.is_ending:
            with self._budget.spending(), self._tolerating_failure():
                self._write(run)

    def on_log(self, run: Run, row: dict[str, float]) -> None:
        self._is_stale = True

    def on_preview(self, run: Run, path: Path) -> None:
        self._is_stale = True

    def on_rollback(self, run: Run) -> None:
        self._is_stale = True

    def on_score(self, run: Run, score: dict[str, Any]) -> None:
        with self._tolerating_failure():
            self._warn_of_problems(RunSummary(run.settings, run.events))

    def on_end(self, run: Run) -> None:
        if isinstance(run.error, Stopped):  # A second Ctrl-C does not want to wait.
            return
        with self._tolerating_failure():
            summary = self._write(run)
            headline = f"{advice.status(summary).headline} " * (summary.best is not None)
            console.info(f"{headline}The report: {summary.history.report_path}")

    def _write(self, run: Run) -> RunSummary:
        self._is_stale = False
        summary = RunSummary(run.settings, run.events, is_training=not run.is_ending)
        self._warn_of_problems(summary)
        write_report([summary], summary.history.report_path)
        return summary

    def _warn_of_problems(self, summary: RunSummary) -> None:
        for problem in advice.find_problems(summary):
            self._warn_once(problem.kind, str(problem))

    def _warn_once(self, kind: str, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            console.warn(message)

    @contextmanager
    def _tolerating_failure(self) -> Iterator[None]:
        try:
            yield
        except (GantrainError, OSError) as error:
            reason = str(error).partition("\n")[0]
            self._warn_once("write failed", f"The report is not up to date. {reason}")
