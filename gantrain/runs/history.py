"""A run's log and previews, kept true to the branch that the run is on."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from gantrain.runtime.files import unused_path, write_atomically, writing


class History:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.log_path = folder / "log.jsonl"
        self.reals_path = folder / "reals.png"
        self.report_path = folder / "report.html"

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

    def log(self, row: Mapping[str, float]) -> None:
        with writing(self.log_path):
            self.folder.mkdir(parents=True, exist_ok=True)  # It may have been tidied away.
            with self.log_path.open("ab") as file:
                file.write(json.dumps(row).encode() + b"\n")

    def set_aside_after(self, step: int) -> None:
        """Move what lies past `step` out of the way, along with any line that a kill cut short."""
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            self.log_path.touch()
            lines = self.log_path.read_bytes().splitlines(keepends=True)
            kept = [line for line in lines if _is_row_up_to(step, line)]
            dropped = [line for line in lines if not _is_row_up_to(step, line)]
            previews = [path for at, path in self.previews().items() if at > step]
            if not dropped and not previews:
                return
            aside = unused_path(self.folder / "set_aside" / f"after_step_{max(step, 0)}")
            aside.mkdir(parents=True)
            for path in previews:
                path.rename(aside / path.name)
            if dropped:
                write_atomically(aside / self.log_path.name, b"".join(dropped))
                write_atomically(self.log_path, b"".join(kept))


def _is_row_up_to(step: int, line: bytes) -> bool:
    try:
        return line.endswith(b"\n") and json.loads(line)["step"] <= step
    except (KeyError, TypeError, ValueError):
        return False
