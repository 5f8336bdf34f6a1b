"""Logs to TensorBoard. A failure to write there never ends the run."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from gantrain.errors import GantrainError
from gantrain.loop.active_run import Run
from gantrain.loop.callbacks.base import Callback
from gantrain.reporting.run_summary import RunSummary
from gantrain.reporting.tensorboard import EventFile
from gantrain.runtime import console


class TensorBoard(Callback):
    def __init__(self, folder: Path) -> None:
        self._events = EventFile(folder)
        self._has_warned = False

    def on_start(self, run: Run) -> None:
        if run.is_new:
            self._events.move_old_run()
        self._rewrite(run)

    def on_rollback(self, run: Run) -> None:
        run.writer.submit(partial(self._rewrite, run))

    def on_log(self, run: Run, row: dict[str, float]) -> None:
        self._append(run, partial(self._events.add_row, row))

    def on_preview(self, run: Run, path: Path) -> None:
        self._append(run, partial(self._events.add_samples, run.step, path))

    def on_score(self, run: Run, score: dict[str, Any]) -> None:
        all_series = run.folder.checkpoints.scores.all_series([score["checkpoint"]])
        scores = [series[score["checkpoint"]] for series in all_series]
        self._append(run, partial(self._events.add_scores, run.step, scores))

    def _append(self, run: Run, write: Callable[[], None]) -> None:
        def append() -> None:
            with suppress(GantrainError, OSError):
                if self._events.exists():
                    write()
                    return
            self._rewrite(run)  # The run's own files have everything, including this event.

        run.writer.submit(append)

    def _rewrite(self, run: Run) -> None:
        try:
            self._events.rewrite(RunSummary(run.settings, run.events), run.settings)
        except GantrainError as error:
            if not self._has_warned:
                reason = error.message.partition("\n")[0]
                console.warn(f"TensorBoard is not up to date. {reason}")
            self._has_warned = True
