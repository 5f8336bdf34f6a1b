"""The progress of training: a bar on a terminal, and plain lines in a pipe."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Self

from gantrain.config.settings import Settings
from gantrain.runtime import console


class ProgressDisplay:
    def __init__(self, settings: Settings, step: int) -> None:
        self._settings, self._step = settings, step
        self._interval: dict[str, list[float]] = defaultdict(list)
        self._interval_seconds: list[float] = []
        self._bar = console.progress_bar(
            settings.name,
            max(settings.num_train_steps, step),
            "step",
            initial=step,
            smoothing=0.05,
            bar_format="{desc} {percentage:3.0f}%|{bar}| {n}/{total}, {remaining} left{postfix}",
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._bar.close()

    def advance(self, step: int, means: Mapping[str, float], seconds: float) -> None:
        for name, value in means.items():
            self._interval[name].append(value)
        self._interval_seconds.append(seconds)
        speed = self._settings.images_per_step / max(seconds, 1e-9)
        self._bar.set_postfix_str(_in_brief({**means, "images_per_second": speed}), refresh=False)
        self._bar.update(step - self._step)
        self._step = step

    def close_interval(self) -> dict[str, float]:
        """The means since the last call, for the log. A pipe is told them."""
        if not self._interval_seconds:
            return {}
        step_seconds = max(sum(self._interval_seconds) / len(self._interval_seconds), 1e-9)
        means = {name: sum(values) / len(values) for name, values in self._interval.items()}
        means["images_per_second"] = self._settings.images_per_step / step_seconds
        self._interval.clear()
        self._interval_seconds.clear()
        if not console.is_interactive():
            total = self._settings.num_train_steps
            left = console.format_duration((total - self._step) * step_seconds)
            console.info(f"step {self._step}/{total}: {_in_brief(means)}, {left} left")
        return means


def _in_brief(means: Mapping[str, float]) -> str:
    return (
        f"G {means['generator_loss']:.2f}, D {means['discriminator_loss']:.2f}, "
        f"{means['images_per_second']:.1f} images/s"
    )
