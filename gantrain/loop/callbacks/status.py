"""Tells other programs, such as the studio, that the run is training and how far it is."""

from gantrain.loop.active_run import Run
from gantrain.loop.callbacks.base import Callback
from gantrain.runs.status import Heartbeat, RunStatus


class Status(Callback):
    def on_start(self, run: Run) -> None:
        status = RunStatus(run.step, run.settings.num_train_steps)
        self._heartbeat = Heartbeat(run.folder.checkpoints.folder, status)

    def on_step(self, run: Run, metrics: dict[str, float]) -> None:
        total = run.settings.num_train_steps
        self._heartbeat.status = RunStatus(run.step, total, run.seconds_left, run.images_per_second)

    def on_end(self, run: Run) -> None:
        self._heartbeat.stop()
