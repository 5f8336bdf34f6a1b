"""When to save, and whether training waits for it."""

from pathlib import Path

from gantrain.loop.active_run import Run
from gantrain.loop.callbacks.base import Callback


class PeriodicSave(Callback):
    def __init__(self) -> None:
        self._first_unsaved_at: float | None = None

    def on_step(self, run: Run, metrics: dict[str, float]) -> None:
        run.folder.require_unmoved()
        # Counted from the first unsaved step, so that a slow score does not bring on a save.
        if self._first_unsaved_at is None:
            self._first_unsaved_at = run.elapsed_seconds - run.step_seconds
        minutes = (run.elapsed_seconds - self._first_unsaved_at) / 60
        if run.step % run.settings.save_every == 0 or minutes >= run.settings.save_minutes:
            run.save()

    def on_checkpoint(self, run: Run, path: Path) -> None:
        self._first_unsaved_at = None
        run.folder.require_unmoved()


class WriteInBackground(Callback):
    """Left out if a user's hook is told of files, because it may expect to find them."""

    def on_start(self, run: Run) -> None:
        run.writer.in_background = True
