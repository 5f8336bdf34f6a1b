"""The two folders that bear a run's name, and the lock that gives them to one process."""

import itertools
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gantrain.config.location import RunLocation
from gantrain.errors import UsageError
from gantrain.runs.checkpoints import Checkpoints
from gantrain.runs.status import RunStatus, read_status
from gantrain.runtime import console
from gantrain.runtime.files import PARTIAL_SUFFIX, Locked, locked, writing

_DYING_RUN_SECONDS = 2.0  # A run that was just killed takes a moment to let go.


class RunFolder:
    def __init__(self, place: RunLocation) -> None:
        self.name = place.name
        self.checkpoints = Checkpoints(Path(place.models_dir) / place.name)
        self.samples = Path(place.results_dir) / place.name

    def status(self) -> RunStatus | None:
        """None unless a process is training this run now."""
        return read_status(self.checkpoints.folder)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        # Beside the folder and not in it, because --new renames the folder.
        lock = self.checkpoints.folder.with_name(f".{self.name}.lock")
        with ExitStack() as stack:
            try:
                with writing(lock.parent):
                    lock.parent.mkdir(parents=True, exist_ok=True)
                    held = stack.enter_context(locked(lock, wait_seconds=_DYING_RUN_SECONDS))
            except Locked:
                raise UsageError(
                    f"The run {self.name!r} is already being trained by another process.\n"
                    "Stop that one, or give this one another --name."
                ) from None
            if not held:
                console.warn(f"{lock.parent} cannot be locked. Don't start this run twice at once.")
            for folder in (self.checkpoints.folder, self.samples):
                with writing(folder):
                    for left_by_a_kill in folder.glob(f".*{PARTIAL_SUFFIX}"):
                        left_by_a_kill.unlink()
            yield

    def refuse_data_inside(self, sources: tuple[str, ...]) -> None:
        for source, folder in itertools.product(sources, (self.checkpoints.folder, self.samples)):
            if Path(source).resolve().is_relative_to(folder.resolve()):
                raise UsageError(
                    f"The data {source} lies in {folder}, where this run would write. "
                    "Choose another --name."
                )

    def clear(self) -> str | None:
        """Make room for a new run. What was here is kept under another name, which is returned."""
        folders = (self.checkpoints.folder, self.samples)
        name = next(
            name
            for name in (f"{self.name}-old-{number}" for number in itertools.count(1))
            if not any(os.path.lexists(folder.with_name(name)) for folder in folders)
        )
        moved = False
        for folder in folders:
            with writing(folder):
                if folder.is_dir() and any(folder.iterdir()):
                    folder.rename(folder.with_name(name))
                    moved = True
        return name if moved else None
