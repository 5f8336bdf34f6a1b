"""The base class of every callback."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gantrain.loop.active_run import Run


class Callback:
    """Override the hooks that you need, and pass an instance to `train(callbacks=[...])`.

    Hooks run on rank 0 only. If one raises, the run is saved and `train` raises that exception.
    """

    def on_start(self, run: Run) -> None:
        """Before the first step of this call. A resumed run starts at `run.step`."""

    def on_step(self, run: Run, metrics: dict[str, float]) -> None:
        """After each step, with its losses averaged over all ranks."""

    def on_log(self, run: Run, row: dict[str, float]) -> None:
        """After a row was added to log.jsonl."""

    def on_preview(self, run: Run, path: Path) -> None:
        """After a grid of samples was written, as a preview or for a checkpoint."""

    def on_checkpoint(self, run: Run, path: Path) -> None:
        """After new steps were saved."""

    def on_score(self, run: Run, score: dict[str, Any]) -> None:
        """After a checkpoint was scored. If a callback overrides this, every checkpoint is."""

    def on_rollback(self, run: Run) -> None:
        """After NaNs sent the run back to its last checkpoint, so that steps will repeat."""

    def on_end(self, run: Run) -> None:
        """Last of all, however training ended. `run.error` is set if it failed."""
