"""Writing a run's files beside training, so that the device need not wait for the disk."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait

_MAX_PENDING = 8  # Each holds its file's content.


class Writer:
    """Runs jobs in order on one thread, so a kill leaves the files of some earlier instant."""

    def __init__(self) -> None:
        self.in_background = False  # Otherwise each job is done before `submit` returns.
        self._thread = ThreadPoolExecutor(1, "writer")
        self._pending: deque[Future[object]] = deque()

    @property
    def is_idle(self) -> bool:
        return not self._pending

    def submit(self, job: Callable[[], object]) -> None:
        if not self.in_background:
            wait(self._pending)
            job()
            return
        wait(list(self._pending)[:-_MAX_PENDING])
        self._pending.append(self._thread.submit(job))

    def check(self) -> None:
        """Raise the first failure among the jobs that are done, once."""
        while self._pending and self._pending[0].done():
            self._pending.popleft().result()

    def flush(self) -> None:
        wait(self._pending)
        self.check()
