"""Decoding in other processes, so that it uses every core and a crashing decoder costs one file.

multiprocessing is not used: it would import the user's script again in each worker, and its
pools cannot say which file a dead worker held.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
from contextlib import suppress

from gantrain.data.preprocess import Preprocessing
from gantrain.data.reading.prepare import Prepared, forget, prepare
from gantrain.data.sources.base import Entry, Payload, Unusable
from gantrain.runtime import console, signals

_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[1:]; from gantrain.data.cache.workers import serve; serve()"
)


class Workers:
    """`count` decoders for as many threads. With none, the calling thread decodes."""

    def __init__(self, count: int) -> None:
        self.threads = max(1, count)
        self._in_process = count == 0
        self._workers = [_Worker() for _ in range(self.threads)]
        self._idle: queue.LifoQueue[_Worker] = queue.LifoQueue()
        for worker in self._workers:
            self._idle.put(worker)

    def prepare(self, payload: Payload, entry: Entry, preprocessing: Preprocessing) -> Prepared:
        """Runs `prepare` on an idle worker. Raises Unusable or OSError."""
        worker = self._idle.get()
        try:
            if self._in_process:
                return prepare(payload, entry, preprocessing)
            for _ in range(2):
                if (answer := worker.ask((payload, entry, preprocessing))) is not None:
                    if isinstance(answer, Exception):
                        raise answer
                    return answer
                console.warn(f"A data worker died at {entry.name}. Starting another.")
            raise ChildProcessError("it crashes the decoder, or memory ran out")
        finally:
            self._idle.put(worker)

    def stop(self) -> None:
        """End the processes. They start again when they are needed."""
        forget()
        for worker in self._workers:
            worker.stop()


class _Worker:
    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None

    def ask(self, job: tuple[Payload, Entry, Preprocessing]) -> Prepared | Exception | None:
        """The answer, or None if the process died."""
        process = self._process = self._process or subprocess.Popen(
            [sys.executable, "-P", "-c", _PROGRAM, *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # C decoders print warnings that name no file.
            env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,
        )
        assert process.stdin and process.stdout
        try:
            pickle.dump(job, process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):
            self.stop()
            return None

    def stop(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(OSError), process:
                process.kill()


def serve() -> None:
    """A worker's main loop. It ends when its pipe closes, so even a killed parent leaves none."""
    for number in signals.STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)  # Schedulers signal workers too, mid-step.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    with suppress(EOFError, BrokenPipeError):
        while True:
            job = pickle.load(sys.stdin.buffer)
            try:
                pickle.dump(prepare(*job), answers)
            except (Unusable, OSError) as problem:
                pickle.dump(problem, answers)
            answers.flush()
