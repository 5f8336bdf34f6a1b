"""Grids of samples: previews, and one for each checkpoint. Also the grid of real pictures."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np

from gantrain.data.stats import SKIPPED_FILE
from gantrain.inference.pairs import pair_grid
from gantrain.inference.pictures import for_display, grid, grid_side, png
from gantrain.inference.sampler import Sampler
from gantrain.loop.active_run import Run
from gantrain.loop.callbacks.base import Callback
from gantrain.reporting.forecast import MAX_PREVIEW_SECONDS
from gantrain.runtime import console
from gantrain.runtime.files import write_atomically

_FIRST_PREVIEW_SECONDS = 30.0


class Previews(Callback):
    def __init__(self) -> None:
        # A step and its PNG, since a preview and a save may share a step.
        self._cached: tuple[int, Callable[[], bytes]] | None = None
        self._due_at = 0.0  # in seconds of training

    def on_start(self, run: Run) -> None:
        self._write_reals(run)
        if not (path := _checkpoint_grid(run)).exists():
            self._write_samples(run, path)
        self._schedule_next(run)

    def on_step(self, run: Run, metrics: dict[str, float]) -> None:
        if run.step % run.settings.evaluate_every == 0 or run.seconds >= self._due_at:
            self._write_samples(run, path := run.folder.history.preview_path(run.step))
            run.notify("on_preview", path)

    def on_checkpoint(self, run: Run, path: Path) -> None:
        grid_path = run.folder.history.grid_path(run.checkpointer.announced_number)
        self._write_samples(run, grid_path, only_if_saved=True)
        run.notify("on_preview", grid_path)

    def on_rollback(self, run: Run) -> None:
        self._cached = None
        self._schedule_next(run)

    def on_end(self, run: Run) -> None:
        if (path := _checkpoint_grid(run)).exists():
            console.info(f"Its pictures: {path}")

    def _schedule_next(self, run: Run) -> None:
        """After 30 s, 1, 2 and 4 minutes and so on, since pictures change fastest at the start."""
        gap = min(max(run.seconds, _FIRST_PREVIEW_SECONDS), MAX_PREVIEW_SECONDS)
        self._due_at = run.seconds + gap

    def _write_samples(self, run: Run, path: Path, *, only_if_saved: bool = False) -> None:
        if not self._cached or self._cached[0] != run.step:
            preview = _grid(run, run.sampler())
            self._cached = run.step, cache(lambda: png(preview))
        step, encode = self._cached

        def write() -> None:
            if run.checkpointer.saved_step == step or not only_if_saved:
                run.folder.mark()  # The user may have deleted the folder.
                write_atomically(path, encode(), durable=False)

        run.writer.submit(write)
        self._schedule_next(run)

    def _write_reals(self, run: Run) -> None:
        write_atomically(run.folder.history.reals_path, png(_grid(run, None)), durable=False)
        if skipped := run.loader.catalog.stats.skipped:
            lines = "".join(f"{line}\n" for line in sorted(skipped))
            content = lines.encode(errors="backslashreplace")
            write_atomically(run.folder.samples / SKIPPED_FILE, content, durable=False)


def _grid(run: Run, sampler: Sampler | None) -> np.ndarray:
    """Of samples, or without a sampler of real pictures."""
    settings, side = run.settings, grid_side(run.settings.image_size)
    if pairs := run.loader.shown_pairs:
        side = settings.num_image_tiles or side
        return pair_grid(pairs, side, sampler, settings.trunc_psi, pixel_art=settings.pixel_art)
    if sampler:
        return sampler.preview(settings.num_image_tiles, settings.trunc_psi)
    reals = run.loader.batch(range(side**2), read_ahead=False).pixels
    return grid([for_display(real, pixel_art=settings.pixel_art) for real in reals])


def _checkpoint_grid(run: Run) -> Path:
    return run.folder.history.grid_path(run.checkpoint_number)
