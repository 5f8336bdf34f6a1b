"""Slow work, done in the background, which the page can follow and cancel."""

import secrets
import threading
import traceback
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from gantrain.errors import GantrainError, UsageError
from gantrain.studio.files import NotFound
from gantrain.studio.wording import error_message

_MAX_UNFINISHED = 8
_MAX_KEPT = 12


class File(NamedTuple):
    name: str
    content: bytes


class _Cancelled(Exception):
    pass


class Job:
    def __init__(self, title: str, request: Hashable) -> None:
        self.id, self.request = secrets.token_hex(8), request
        self.status: dict[str, Any] = {"id": self.id, "title": title, "state": "running"}
        self.file: File | None = None
        self._cancelled = threading.Event()

    @property
    def is_running(self) -> bool:
        return self.status["state"] == "running"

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
            self.status = self.status | {"state": "done"}
        except _Cancelled:
            pass
        except Exception as error:
            if not isinstance(error, GantrainError):
                traceback.print_exc()
            self.status = self.status | {"state": "failed", "message": error_message(error)}


class Jobs:
    """Runs one job at a time, and remembers the last few."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1)
        self._jobs: list[Job] = []
        self._lock = threading.Lock()

    def start(self, title: str, request: Hashable, work: Callable[[Job], None]) -> Job:
        """A `request` that is being worked on already is not started again."""
        with self._lock:
            running = {job.request: job for job in self._jobs if job.is_running}
            if request in running:
                return running[request]
            if len(running) >= _MAX_UNFINISHED:
                raise UsageError("The studio is busy with other photos or videos. Try again soon.")
            job = Job(title, request)
            self._jobs = [*self._jobs, job][-_MAX_KEPT:]
        self._executor.submit(job.run, work)
        return job

    def listing(self) -> list[dict[str, Any]]:
        return [job.status for job in self._jobs]

    def remove(self, job_id: str) -> None:
        """Cancel the job if it is running, and forget it."""
        with self._lock:
            for job in [job for job in self._jobs if job.id == job_id]:
                job.cancel()
                self._jobs.remove(job)

    def get(self, job_id: str) -> Job:
        if job := next((job for job in self._jobs if job.id == job_id), None):
            return job
        raise NotFound("The studio no longer knows this job. Start it again.")

    def close(self) -> None:
        for job in self._jobs:
            job.cancel()
        self._executor.shutdown()
