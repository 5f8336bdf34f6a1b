"""log.jsonl, and the progress lines that replace the bar in a pipe."""

from collections import defaultdict
from functools import partial
from statistics import fmean

import torch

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
        if run.step % run.settings.log_every == 0 or is_overdue or run.is_ending:
            self.write_row(run)

    def on_rollback(self, run: Run) -> None:
        self._reset(run)

    def write_row(self, run: Run) -> None:
        """Of the steps since the last row, if there are any."""
        if not self._step_seconds:
            return
        speed = run.settings.images_per_step / fmean(self._step_seconds)
        row = {
            "step": run.step,
            "images": run.images_seen,
            "seconds": run.seconds,
            "aug_prob": run.trainer.augmentation.prob,
            **{name: fmean(values) for name, values in self._metrics.items()},
            "images_per_second": speed,
            "data_wait_seconds": run.data_seconds / len(self._step_seconds),
        }
        if (device := run.trainer.device).type == "cuda":
            # Reserved, because a CUDA graph's pool does not count as allocated between steps.
            row["peak_gpu_gb"] = torch.cuda.max_memory_reserved(device) / 1e9
        self._reset(run)
        if not console.is_interactive():
            progress = describe_progress(row, speed, run.seconds_left)
            console.info(f"step {run.step}/{run.settings.num_train_steps}: {progress}")
        run.writer.submit(partial(run.folder.history.log, row))
        run.notify("on_log", row)

    def _reset(self, run: Run) -> None:
        self._metrics.clear()
        self._step_seconds.clear()
        run.data_seconds = 0.0


class LastRow(Callback):
    """Logs the last step, where the cause of the end came too late for `Log` to see it."""

    def __init__(self, log: Log) -> None:
        self._log = log

    def on_end(self, run: Run) -> None:
        if run.step == run.checkpointer.saved_step:
            self._log.write_row(run)
