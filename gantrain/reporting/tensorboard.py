"""TensorBoard's view of a run.

Its events mirror the run's own files, and are written afresh whenever the run starts or goes back.
So no step is there twice, and none is left of an abandoned branch.
"""

import importlib.util
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gantrain.config.flags import flag_name, format_value
from gantrain.config.settings import Settings
from gantrain.errors import UsageError, install_command
from gantrain.reporting.run_summary import RunSummary
from gantrain.reporting.thumbnails import spread, thumbnail
from gantrain.runs.scores import NUMBERS, Score
from gantrain.runtime.files import unused_path, writing

_SUFFIX = ".gantrain"  # Files without it are somebody else's.
_MOST_OLD_GRIDS = 10  # as many as TensorBoard shows


def board_folder(settings: Settings) -> Path | None:
    if settings.tensorboard_dir:
        return Path(settings.tensorboard_dir, settings.name)
    return Path(settings.results_dir, settings.name, "tensorboard") if settings.log else None


class Board:
    def __init__(self, folder: Path) -> None:
        if not importlib.util.find_spec("tensorboard"):
            raise UsageError(f"To write for TensorBoard, {install_command('tensorboard')}.")
        self.folder = folder
        self._writer: Any = None
        self._pictured_step: int | None = None

    def keep_old_run(self) -> None:
        """Move the events of an earlier run by this name to a folder beside this one."""
        with writing(self.folder):
            aside = unused_path(self.folder.with_name(f"{self.folder.name}-old"))
            for path in self._own_files():
                aside.mkdir(exist_ok=True)
                path.rename(aside / path.name)

    def mirror(self, story: RunSummary, settings: Mapping[str, Any]) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self.close()
        with writing(self.folder):
            for path in self._own_files():
                path.unlink()
            # A TensorBoard that is open forgets what it has read from purge_step on.
            self._writer = SummaryWriter(
                str(self.folder), purge_step=0, flush_secs=10, filename_suffix=_SUFFIX
            )
        lines = (f"    {flag_name(name)} {format_value(value)}" for name, value in settings.items())
        self._writer.add_text("settings", "\n".join(lines).encode(errors="replace").decode(), 0)
        self.picture("reals", 0, story.history.reals_path)
        began = time.time() - story.position["seconds"]
        for row in story.log:
            self.log(row, began + row.get("seconds", 0))
        for series in story.all_series:
            for step, score in {story.steps[n]: score for n, score in series.items()}.items():
                self.score(step, score)
        self._pictured_step = None
        for step, path in spread(list(story.grids().items()), _MOST_OLD_GRIDS):
            self.samples(step, path)

    def log(self, row: Mapping[str, float], when: float | None = None) -> None:
        with writing(self.folder):
            for name in row.keys() - {"step"}:
                self._writer.add_scalar(f"training/{name}", row[name], row["step"], when)

    def score(self, step: int, score: Score) -> None:
        with writing(self.folder):
            for name in NUMBERS:
                self._writer.add_scalar(
                    f"{score.label(name)}/{score.method_in_words}", getattr(score, name), step
                )

    def samples(self, step: int, path: Path) -> None:
        if step != self._pictured_step:  # A preview and a save may fall on one step.
            self._pictured_step = step
            self.picture("samples", step, path)

    def picture(self, tag: str, step: int, path: Path) -> None:
        from tensorboard.compat.proto.summary_pb2 import Summary

        # Not add_image: its PNG is ten times the size, and every byte is checksummed in Python.
        if small := thumbnail(path):
            image = Summary.Image(
                width=small.width, height=small.height, encoded_image_string=small.jpeg
            )
            with writing(self.folder):
                summary = Summary(value=[Summary.Value(tag=tag, image=image)])
                self._writer.file_writer.add_summary(summary, step)

    def close(self) -> None:
        writer, self._writer = self._writer, None
        if writer:
            with writing(self.folder):
                writer.close()

    def _own_files(self) -> list[Path]:
        return list(self.folder.glob(f"events.out.tfevents.*{_SUFFIX}"))
