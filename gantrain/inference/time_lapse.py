"""A run's previews, as a video."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from gantrain.errors import UsageError, setting
from gantrain.inference.arrangement import Timing
from gantrain.inference.pictures import to_array
from gantrain.inference.video import VideoWriter
from gantrain.runs import checkpoint
from gantrain.runs.folder import RunFolder
from gantrain.runs.history import History
from gantrain.runtime import console


def write_time_lapse(
    run: RunFolder, out: Path, timing: Timing, *, save_frames: bool = False
) -> VideoWriter:
    writer = VideoWriter(out, fps=timing.fps, save_frames=save_frames)
    by_step = History(run.samples).previews()
    previews = [by_step[step] for step in sorted(by_step) if _is_readable(by_step[step])]
    if len(previews) < 2:
        raise UsageError(
            f"A time-lapse needs two previews, and {run.samples} has {len(previews)}. A run writes "
            f"one every {setting('evaluate_every')} steps: train on, or check {setting('name')} "
            f"and {setting('results_dir')}."
        )
    pixel_art = False
    with suppress(IndexError, UsageError):  # The previews are enough, with no checkpoint.
        newest = run.checkpoints.path(run.checkpoints.numbers()[-1])
        pixel_art = checkpoint.read_header(newest).settings["pixel_art"]
    count = timing.frame_count(len(previews))  # Previews are repeated or skipped to fill it.
    shown = [previews[round(frame * (len(previews) - 1) / (count - 1))] for frame in range(count)]
    writer.write(_frames(shown, pixel_art), count, {}, pixel_art=pixel_art)
    return writer


def _is_readable(path: Path) -> bool:
    try:
        with Image.open(path, formats=["PNG"]) as preview:
            preview.verify()
    except (OSError, SyntaxError):  # Previews are not synced to disk, so a power cut can do this.
        console.warn(f"{path} is corrupt. Skipping it.")
        return False
    return True


def _frames(previews: list[Path], pixel_art: bool) -> Iterator[np.ndarray]:
    size = None
    for path in previews:
        with Image.open(path, formats=["PNG"]) as preview:
            size = size or preview.size  # A video has one size, and a run's grids may change.
            yield to_array(preview.resize(size, Image.Resampling.NEAREST if pixel_art else None))
