"""How far a run is, and how it ended. The trainer keeps a file fresh; readers take no lock."""

import dataclasses
import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter

STATUS_FILE = ".status.json"
_FILE_BYTES = 2048
_MAX_REASON = 120  # Escaped, a character may take 12 bytes.
_BEAT_SECONDS = 2.0
_STALE_SECONDS = 10.0

State = Literal["training", "finished", "stopped", "failed", "killed"]


@dataclass(frozen=True)
class RunStatus:
    step: int
    total_steps: int
    seconds_left: float | None = None  # None before the first step, like the speed
    images_per_second: float | None = None
    saved_step: int = 0
    progress: float = 0.0  # from 0 to 1, toward the last step or the time limit
    state: State = "training"
    reason: str = ""  # why it ended


_STORED = TypeAdapter(RunStatus)


def read_status(folder: Path) -> RunStatus | None:
    """Of the last invocation on this checkpoint folder; None if that left no record."""
    try:
        with (path := folder / STATUS_FILE).open("rb") as file:
            status = _STORED.validate_json(file.read(_FILE_BYTES))
        is_stale = abs(time.time() - path.stat().st_mtime) >= _STALE_SECONDS
    except (OSError, ValueError):
        return None
    if status.state == "training" and is_stale:
        return dataclasses.replace(status, state="killed", reason="it ended without saving")
    return status


def is_beating(folder: Path) -> bool:
    """Whether a trainer is alive. It takes a few seconds to tell it from one just killed."""
    if not (status := read_status(folder)) or status.state != "training":
        return False
    with suppress(OSError):
        before = (folder / STATUS_FILE).stat().st_mtime
        time.sleep(2 * _BEAT_SECONDS)
        return (folder / STATUS_FILE).stat().st_mtime != before
    return False


class Heartbeat:
    """Writes `status` from a thread, so that the file stays fresh during a long step or score."""

    def __init__(self, folder: Path, status: RunStatus) -> None:
        self.folder, self.status = folder, status
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._beat, daemon=True)
        self._write()
        self._thread.start()

    def stop(self, state: State = "finished", reason: str = "") -> None:
        self._stopped.set()
        self._thread.join()
        reason = reason[:_MAX_REASON].encode(errors="replace").decode()
        self.status = dataclasses.replace(self.status, state=state, reason=reason)
        self._write()

    def _beat(self) -> None:
        while not self._stopped.wait(_BEAT_SECONDS):
            self._write()

    def _write(self) -> None:
        # In place and at a fixed size: Windows cannot replace a file that is being read, and a
        # full disk has no room for a second.
        content = json.dumps(dataclasses.asdict(self.status)).encode().ljust(_FILE_BYTES)
        path = self.folder / STATUS_FILE
        with suppress(OSError), path.open("r+b" if path.exists() else "wb") as file:
            file.write(content)
