"""When to save: every --save-every steps, and at least every --save-minutes."""

from pathlib import Path

from gantrain.loop.active_run import Run
from gantrain.loop.callbacks.base import Callback


class PeriodicSave(Callback):
    def __init__(self) -> None:
        self._unsaved_seconds = 0.0

    def on_step(self, run: Run, metrics: dict[str, float]) -> None:
        run.folder.require_unmoved()
        settings = run.settings
        self._unsaved_seconds += run.step_seconds
        if (
            run.step % settings.save_every == 0
            or self._unsaved_seconds >= 60 * settings.save_minutes
        ):
            run.save()

    def on_checkpoint(self, run: Run, path: Path) -> None:
        self._unsaved_seconds = 0.0
        run.folder.require_unmoved()
