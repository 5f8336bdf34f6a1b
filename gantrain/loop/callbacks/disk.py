"""Stops the run while its disk still has room for a checkpoint, so that no step is lost."""

import math
import shutil
from contextlib import suppress
from pathlib import Path

from gantrain.errors import setting
from gantrain.loop.active_run import Run
from gantrain.loop.callbacks.base import Callback
from gantrain.runtime.console import format_size
from gantrain.runtime.files import DiskFull

_CHECK_SECONDS = 1.0
_REPORT_BYTES = 100_000
_PLENTY = 4  # times what is needed, which also covers the files that are still being written


class DiskSpace(Callback):
    def __init__(self) -> None:
        self._due_at = 0.0

    def on_start(self, run: Run) -> None:
        # With room for one more preview, for the last grid, and for the report to grow.
        grid_bytes = _size(run.folder.history.grid_path(run.checkpoint_number))
        self._save_bytes = _size(run.checkpoint) + 4 * grid_bytes + _REPORT_BYTES
        self._check(run)

    def on_step(self, run: Run, metrics: dict[str, float]) -> None:
        if run.elapsed_seconds >= self._due_at:
            self._check(run)

    def on_preview(self, run: Run, path: Path) -> None:
        self._check(run)  # Each checkpoint has one too.

    def _check(self, run: Run) -> None:
        checkpoints, keep_last = run.folder.checkpoints, run.settings.keep_last
        needed = self._save_bytes
        if run.is_ending or _free_bytes(checkpoints.folder) >= _PLENTY * needed:
            self._due_at = run.elapsed_seconds + _CHECK_SECONDS
            return
        self._due_at = 0.0
        run.writer.flush()
        room = free = _free_bytes(checkpoints.folder)
        if free < needed and isinstance(keep_last, int):  # A save prunes first if it has to.
            room += sum(map(_size, checkpoints.expendable(max(1, keep_last - 1))))
        if room < needed:
            cure = f" or pass {setting('keep_last', 1)}," * (keep_last != 1)
            raise DiskFull(
                f"The disk of {checkpoints.folder} is nearly full, so the run stopped: a save "
                f"takes {format_size(needed)}, and {format_size(free)} were free.\n"
                f"Free some space,{cure} and run the command again."
            )


def _free_bytes(folder: Path) -> float:
    with suppress(OSError):
        if (usage := shutil.disk_usage(folder)).total:  # Some cloud drives report only zeros.
            return usage.free
    return math.inf


def _size(path: Path) -> int:
    with suppress(OSError):
        return path.stat().st_size
    return 0
