"""log.jsonl, and the progress lines that replace the bar in a pipe."""

from collections import defaultdict
from statistics import fmean

from gantrain.loop.active_run import Run
from gantrain.loop.callbacks.base import Callback
from gantrain.reporting.progress import describe_progress
from gantrain.runtime import console

_MAX_SECONDS_PER_ROW = 30.0  # so that a slow machine also shows a curve early


class Log(Callback):
    def __init__(self) -> None:
        self._metrics: dict[str, list[float]] = defaultdict(list)
        self._step_seconds: list[float] = []

    def on_step(self, run: Run, metrics: dict[str, float]) -> None:
        for name, value in metrics.items():
            self._metrics[name].append(value)
        self._step_seconds.append(run.step_seconds)
        is_overdue = sum(self._step_seconds) >= _MAX_SECONDS_PER_ROW
        if run.step % run.settings.log_every == 0 or is_overdue:
            self._write_row(run)

    def on_rollback(self, run: Run) -> None:
        self._reset()

    def _write_row(self, run: Run) -> None:
        speed = run.settings.images_per_step / fmean(self._step_seconds)
        row = {
            "step": run.step,
            "images": run.images_seen,
            "seconds": run.seconds,
            "aug_prob": run.trainer.augmentation.prob,
            **{name: fmean(values) for name, values in self._metrics.items()},
            "images_per_second": speed,
        }
        self._reset()
        if not console.is_interactive():
            progress = describe_progress(row, speed, run.seconds_left)
            console.info(f"step {run.step}/{run.settings.num_train_steps}: {progress}")
        run.folder.history.log(row)
        run.notify("on_log", row)

    def _reset(self) -> None:
        self._metrics.clear()
        self._step_seconds.clear()
