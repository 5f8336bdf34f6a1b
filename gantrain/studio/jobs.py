"""Slow work, done in the background, which the page can follow and cancel."""

import secrets
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from gantrain.errors import GantrainError, UsageError
from gantrain.studio.runs import NotFound

_MAX_UNFINISHED = 3
_MAX_KEPT = 6


class File(NamedTuple):
    name: str
    content: bytes


class _Cancelled(Exception):
    pass


class Job:
    def __init__(self) -> None:
        self.id = secrets.token_hex(8)
        self.status: dict[str, Any] = {"state": "running"}  # or done, failed or cancelled
        self.file: File | None = None
        self._cancelled = threading.Event()

    def report(self, **progress: Any) -> None:
        """Called by the work, which ends here if the job has been cancelled."""
        if self._cancelled.is_set():
            raise _Cancelled
        self.status = self.status | progress

    def cancel(self) -> None:
        self._cancelled.set()

    def run(self, work: Callable[["Job"], None]) -> None:
        try:
            self.report()
            work(self)
            outcome = {"state": "done"}
        except _Cancelled:
            outcome = {"state": "cancelled"}
        except Exception as error:
            if not isinstance(error, GantrainError):
                traceback.print_exc()
            outcome = {"state": "failed", "message": error_message(error)}
        self.status = self.status | outcome | {"preview": None}


class Jobs:
    """Runs one job at a time, and remembers the last few."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1)
        self._jobs: list[Job] = []
        self._lock = threading.Lock()

    def start(self, work: Callable[[Job], None]) -> Job:
        with self._lock:
            if sum(job.status["state"] == "running" for job in self._jobs) >= _MAX_UNFINISHED:
                raise UsageError("The studio is busy with other photos or videos. Try again soon.")
            job = Job()
            self._jobs = [*self._jobs, job][-_MAX_KEPT:]
        self._executor.submit(job.run, work)
        return job

    def get(self, job_id: str) -> Job:
        if job := next((job for job in self._jobs if job.id == job_id), None):
            return job
        raise NotFound("The studio no longer knows this job. Start it again.")

    def close(self) -> None:
        for job in self._jobs:
            job.cancel()
        self._executor.shutdown()


def error_message(error: Exception) -> str:
    if isinstance(error, GantrainError):
        return str(error)
    return f"Something failed unexpectedly ({type(error).__name__}). See the studio's terminal."
