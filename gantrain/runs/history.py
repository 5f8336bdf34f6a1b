"""A run's log and previews, kept consistent with the branch that the run is on."""

import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from gantrain.runs import layout
from gantrain.runs.jsonl import append_row, read_rows
from gantrain.runtime.files import replace, unused_path, write_atomically, writing


class History:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.log_path = folder / "log.jsonl"
        self.reals_path = folder / "reals.png"
        self.report_path = folder / "report.html"
        self._set_aside = folder / "set_aside"
        self._index_path = self._set_aside / "index.jsonl"  # the branch of each folder in there
        self._journal_path = folder / ".leaving-branch"

    def grid_path(self, number: int) -> Path:
        return self.folder / f"model_{number}.png"

    def nearest_path(self, number: int) -> Path:
        return self.folder / f"nearest_{number}.png"

    def preview_path(self, step: int) -> Path:
        return self.folder / f"step_{step}.png"

    def previews(self) -> dict[int, Path]:
        """By step."""
        paths = self.folder.glob("step_*.png")
        matches = ((re.fullmatch(r"step_([0-9]+)", path.stem), path) for path in paths)
        return {int(match[1]): path for match, path in matches if match}

    def rows(self) -> list[dict[str, Any]]:
        return list(read_rows(self.log_path))

    def log(self, row: Mapping[str, float]) -> None:
        layout.mark(self.folder)  # The user may have deleted the folder.
        append_row(self.log_path, row)

    def begin_leaving(self, branch: int) -> None:
        """Record whose history this is, in case of a kill before `set_aside_after`."""
        write_atomically(self._journal_path, str(branch).encode())

    def branch_being_left(self) -> int | None:
        with suppress(OSError, ValueError):
            return int(self._journal_path.read_bytes())
        return None

    def set_aside_after(self, step: int, branch: int | None) -> None:
        """Move rows and previews past `step` to set_aside/, with any line that a kill truncated.

        `branch` is the last checkpoint of the branch that they belong to.
        """
        layout.mark(self.folder)
        with writing(self.folder):
            self.log_path.touch()
            lines = self.log_path.read_bytes().splitlines(keepends=True)
            kept = [line for line in lines if _is_row_up_to(step, line)]
            dropped = [line for line in lines if not _is_row_up_to(step, line)]
            previews = [path for at, path in self.previews().items() if at > step]
            if dropped or previews:
                aside = unused_path(self._set_aside / f"after_step_{max(step, 0)}")
                aside.mkdir(parents=True)
                entry = {"folder": aside.name, "step": step, "checkpoint": branch}
                append_row(self._index_path, entry)
                for path in previews:
                    replace(path, aside / path.name)
                if dropped:
                    write_atomically(aside / self.log_path.name, b"".join(dropped))
                    write_atomically(self.log_path, b"".join(kept))
            self._journal_path.unlink(missing_ok=True)

    def restore(self, last_shared_step: Callable[[int], int]) -> None:
        """Bring back what was set aside, as far as its branch is also the present one."""
        present = {row["step"]: row for row in self.rows()}
        missing: dict[int, dict[str, Any]] = {}
        branches = {str(e.get("folder")): e.get("checkpoint") for e in read_rows(self._index_path)}
        for folder in self._set_aside.glob("after_step_*"):
            if not isinstance(branch := branches.get(folder.name), int):
                continue
            aside, last = History(folder), last_shared_step(branch)
            rows = (row for row in aside.rows() if row["step"] <= last)
            missing |= {row["step"]: row for row in rows if row["step"] not in present}
            for step, path in aside.previews().items():
                if step <= last and not self.preview_path(step).exists():
                    with writing(path):
                        replace(path, self.preview_path(step))
        if missing:
            lines = (f"{json.dumps(row)}\n" for _, row in sorted((present | missing).items()))
            write_atomically(self.log_path, "".join(lines).encode())


def _is_row_up_to(step: int, line: bytes) -> bool:
    try:
        return line.endswith(b"\n") and json.loads(line)["step"] <= step
    except (KeyError, RecursionError, TypeError, ValueError):
        return False
