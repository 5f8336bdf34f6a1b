"""A run's two folders: locking them, and moving an old run out of them."""

import itertools
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from gantrain.config.location import RunLocation, run_name
from gantrain.errors import GantrainError, UsageError, setting
from gantrain.runs import layout
from gantrain.runs.checkpoints import Checkpoints
from gantrain.runs.history import History
from gantrain.runs.lock import LOCK_FILE, FolderLock, lock_folder
from gantrain.runs.status import STATUS_FILE, RunStatus, is_beating, read_status
from gantrain.runtime import console
from gantrain.runtime.files import PARTIAL_SUFFIX, Locked, unused_path, write_atomically, writing

_MOVE_JOURNAL = ".moving-to"  # holds the old run's new name until all of its files are there


class RunFolder:
    def __init__(self, location: RunLocation) -> None:
        self.name = location.name
        self.checkpoints = Checkpoints(Path(location.models_dir) / location.name)
        self.samples = Path(location.results_dir) / location.name
        self._lock: FolderLock | None = None
        self._moved_from: Path | None = None

    @property
    def history(self) -> History:
        return History(self.samples)

    @property
    def _folders(self) -> tuple[Path, Path]:
        return self.checkpoints.folder, self.samples

    def last_status(self) -> RunStatus | None:
        """How far the last invocation is or came, and how it ended."""
        return read_status(self.checkpoints.folder)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Lock the run for writing, and clean up after a trainer that was killed."""
        folder = self.checkpoints.folder
        with ExitStack() as stack:
            try:
                with writing(folder):
                    is_new = not folder.exists()
                    folder.mkdir(parents=True, exist_ok=True)
                    self._lock = stack.enter_context(lock_folder(folder))
                if not self._lock.is_held and is_beating(folder):
                    raise Locked
            except Locked:
                raise UsageError(
                    f"The run {self.name!r} is already being trained by another process.\n"
                    f"Stop that one, or give this one another {setting('name')}."
                ) from None
            if is_new:
                stack.callback(_remove_if_unused, folder)
            if not self._lock.is_held:
                console.warn(f"{folder} cannot be locked. Don't start this run twice at once.")
            for own in self._folders:
                with writing(own):
                    for partial in own.glob(f".*{PARTIAL_SUFFIX}"):
                        partial.unlink()
            self._finish_interrupted_move()
            yield

    def mark(self) -> None:
        """Mark both folders, so that `--data .` does not train on their pictures."""
        for folder in self._folders:
            layout.mark(folder)

    def refuse_data_inside(self, sources: tuple[str, ...]) -> None:
        for source, folder in itertools.product(sources, self._folders):
            if Path(source).resolve().is_relative_to(folder.resolve()):
                raise UsageError(
                    f"The data {source} is inside {folder}, where this run would write. "
                    f"Choose another {setting('name')}."
                )

    def old_name(self) -> str | None:
        """A free name for an earlier run's files; None if there are none."""
        if not any(map(_run_files, self._folders)):
            return None
        return next(
            name
            for name in (f"{self.name}-old-{number}" for number in itertools.count(1))
            if not any(os.path.lexists(folder.with_name(name)) for folder in self._folders)
        )

    def clear(self, name: str) -> None:
        """Move an earlier run's files to that name. Other files stay."""
        write_atomically(self.checkpoints.folder / _MOVE_JOURNAL, os.fsencode(name))
        self._move_run_files(name)

    def _finish_interrupted_move(self) -> None:
        try:
            name = os.fsdecode((self.checkpoints.folder / _MOVE_JOURNAL).read_bytes())
            run_name(name.rpartition("-old-")[0])
            int(name.rpartition("-old-")[2])
        except (OSError, ValueError):
            return
        self._move_run_files(name)
        console.info(f"Finished an interrupted move: the old run is kept as {name!r}.")

    def _move_run_files(self, name: str) -> None:
        for folder in self._folders:
            with writing(folder):
                if paths := _run_files(folder):
                    target = _make_sibling(folder, name)
                    for path in paths:
                        shutil.move(path, target / path.name)
        with writing(self.checkpoints.folder):
            (self.checkpoints.folder / STATUS_FILE).unlink(missing_ok=True)
            (self.checkpoints.folder / _MOVE_JOURNAL).unlink()

    def follow_move(self) -> None:
        """If the locked folder has been renamed or deleted, write where nothing is harmed."""
        old = self.checkpoints.folder
        if not self._lock or self._moved_from or self._lock.is_at(old):
            return
        new = self._lock.find(old.parent) or unused_path(old)
        self._moved_from, self.checkpoints = old, Checkpoints(new)
        if not self.samples.exists() and self.samples.with_name(new.name).is_dir():
            self.samples = self.samples.with_name(new.name)

    def require_unmoved(self) -> None:
        self.follow_move()
        if self._moved_from:
            raise GantrainError(
                f"{self._moved_from} was moved or deleted during training, so the run stopped.\n"
                f"It is saved in {self.checkpoints.folder}. To continue, make "
                f"{setting('name')} and {setting('models_dir')} match that."
            )


def _run_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("*") if layout.is_run_file(path.name))


def _make_sibling(folder: Path, name: str) -> Path:
    sibling = folder.with_name(name)
    if not sibling.exists() and folder.stat().st_dev != folder.parent.stat().st_dev:
        # A symlink or a mount point: the files stay on their own disk, behind a new link.
        (folder / name).mkdir(exist_ok=True)
        with suppress(OSError):
            sibling.symlink_to((folder / name).resolve(), target_is_directory=True)
    layout.mark(sibling)
    return sibling


def _remove_if_unused(folder: Path) -> None:
    """A start that was refused leaves no folder behind."""
    with suppress(OSError):
        if [path.name for path in folder.iterdir()] == [LOCK_FILE]:
            (folder / LOCK_FILE).unlink()
            folder.rmdir()
