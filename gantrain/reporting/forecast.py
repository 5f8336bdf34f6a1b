"""An early estimate of the time and disk space that a run will take."""

import math
import shutil
from contextlib import suppress
from pathlib import Path

from gantrain.config.settings import Settings
from gantrain.errors import setting
from gantrain.runtime import console
from gantrain.runtime.console import format_duration, format_size

MAX_PREVIEW_SECONDS = 300.0  # of training between previews, whatever --evaluate-every is
_DAY_SECONDS = 86400


def forecast(
    settings: Settings,
    *,
    step: int,
    step_seconds: float,
    slowdown: float = 1.0,  # of the remaining steps, as the pictures grow
    checkpoint_path: Path,
    grid_path: Path,
) -> None:
    # A run that the clock ends may never reach its slow steps, and would then save more often.
    step_seconds = max(step_seconds, 1e-6) * (1 if settings.max_minutes else slowdown)
    seconds_left = (settings.num_train_steps - step) * step_seconds
    if seconds_left > _DAY_SECONDS and settings.max_minutes is None:
        steps_in_an_hour = max(1, int(float(f"{3600 / step_seconds:.1g}")))
        console.warn(
            f"{settings.num_train_steps:,} steps will take about {format_duration(seconds_left)} "
            "on this machine.\nCtrl-C saves, and you can go on later. For about an hour, pass "
            f"{setting('max_minutes', 60)} or {setting('num_train_steps', step + steps_in_an_hour)}"
            "."
        )

    seconds = min(seconds_left, 60 * (settings.max_minutes or math.inf), _DAY_SECONDS)
    save_seconds = min(60 * settings.save_minutes, settings.save_every * step_seconds)
    saves = math.ceil(seconds / max(save_seconds, step_seconds))
    kept = saves if isinstance(settings.keep_last, str) else min(saves, settings.keep_last)
    preview_seconds = min(MAX_PREVIEW_SECONDS, settings.evaluate_every * step_seconds)
    grids = saves + seconds / max(preview_seconds, step_seconds)
    with suppress(OSError):  # The user may have deleted the files already.
        checkpoint_bytes = checkpoint_path.stat().st_size
        needed = max(kept, 1) * checkpoint_bytes + grids * grid_path.stat().st_size
        period = "A day of training" if seconds == _DAY_SECONDS else "This run"
        console.info(f"{period} writes about {format_size(needed)}.")
        if needed + checkpoint_bytes > (free := shutil.disk_usage(checkpoint_path).free):
            prune = f"{setting('keep_last', 5)}, or " * (settings.keep_last == "all")
            console.warn(
                f"Only {format_size(free)} is free in {checkpoint_path.parent}. "
                f"Free some, or pass {prune}another {setting('models_dir')}."
            )
