"""A run's previews, as the frames of a film."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from gantrain.errors import UsageError
from gantrain.runs.history import History
from gantrain.runtime import console


def previews_in(samples: Path) -> list[Path]:
    by_step = History(samples).previews()
    if len(by_step) < 2:
        raise UsageError(
            f"A time-lapse needs two previews, and {samples} has {len(by_step)}. A run draws one "
            "every --evaluate-every steps: train on, or check --name and --results-dir."
        )
    return [by_step[step] for step in sorted(by_step)]


def frames_of(previews: Iterable[Path]) -> Iterator[np.ndarray]:
    size = None
    for path in previews:
        try:
            with Image.open(path, formats=["PNG"]) as preview:
                size = size or preview.size  # A film has one size, and grids may change theirs.
                frame = np.atleast_3d(np.asarray(preview.resize(size)))
        except (OSError, SyntaxError):  # Previews are not made to outlive a power cut.
            console.warn(f"{path} is damaged. Skipping it.")
            continue
        yield frame
    if not size:
        raise UsageError("None of the previews can be read. Train on, to draw new ones.")
