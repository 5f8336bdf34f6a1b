"""Stopping early: --max-minutes, --patience and --target-fd.

The last two read the scores on disk, so a resumed run decides as an uninterrupted one would.
"""

from typing import Any

from gantrain.loop.active_run import Run
from gantrain.loop.callbacks.base import Callback
from gantrain.reporting.scorecard import format_score
from gantrain.runtime.console import pluralize


class TimeLimit(Callback):
    def __init__(self, minutes: float) -> None:
        self._seconds, self._has_trained = 60 * minutes, False

    def on_step(self, run: Run, metrics: dict[str, float]) -> None:
        self._has_trained = True
        self._check(run)

    def on_score(self, run: Run, score: dict[str, Any]) -> None:
        self._check(run)

    def _check(self, run: Run) -> None:
        if self._has_trained and run.elapsed_seconds >= self._seconds:
            run.stop()


class Patience(Callback):
    def __init__(self, patience: int) -> None:
        self._patience = patience

    def on_start(self, run: Run) -> None:
        self._check(run)

    def on_score(self, run: Run, score: dict[str, Any]) -> None:
        self._check(run)

    def _check(self, run: Run) -> None:
        # By step, because going back or swapping saves the same generator a second time.
        scores = list({score["step"]: score for score in run.scores}.values())
        if not scores or scores[-1]["step"] != run.step:
            return
        best = min(scores, key=lambda score: score["fd"])
        if (since := len(scores) - 1 - scores.index(best)) >= self._patience:
            run.stop(
                f"Stopped early: no new best in the {pluralize(since, 'score')} since checkpoint "
                f"{best['checkpoint']}. To go on, raise --patience or pass --patience none."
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
                "To go on, lower --target-fd or pass --target-fd none."
            )
