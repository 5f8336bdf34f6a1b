"""After the first few steps, says how much time and disk space the run will take."""

from gantrain.loop.active_run import Run
from gantrain.loop.callbacks.base import Callback
from gantrain.reporting.forecast import forecast
from gantrain.training.graphs import WARMING_UP

_STEPS_TIMED = 3  # The first is slow: it warms up caches and applies every lazy penalty.


class Forecast(Callback):
    def __init__(self) -> None:
        self._step_seconds: list[float] = []

    def on_step(self, run: Run, metrics: dict[str, float]) -> None:
        # Until CUDA graphs replay, a step takes several times as long as it will.
        if len(self._step_seconds) == _STEPS_TIMED or run.trainer.graph_status == WARMING_UP:
            return
        self._step_seconds.append(run.step_seconds)
        if len(self._step_seconds) == _STEPS_TIMED:
            forecast(
                run.settings,
                step=run.step,
                step_seconds=min(self._step_seconds),
                slowdown=run.slowdown,
                checkpoint_path=run.checkpoint,
                grid_path=run.folder.history.grid_path(run.checkpoint_number),
            )
