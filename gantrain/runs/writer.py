"""Writing a run's files beside training, so that the device need not wait for the disk."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import takewhile

_MAX_PENDING = 8  # Each holds its file's content.


class Writer:
    """Runs jobs in order on one thread, so a kill leaves the files of some earlier instant."""

    def __init__(self) -> None:
        self.in_background = False  # Otherwise each job is done before `submit` returns.
        self._thread = ThreadPoolExecutor(1, "writer")
        self._pending: list[Future[object]] = []

    def submit(self, job: Callable[[], object]) -> None:
        if not self.in_background:
            wait(self._pending)
            job()
            return
        wait(self._pending[:-_MAX_PENDING])
        self._pending.append(self._thread.submit(job))

    def check(self) -> None:
        """Forget the jobs that are done, and raise the first failure among them."""
        done = list(takewhile(Future.done, self._pending))
        del self._pending[: len(done)]
        for job in done:
            job.result()

    def flush(self) -> None:
        wait(self._pending)
        self.check()
