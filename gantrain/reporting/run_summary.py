"""All that a run's folders tell of the branch that it is on, read without torch."""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from gantrain.config.command_line import resume_command
from gantrain.config.location import RunLocation
from gantrain.config.settings import Settings
from gantrain.runs import checkpoint
from gantrain.runs.checkpoint import DamagedCheckpoint, Header
from gantrain.runs.folder import RunFolder
from gantrain.runs.history import History
from gantrain.runs.scores import Series, rows_of


class RunSummary:
    def __init__(self, place: RunLocation, events: list[dict[str, Any]] | None = None) -> None:
        """A run in progress passes its `events`, of which the newest are in no checkpoint yet."""
        folder = RunFolder(place)
        self.name, self._place = place.name, place
        self.checkpoints, self.history = folder.checkpoints, History(folder.samples)
        self.header = self._newest_header()
        self.events = self.header.events if events is None else events
        self.steps = {number: link.step for number, link in self.checkpoints.lineage().items()}
        self.branch = [number for number in self.checkpoints.branch() if number in self.steps]
        self.all_series = self.checkpoints.scores.all_series(self.branch)
        self.series: Series = self.all_series[0] if self.all_series else {}
        self.best = next(iter(self.checkpoints.ranking()), None)

    def _newest_header(self) -> Header:
        for number in reversed(self.checkpoints.branch()):
            with suppress(DamagedCheckpoint):
                return checkpoint.read_header(self.checkpoints.path(number))
        return self.checkpoints.load().checkpoint.header  # It says what is wrong.

    def setting(self, name: str) -> Any:
        return self.header.settings.get(name, getattr(Settings, name, None))

    @cached_property
    def log(self) -> list[dict[str, float]]:
        return [
            {name: value for name, value in row.items() if _is_finite(value)}
            for row in rows_of(self.history.log_path)
        ]

    @property
    def position(self) -> dict[str, float]:
        """The step, images and seconds reached, which the log may know better."""
        header = self.header
        saved = {"step": header.step, "images": header.images_seen, "seconds": header.seconds}
        return saved | self.log[-1] if self.log and self.log[-1]["step"] > header.step else saved

    def curve(self, name: str) -> list[tuple[float, float]]:
        return [(row["step"], row[name]) for row in self.log if name in row]

    def grids(self) -> dict[int, Path]:
        """Previews and checkpoints' grids, by step. They all show the same latents."""
        saved = ((self.steps[number], self.history.grid_path(number)) for number in self.branch)
        grids = {step: path for step, path in saved if path.is_file()} | self.history.previews()
        return dict(sorted(grids.items()))

    def command(self, word: str = "", /, **flags: Any) -> str:
        """A command on this run, as the user would type it."""
        place = {"name": self.name, **dict(self._other_folders())}
        return resume_command(place, **flags).replace("gantrain", f"gantrain {word}".strip(), 1)

    def _other_folders(self) -> Iterator[tuple[str, str]]:
        for name in ("models_dir", "results_dir"):
            if (folder := getattr(self._place, name)) != getattr(RunLocation, name):
                yield name, folder


def _is_finite(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < math.inf
