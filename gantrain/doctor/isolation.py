"""Calling a function in a child process, so that a crash or a hang becomes an exception."""

import importlib
import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, TypeVar

from gantrain.errors import GantrainError

T = TypeVar("T")

# A forked child has its parent's imports, which saves seconds. Only on Linux is that safe.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"


def call_in_child(function: Callable[[], T], log: Path, timeout_seconds: float = 300) -> T:
    """Any failure raises GantrainError. The child's output goes to `log`."""
    context: Any = multiprocessing.get_context(START_METHOD)
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=_child, args=(function, writer, log))
    child.start()
    try:
        if not multiprocessing.connection.wait([reader, child.sentinel], timeout_seconds):
            raise GantrainError(f"It hung, and was ended after {timeout_seconds:.0f} s.")
        if not reader.poll():
            child.join()
            raise GantrainError(describe_crash(child.exitcode, log))
        value, error = reader.recv()
    finally:
        child.kill()
        child.join()
    if error:
        raise GantrainError(error)
    return value


def preload(*modules: str) -> None:
    """Import `modules` once for all children, leaving CUDA usable in them."""
    # Should one of them call torch.cuda.is_available(), this keeps it from initialising the driver.
    name = "PYTORCH_NVML_BASED_CUDA_CHECK"
    was_set = name in os.environ
    os.environ.setdefault(name, "1")
    for module in modules:
        importlib.import_module(module)
    if not was_set:
        del os.environ[name]


def describe_crash(status: int, log: Path) -> str:
    how = f"exited with status {status}"
    with suppress(ValueError):
        how = f"crashed with {signal.Signals(-status).name}"
    lines = log.read_text(errors="replace").strip().splitlines() if log.exists() else []
    return f"The process {how}. " + (f"Its last output: {lines[-1][:300]}" if lines else "")


def _child(function: Callable[[], object], writer: Connection, log: Path) -> None:
    with log.open("wb") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    value, failure = None, None
    try:
        value = function()
    except GantrainError as error:
        failure = error.message
    except Exception as error:
        traceback.print_exc()
        failure = f"{type(error).__name__}: {' '.join(str(error).split())[:500]}"
    sys.stdout.flush()  # The parent kills this process as soon as it has the answer.
    writer.send((value, failure))
