"""After the first few steps, says how much time and disk space the run will take."""

from gantrain.loop.active_run import Run
from gantrain.loop.callbacks.base import Callback
from gantrain.reporting.forecast import forecast

_STEPS_TIMED = 3  # The first is slow: it warms up caches and applies every lazy penalty.


class Forecast(Callback):
    def __init__(self) -> None:
        self._step_seconds: list[float] = []

    def on_step(self, run: Run, metrics: dict[str, float]) -> None:
        if len(self._step_seconds) == _STEPS_TIMED:
            return
        self._step_seconds.append(run.step_seconds)
        if len(self._step_seconds) == _STEPS_TIMED:
            forecast(
                run.settings,
                step=run.step,
                step_seconds=min(self._step_seconds) * run.slowdown,
                checkpoint_path=run.checkpoint,
                grid_path=run.folder.history.grid_path(run.checkpoint_number),
            )
