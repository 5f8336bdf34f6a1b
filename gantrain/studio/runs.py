"""The runs in a folder, as the page shows them. They are only read."""

import os
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gantrain.config.location import RunLocation
from gantrain.errors import GantrainError, UsageError, as_flags, command, spell
from gantrain.reporting.overview import overview
from gantrain.reporting.run_summary import RunSummary
from gantrain.reporting.thumbnails import subsample
from gantrain.runs.checkpoints import run_names
from gantrain.runs.folder import RunFolder
from gantrain.runtime import console

_MAX_PREVIEWS = 300
_ORDER = {"training": -1, "unreadable": 1}
_CURVES = (
    "fd",
    "coverage",
    "generator_loss",
    "discriminator_loss",
    "aug_prob",
    "images_per_second",
)
_CARD_KEYS = (
    *("name", "state", "message", "step", "total_steps", "time_left"),
    *("checkpoint", "score", "cover", "pixel_art", "warning_count"),
)
# A long log is slow to read. It is read again only when that costs under this share of a core.
_MAX_CPU_SHARE = 0.015


class NotFound(UsageError):
    """A request names something that is not there, or is there no longer."""


@dataclass
class _Snapshot:
    details: dict[str, Any]
    grids: dict[int, Path]
    file_times: list[int]
    kept_until: float


class Runs:
    def __init__(self, models_dir: str, results_dir: str) -> None:
        self._folders = {"models_dir": models_dir, "results_dir": results_dir}
        self._snapshots: dict[str, _Snapshot] = {}
        self._lock = threading.Lock()

    def locations(self) -> dict[str, RunLocation]:
        """By the name that the page uses, which is valid text even if the folder's is not."""
        return {
            os.fsencode(name).decode(errors="replace"): RunLocation(name=name, **self._folders)
            for name in run_names(self._folders["models_dir"])
        }

    def location(self, name: str) -> RunLocation:
        # A name from a request is looked up, and never joined to a path.
        if location := self.locations().get(name):
            return location
        raise NotFound(
            f"There is no run {name!r} in {self._folders['models_dir']}. "
            "It may have been moved or deleted."
        )

    def folder(self, name: str) -> RunFolder:
        return RunFolder(self.location(name))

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

    def grid(self, name: str, step: int) -> bytes:
        location = self.location(name)
        if path := self._snapshot(name, location).grids.get(step):
            return read_inside(RunFolder(location).samples, path)
        raise NotFound(f"The run {name!r} has no preview at step {step:,}.")

    def reals(self, name: str) -> bytes:
        folder = self.folder(name)
        return read_inside(folder.samples, folder.history.reals_path)

    def _details(self, name: str, location: RunLocation) -> dict[str, Any]:
        details = {**self._snapshot(name, location).details, "name": name}
        if status := RunFolder(location).status():
            left = status.seconds_left
            details |= {
                "state": "training",
                "step": status.step,
                "total_steps": status.total_steps,
                "time_left": None if left is None else console.format_duration(left),
                "images_per_second": status.images_per_second,
            }
        return details

    def _snapshot(self, name: str, location: RunLocation) -> _Snapshot:
        folder = RunFolder(location)
        watched = folder.checkpoints.folder, folder.checkpoints.scores.path, folder.samples
        times = [modified(path) for path in (*watched, folder.history.log_path)]
        with self._lock:
            kept = self._snapshots.get(name)
            if kept and (kept.file_times == times or time.monotonic() < kept.kept_until):
                return kept
            start = time.thread_time()
            details, grids = _read_run(location)
            pause = (time.thread_time() - start) / _MAX_CPU_SHARE
            details["modified"] = times[0] / 1e9
            self._snapshots[name] = _Snapshot(details, grids, times, time.monotonic() + pause)
            return self._snapshots[name]


def _read_run(location: RunLocation) -> tuple[dict[str, Any], dict[int, Path]]:
    try:
        run = RunSummary(location)
        grids = run.grids()
        return _describe(run, grids), grids
    except GantrainError as error:
        message = str(error)
    except Exception as error:  # Headers are read unverified, and one bad run must not hide all.
        message = f"The files of this run are damaged ({type(error).__name__}: {error})."
    return {"state": "unreadable", "message": message}, {}


def _describe(run: RunSummary, grids: dict[int, Path]) -> dict[str, Any]:
    facts = overview(run)
    numbers = {row["step"]: row["number"] for row in facts["checkpoints"]}
    steps = sorted({*subsample(list(grids), _MAX_PREVIEWS), *numbers.keys() & grids.keys()})
    frames = [
        {"step": step, "checkpoint": numbers.get(step), "v": str(modified(grids[step]))}
        for step in steps
    ]
    scored = next(iter(run.series.values()), None)
    kept = ("step", "best", "score", "headline", "commands", "warnings", "checkpoints")
    return {key: facts[key] for key in kept} | {
        "state": "finished" if facts["finished"] else "stopped",
        "total_steps": facts["num_train_steps"],
        "checkpoint": max(numbers.values(), default=None),
        "score_method": ascii(scored.method) if scored else None,
        "warning_count": len(facts["warnings"]),
        "curves": {name: facts["curves"].get(name) for name in _CURVES},
        "frames": frames,
        "cover": frames[-1] if frames else None,
        "has_reals": run.history.reals_path.is_file(),
        "pixel_art": run.pixel_art,
        "facts": [
            f"{run.setting('recipe')} at {run.setting('image_size')} px",
            console.pluralize(run.header.data_fingerprint.get("pictures", 0), "picture"),
            f"trained for {console.format_duration(facts['seconds'])}",
        ],
    }


def modified(path: Path) -> int:
    """In nanoseconds, and 0 for a missing file."""
    with suppress(OSError):
        return path.stat().st_mtime_ns
    return 0


def inside(folder: Path, path: Path) -> Path:
    """`path`, unless a link leads it out of `folder`. A run may have come from somebody else."""
    if not path.resolve().is_relative_to(folder.resolve()):
        raise NotFound(f"{path} is a link out of the run's folder, so the studio does not use it.")
    return path


def read_inside(folder: Path, path: Path) -> bytes:
    try:
        return inside(folder, path).read_bytes()
    except OSError as error:
        raise NotFound(f"Cannot read {path}: {error.strerror}.") from None
