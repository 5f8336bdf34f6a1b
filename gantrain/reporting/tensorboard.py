"""A run as a TensorBoard event file.

The file is rebuilt from the run's own files whenever the run starts or goes back. So it has no
step twice, and none from an abandoned branch.
"""

import importlib.util
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from gantrain.config.flags import MODEL, TRAINING
from gantrain.config.settings import Settings
from gantrain.errors import UsageError, flag_name, format_value, install_command
from gantrain.reporting.run_summary import RunSummary
from gantrain.reporting.thumbnails import subsample, thumbnail
from gantrain.runs.scores import NUMBERS, Score
from gantrain.runtime.files import delete, replace, unused_path, writing

_SUFFIX = ".gantrain"  # Event files without it belong to another program.
_MAX_OLD_GRIDS = 10  # as many as TensorBoard shows


def tensorboard_folder(settings: Settings) -> Path | None:
    if settings.tensorboard_dir:
        return Path(settings.tensorboard_dir, settings.name)
    return Path(settings.results_dir, settings.name, "tensorboard") if settings.log else None


class EventFile:
    """Not SummaryWriter, whose background thread fails on a deleted folder or a non-UTF-8 path."""

    def __init__(self, folder: Path) -> None:
        if not importlib.util.find_spec("tensorboard"):
            raise UsageError(f"To log to TensorBoard, {install_command('tensorboard')}.")
        self._folder = folder
        self._path = self._new_path()
        self._pixel_art = False
        self._samples_step: int | None = None

    def exists(self) -> bool:
        return self._path.is_file()

    def move_old_run(self) -> None:
        """Move the events of an earlier run by this name to a sibling folder."""
        with writing(self._folder):
            aside = unused_path(self._folder.with_name(f"{self._folder.name}-old"))
            for path in self._own_files():
                aside.mkdir(exist_ok=True)
                replace(path, aside / path.name)

    def rewrite(self, run: RunSummary, settings: Settings) -> None:
        with writing(self._folder):
            for path in self._own_files():
                delete(path)
            self._folder.mkdir(parents=True, exist_ok=True)
        self._path, self._pixel_art, self._samples_step = self._new_path(), run.pixel_art, None
        self._write(0, file_version="brain.Event:2")
        self._write(0, session_log={"status": "START"})  # An open TensorBoard drops older events.
        self._add_settings(settings)
        self._add_picture("reals", 0, run.history.reals_path)
        started = time.time() - run.position["seconds"]
        for row in run.log:
            self.add_row(row, started + row.get("seconds", 0))
        for series in run.board.all_series:
            for step, score in {run.steps[n]: score for n, score in series.items()}.items():
                self.add_scores(step, [score])
        for step, path in subsample(list(run.grids().items()), _MAX_OLD_GRIDS):
            self.add_samples(step, path)

    def add_row(self, row: Mapping[str, float], wall_time: float | None = None) -> None:
        scalars = {f"training/{name}": value for name, value in row.items() if name != "step"}
        self._add_scalars(int(row["step"]), scalars, wall_time)

    def add_scores(self, step: int, scores: Iterable[Score]) -> None:
        for score in scores:
            tags = {name: f"{score.label(name)}/{score.description}" for name in NUMBERS}
            self._add_scalars(step, {tag: getattr(score, name) for name, tag in tags.items()})

    def add_samples(self, step: int, path: Path) -> None:
        if step != self._samples_step:  # A preview and a save may share a step.
            self._samples_step = step
            self._add_picture("samples", step, path)

    def _add_scalars(
        self, step: int, scalars: Mapping[str, float], wall_time: float | None = None
    ) -> None:
        values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
        self._write(step, wall_time, summary={"value": values})

    def _add_picture(self, tag: str, step: int, path: Path) -> None:
        # A thumbnail, because TensorBoard checksums every byte in Python.
        if small := thumbnail(path, pixel_art=self._pixel_art):
            size = {"width": small.width, "height": small.height}
            image = {"encoded_image_string": small.content, **size}
            self._write(step, summary={"value": [{"tag": tag, "image": image}]})

    def _add_settings(self, settings: Settings) -> None:
        stored = settings.of_kind(MODEL, TRAINING).items()
        text = "\n".join(f"    {flag_name(name)} {format_value(value)}" for name, value in stored)
        value = {
            "tag": "settings/text_summary",
            "metadata": {"plugin_data": {"plugin_name": "text"}},
            "tensor": {"dtype": "DT_STRING", "string_val": [text.encode(errors="replace")]},
        }
        self._write(0, summary={"value": [value]})

    def _write(self, step: int, wall_time: float | None = None, **content: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        event = Event(step=step, wall_time=wall_time or time.time(), **content)
        with writing(self._folder), self._path.open("ab") as file:
            RecordWriter(file).write(event.SerializeToString())

    def _new_path(self) -> Path:
        seconds, nanoseconds = divmod(time.time_ns(), 10**9)  # TensorBoard reads in name order.
        return self._folder / f"events.out.tfevents.{seconds}.{nanoseconds:09}{_SUFFIX}"

    def _own_files(self) -> list[Path]:
        return list(self._folder.glob(f"events.out.tfevents.*{_SUFFIX}"))
