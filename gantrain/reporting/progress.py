"""Training progress in a few words, for the bar on a terminal and the lines in a pipe."""

from collections.abc import Mapping

from tqdm import tqdm

from gantrain.config.settings import Settings
from gantrain.runtime import console


def training_bar(settings: Settings, step: int) -> tqdm:
    # Not tqdm's own estimate of the time left, which knows nothing of --max-minutes.
    layout = "{desc} {percentage:3.0f}%|{bar}| {n}/{total}{postfix}"
    total = max(settings.num_train_steps, step)
    return console.progress_bar(settings.name, total, "step", initial=step, bar_format=layout)


def describe_progress(
    metrics: Mapping[str, float], images_per_second: float, seconds_left: float
) -> str:
    return (
        f"G {metrics['generator_loss']:.2f}, D {metrics['discriminator_loss']:.2f}, "
        f"{images_per_second:.1f} images/s, {console.format_duration(seconds_left)} left"
    )
