"""Whether a run is training now. The trainer keeps a small file fresh, and readers take no lock."""

import dataclasses
import json
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_FILE = ".status.json"
_FILE_BYTES = 256
_BEAT_SECONDS = 2.0
_STALE_SECONDS = 10.0  # A killed trainer leaves the file behind.


@dataclass(frozen=True)
class RunStatus:
    step: int
    total_steps: int
    seconds_left: float | None = None  # None before the first step, like the speed
    images_per_second: float | None = None


def read_status(folder: Path) -> RunStatus | None:
    """The status of the run with this checkpoint folder, or None if it is not training."""
    path = folder / _FILE
    with suppress(OSError, RecursionError, TypeError, ValueError):
        if abs(time.time() - path.stat().st_mtime) < _STALE_SECONDS:
            return RunStatus(**json.loads(path.read_bytes()))
    return None


class Heartbeat:
    """Writes `status` from a thread, so that the file stays fresh during a long step or score."""

    def __init__(self, folder: Path, status: RunStatus) -> None:
        self.status = status
        self._path = folder / _FILE
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._beat, daemon=True)
        self._write()
        self._thread.start()

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()
        with suppress(OSError):
            self._path.unlink()

    def _beat(self) -> None:
        while not self._stopped.wait(_BEAT_SECONDS):
            self._write()

    def _write(self) -> None:
        # In place and at a fixed size, because Windows cannot replace a file that is being read.
        content = json.dumps(dataclasses.asdict(self.status)).encode().ljust(_FILE_BYTES)
        with suppress(OSError), self._path.open("r+b" if self._path.exists() else "wb") as file:
            file.write(content)
