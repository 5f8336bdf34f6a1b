"""Keeping the user told as the run goes on: warnings, the report and TensorBoard."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from gantrain.config.flags import MODEL, TRAINING
from gantrain.config.settings import Settings
from gantrain.errors import GantrainError
from gantrain.loop.time_budget import TimeBudget
from gantrain.reporting import advice
from gantrain.reporting.report import write_report
from gantrain.reporting.run_summary import RunSummary
from gantrain.reporting.tensorboard import Board, board_folder
from gantrain.runs.scores import Score
from gantrain.runtime import console

_SHARE = 0.01
_LEAST_SECONDS = 0.05  # so that a run of a few steps writes its report only once


class Reporter:
    def __init__(self, settings: Settings, events: list[dict[str, Any]]) -> None:
        """`events` is the list that the run adds to."""
        self._settings, self._events = settings, events
        self._board = Board(folder) if (folder := board_folder(settings)) else None
        self.budget = TimeBudget(_SHARE)
        self._is_stale = True
        self._said: set[str] = set()

    def begin(self, *, is_new_run: bool) -> None:
        if self._board and is_new_run:
            self._board.keep_old_run()
        self.history_changed()

    def history_changed(self) -> None:
        self._is_stale = True
        if self._board:
            self._board.mirror(self._story(), self._settings.of_kind(MODEL, TRAINING))

    def logged(self, row: Mapping[str, float]) -> None:
        self._is_stale = True
        if self._board:
            self._board.log(row)

    def drew(self, step: int, path: Path) -> None:
        self._is_stale = True
        if self._board:
            self._board.samples(step, path)

    def scored(self, number: int, step: int, scores: list[Score]) -> None:
        self._is_stale = True
        if self._board:
            for score in scores:
                self._board.score(step, score)
        with self._sparing_the_run():
            story = self._story()
            if scores:
                last = scores[-1]
                rank = ", the best so far" * (story.best == number and len(story.series) > 1)
                console.info(
                    f"Checkpoint {number}: {last.label('fd')} {advice.figure(last.fd)}, coverage "
                    f"{last.coverage:.2f}, on {console.pluralize(last.fake_count, 'sample')}{rank}."
                )
            self._warn(story)

    @property
    def is_due(self) -> bool:
        return self._is_stale and self.budget.seconds >= _LEAST_SECONDS

    def publish(self) -> RunSummary | None:
        """Bring the report up to date. Returns what it tells, if it could be written."""
        self._is_stale = False
        with self.budget.spending(), self._sparing_the_run():
            story = self._story()
            self._warn(story)
            write_report([story], story.history.report_path)
            return story
        return None

    def end(self) -> None:
        if story := self.publish():
            headline = f"{advice.verdict(story).headline} " * (story.best is not None)
            console.info(f"{headline}The report: {story.history.report_path}")
        if self._board:
            with self._sparing_the_run():
                self._board.close()

    def _story(self) -> RunSummary:
        return RunSummary(self._settings, self._events)

    def _warn(self, story: RunSummary) -> None:
        for concern in advice.concerns(story):
            self._warn_once(concern.kind, str(concern))

    def _warn_once(self, kind: str, message: str) -> None:
        if kind not in self._said:
            self._said.add(kind)
            console.warn(message)

    @contextmanager
    def _sparing_the_run(self) -> Iterator[None]:
        try:
            yield
        except (GantrainError, OSError) as error:
            reason = str(error).partition("\n")[0]
            self._warn_once("unwritten", f"The report is not up to date. {reason}")
