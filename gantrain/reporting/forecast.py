"""Early word of what a run will cost in time and disk."""

import shutil
from contextlib import suppress
from pathlib import Path

from gantrain.config.settings import Settings
from gantrain.runtime import console
from gantrain.runtime.console import format_duration, format_size

_DAY_SECONDS = 86400


def forecast(
    settings: Settings, *, step: int, step_seconds: float, checkpoint_path: Path, grid_path: Path
) -> None:
    step_seconds = max(step_seconds, 1e-6)
    seconds_left = (settings.num_train_steps - step) * step_seconds
    if seconds_left > _DAY_SECONDS and settings.max_minutes is None:
        steps_in_an_hour = max(1, int(float(f"{3600 / step_seconds:.1g}")))
        smaller = " A new run at --image-size 64 learns sooner." * (settings.image_size > 64)
        console.warn(
            f"{settings.num_train_steps:,} steps will take about {format_duration(seconds_left)} "
            "on this machine.\nCtrl-C saves, and you can go on later. For about an hour, pass "
            f"--max-minutes 60 or --num-train-steps {step + steps_in_an_hour}.{smaller}"
        )

    with suppress(OSError):  # The user may have tidied the files away already.
        save_seconds = min(60 * settings.save_minutes, settings.save_every * step_seconds)
        sizes = checkpoint_path.stat().st_size, grid_path.stat().st_size

        def disk_bytes(seconds: float) -> float:
            saves = seconds / max(save_seconds, step_seconds)
            kept = saves if isinstance(settings.keep_last, str) else min(saves, settings.keep_last)
            previews = seconds / (settings.evaluate_every * step_seconds)
            return kept * sizes[0] + (saves + previews) * sizes[1]

        console.info(f"A day of training writes about {format_size(disk_bytes(_DAY_SECONDS))}.")
        needed = disk_bytes(min(seconds_left, _DAY_SECONDS)) + sizes[0]
        if needed > (free := shutil.disk_usage(checkpoint_path).free):
            console.warn(
                f"Only {format_size(free)} is free in {checkpoint_path.parent}. "
                "Pass --keep-last 5, or another --models-dir."
            )
