"""Finding the runs in a folder, and reading each again when it has changed."""

import os
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gantrain.config.location import RunLocation
from gantrain.errors import GantrainError, UsageError, as_flags, command, spell
from gantrain.reporting.run_summary import RunSummary
from gantrain.runs.checkpoints import run_names
from gantrain.runs.folder import RunFolder
from gantrain.runs.status import RunStatus
from gantrain.studio.files import NotFound, modified, read_inside
from gantrain.studio.run_view import RunView
from gantrain.studio.wording import error_message

_ORDER = {"training": -1, "unreadable": 1}
_CARD_KEYS = (
    *("name", "state", "message", "position", "progress", "time_left"),
    *("checkpoint", "best", "leader", "score", "cover", "pixel_art", "warning_count"),
)
# A long log is slow to read. It is read again only when that costs under this share of a core.
_MAX_CPU_SHARE = 0.015


@dataclass
class _Snapshot:
    view: RunView | str  # or why the run cannot be read
    is_training: bool
    file_times: list[int]
    kept_until: float


class Runs:
    def __init__(self, models_dir: str, results_dir: str) -> None:
        self._folders: dict[str, Any] = {"models_dir": models_dir, "results_dir": results_dir}
        self._snapshots: dict[str, _Snapshot] = {}
        self._lock = threading.Lock()

    def locations(self) -> dict[str, RunLocation]:
        """Of the runs that have a checkpoint."""
        return self._by_page_name(run_names(self._folders["models_dir"]))

    def locations_with_saved(self) -> dict[str, RunLocation]:
        """Also of those of which only the stars and saved latents are left."""
        folders = Path(self._folders["results_dir"]).glob("*/studio")
        return self._by_page_name(folder.parent.name for folder in folders) | self.locations()

    def _by_page_name(self, names: Iterable[str]) -> dict[str, RunLocation]:
        """The page's name for a run is valid text, even if the folder's is not."""
        return {
            os.fsencode(name).decode(errors="replace"): RunLocation(name=name, **self._folders)
            for name in names
        }

    def location(self, name: str) -> RunLocation:
        return self._look_up(name, self.locations())

    def folder(self, name: str) -> RunFolder:
        return RunFolder(self.location(name))

    def samples(self, name: str) -> Path:
        return RunFolder(self._look_up(name, self.locations_with_saved())).samples

    def _look_up(self, name: str, locations: dict[str, RunLocation]) -> RunLocation:
        # A name from a request is never joined to a path.
        if location := locations.get(name):
            return location
        raise NotFound(
            f"There is no run {name!r} in {self._folders['models_dir']}. "
            "It may have been moved or deleted."
        )

    def command(self, verb: str, /, **flags: Any) -> str:
        """A command that works in the folder where the studio was started."""
        folders = {k: path for k, path in self._folders.items() if path != getattr(RunLocation, k)}
        return spell(command(verb, name=flags.pop("name", None), **folders, **flags), as_flags)

    def listing(self) -> dict[str, Any]:
        """A card for each run: those in training first, and otherwise the newest first."""
        locations = self.locations()
        with self._lock:
            self._snapshots = {k: kept for k, kept in self._snapshots.items() if k in locations}
        runs = [self._details(name, location) for name, location in locations.items()]
        runs.sort(key=lambda run: (_ORDER.get(run["state"], 0), -run["modified"], run["name"]))
        return {
            "folder": self._folders["models_dir"],
            "train_command": self.command("train", data="./images"),
            "runs": [{key: run.get(key) for key in _CARD_KEYS} for run in runs],
        }

    def details(self, name: str) -> dict[str, Any]:
        details = self._details(name, self.location(name))
        if "message" in details:
            raise UsageError(details["message"])
        return details

    def comparison(self, a: str, b: str) -> dict[str, Any]:
        return self._view(a).compared_with(self._view(b)) | {"names": list(self.locations())}

    def grid(self, name: str, step: int) -> bytes:
        if path := self._view(name).grids.get(step):
            return read_inside(self.folder(name).samples, path)
        raise NotFound(f"The run {name!r} has no preview at step {step:,}.")

    def reals(self, name: str) -> bytes:
        folder = self.folder(name)
        return read_inside(folder.samples, folder.history.reals_path)

    def _details(self, name: str, location: RunLocation) -> dict[str, Any]:
        snapshot, status = self._snapshot(name, location)
        details = {"name": name, "modified": snapshot.file_times[0] / 1e9}
        if isinstance(snapshot.view, str):
            return details | {"state": "unreadable", "message": snapshot.view}
        return details | snapshot.view.details(status)

    def _view(self, name: str) -> RunView:
        view = self._snapshot(name, self.location(name))[0].view
        if isinstance(view, str):
            raise UsageError(view)
        return view

    def _snapshot(self, name: str, location: RunLocation) -> tuple[_Snapshot, RunStatus | None]:
        folder = RunFolder(location)
        status = folder.last_status()
        is_training = status is not None and status.state == "training"
        watched = folder.checkpoints.folder, folder.checkpoints.scores.path, folder.samples
        times = [modified(path) for path in (*watched, folder.history.log_path)]
        with self._lock:
            kept = self._snapshots.get(name)
            is_fresh = kept and (kept.file_times == times or time.monotonic() < kept.kept_until)
            if not (kept and is_fresh and kept.is_training == is_training):
                start = time.thread_time()
                view = _read_run(location, is_training)
                until = time.monotonic() + (time.thread_time() - start) / _MAX_CPU_SHARE
                kept = self._snapshots[name] = _Snapshot(view, is_training, times, until)
            return kept, status


def _read_run(location: RunLocation, is_training: bool) -> RunView | str:
    try:
        return RunView(RunSummary(location, is_training=is_training))
    except GantrainError as error:
        return error_message(error)
    except Exception as error:  # Headers are read unverified, and one bad run must not hide all.
        return f"The files of this run are damaged ({type(error).__name__}: {error})."
