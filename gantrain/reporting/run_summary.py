"""A run's current branch as its folders describe it, read without torch."""

import math
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from gantrain.config.location import RunLocation
from gantrain.config.settings import Settings
from gantrain.errors import as_flags, command, spell
from gantrain.runs import checkpoint
from gantrain.runs.checkpoint import DamagedCheckpoint, Header
from gantrain.runs.folder import RunFolder
from gantrain.runs.scores import Series


class RunSummary:
    def __init__(
        self,
        location: RunLocation,
        events: list[dict[str, Any]] | None = None,
        *,
        is_training: bool | None = None,
    ) -> None:
        """A run in progress passes its `events`, as the newest are in no checkpoint yet."""
        folder = RunFolder(location)
        self.name, self._location = location.name, location
        self.checkpoints, self.history = folder.checkpoints, folder.history
        self.header = self._newest_header()
        self.settings = self.header.settings
        self.events = self.header.events if events is None else events
        self.steps = {number: link.step for number, link in self.checkpoints.lineage().items()}
        self.branch = [number for number in self.checkpoints.branch() if number in self.steps]
        self.board = self.checkpoints.scoreboard()
        self.series, self.best = self.board.series, self.board.best
        self.is_training = _is_training(folder) if is_training is None else is_training

    def _newest_header(self) -> Header:
        for number in reversed(self.checkpoints.branch()):
            with suppress(DamagedCheckpoint):
                return checkpoint.read_header(self.checkpoints.path(number))
        return self.checkpoints.load().checkpoint.header  # This raises the right error.

    def setting(self, name: str) -> Any:
        return self.settings.get(name, getattr(Settings, name, None))

    @property
    def pixel_art(self) -> bool:
        return bool(self.settings.get("pixel_art"))

    @cached_property
    def log(self) -> list[dict[str, float]]:
        return [
            {name: value for name, value in row.items() if _is_finite(value)}
            for row in self.history.rows()
        ]

    @property
    def position(self) -> dict[str, float]:
        """The step, images and seconds reached. The log may be ahead of the last checkpoint."""
        header = self.header
        saved = {"step": header.step, "images": header.images_seen, "seconds": header.seconds}
        return saved | self.log[-1] if self.log and self.log[-1]["step"] > header.step else saved

    def curve(self, name: str) -> list[tuple[float, float]]:
        return [(row["step"], row[name]) for row in self.log if name in row]

    def score_curve(self, name: str, series: Series) -> list[tuple[float, float]]:
        return [(self.steps[number], getattr(score, name)) for number, score in series.items()]

    def grids(self) -> dict[int, Path]:
        """Previews and checkpoints' grids, by step. They all show the same latents."""
        saved = ((self.steps[number], self.history.grid_path(number)) for number in self.branch)
        grids = {step: path for step, path in saved if path.is_file()} | self.history.previews()
        return dict(sorted(grids.items()))

    def command(self, verb: str, /, **flags: Any) -> str:
        """A command on this run, as the user would type it."""
        location = {"name": self.name} | {
            name: _relative(folder)
            for name in ("models_dir", "results_dir")
            if (folder := getattr(self._location, name)) != getattr(RunLocation, name)
        }
        return spell(command(verb, **location, **flags), as_flags)


def _is_training(folder: RunFolder) -> bool:
    return (status := folder.last_status()) is not None and status.state == "training"


def _relative(folder: str) -> str:
    """Where that means the same, so that a report that is shared shows no home folder."""
    path = Path(folder)
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else folder


def _is_finite(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < math.inf
