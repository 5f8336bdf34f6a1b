"""Tells other programs, such as the studio, how far the run is and how it ended."""

import signal
from pathlib import Path

from gantrain.errors import GantrainError, Stopped
from gantrain.loop.active_run import Run
from gantrain.loop.callbacks.base import Callback
from gantrain.runs.status import Heartbeat, RunStatus, State


class Status(Callback):
    def __init__(self) -> None:
        self._heartbeat: Heartbeat | None = None

    def on_start(self, run: Run) -> None:
        last = run.folder.last_status()
        if not (run.is_finished and last and (last.state, last.step) == ("finished", run.step)):
            self._heartbeat = Heartbeat(run.folder.checkpoints.folder, _status(run))

    def on_step(self, run: Run, metrics: dict[str, float]) -> None:
        self._update(run)

    def on_checkpoint(self, run: Run, path: Path) -> None:
        self._update(run)

    def on_end(self, run: Run) -> None:
        self._update(run)
        if self._heartbeat:
            self._heartbeat.stop(*_ending(run))

    def _update(self, run: Run) -> None:
        if self._heartbeat:
            self._heartbeat.folder = run.folder.checkpoints.folder  # It may have been renamed.
            self._heartbeat.status = _status(run)


def _status(run: Run) -> RunStatus:
    total, minutes = run.settings.num_train_steps, run.settings.max_minutes
    by_steps = run.step / total if total else 1.0
    by_clock = run.elapsed_seconds / (60 * minutes) if minutes else 0.0
    return RunStatus(
        step=run.step,
        total_steps=total,
        seconds_left=run.seconds_left if run.step_seconds else None,
        images_per_second=run.images_per_second or None,
        saved_step=run.checkpointer.saved_step,
        progress=min(1.0, max(by_steps, by_clock)),
    )


def _ending(run: Run) -> tuple[State, str]:
    if isinstance(error := run.error, Stopped):
        return "stopped", "it was interrupted twice"
    if error:
        text = str(error) if isinstance(error, GantrainError) else repr(error)
        return "failed", text.partition("\n")[0]
    if run.is_finished:
        return "finished", "it reached its last step"
    if number := run.signal_number:
        return "stopped", "Ctrl-C" if number == signal.SIGINT else signal.Signals(number).name
    if run.is_out_of_time:
        return "finished", "its time was up"
    return "finished", "it was stopped early"
