"""Stopping early: --max-minutes, --patience and --target-fd.

The last two read the scores on disk, so a resumed run decides as an uninterrupted one would.
"""

from typing import Any

from gantrain.errors import setting
from gantrain.loop.active_run import Run
from gantrain.loop.callbacks.base import Callback
from gantrain.runs.scores import format_score
from gantrain.runtime.console import pluralize


class TimeLimit(Callback):
    def on_step(self, run: Run, metrics: dict[str, float]) -> None:
        if run.is_out_of_time:
            run.stop()

    def on_score(self, run: Run, score: dict[str, Any]) -> None:
        if run.step_seconds and run.is_out_of_time:  # Each call takes at least one step.
            run.stop()


class Patience(Callback):
    def __init__(self, patience: int) -> None:
        self._patience = patience

    def on_start(self, run: Run) -> None:
        self._check(run)

    def on_score(self, run: Run, score: dict[str, Any]) -> None:
        self._check(run)

    def _check(self, run: Run) -> None:
        board = run.folder.checkpoints.scoreboard(run.checkpoint_number)
        if run.step in board.by_step and board.since_best >= self._patience:
            run.stop(
                f"Stopped early: no new best in the {pluralize(board.since_best, 'score')} since "
                f"checkpoint {board.best}. To go on, raise {setting('patience')} or pass "
                f"{setting('patience', 'none')}."
            )


class TargetScore(Callback):
    def __init__(self, target_fd: float) -> None:
        self._target = target_fd

    def on_start(self, run: Run) -> None:
        if (scores := run.scores) and scores[-1]["step"] == run.step:
            self.on_score(run, scores[-1])

    def on_score(self, run: Run, score: dict[str, Any]) -> None:
        if score["fd"] <= self._target:
            run.stop(
                f"Stopped early: fd {format_score(score['fd'])} has reached the target. "
                f"To go on, lower {setting('target_fd')} or pass {setting('target_fd', 'none')}."
            )
