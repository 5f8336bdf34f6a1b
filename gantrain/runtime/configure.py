"""torch's process-wide options, as training needs them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from gantrain.runtime import determinism
from gantrain.runtime.cores import cores, sharing_cores
from gantrain.runtime.memory import keep_freed_memory

_UNINITIALIZED: Any = torch.utils.deterministic


def configure_torch(device: torch.device, *, deterministic: bool) -> None:
    # Only a step is strict. A preview or a user's callback must not fail for this.
    torch.set_deterministic_debug_mode(determinism.WARN if deterministic else determinism.OFF)
    _UNINITIALIZED.fill_uninitialized_memory = False  # That costs a kernel, and nothing reads it.
    if "OMP_NUM_THREADS" not in os.environ and torch.get_num_threads() > cores():
        torch.set_num_threads(cores())  # torch knows nothing of a container's quota.
    if device.type == "cuda":
        if deterministic:
            os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = not deterministic
    elif device.type == "cpu":
        keep_freed_memory()


@contextmanager
def configured(device: torch.device, *, deterministic: bool) -> Iterator[None]:
    """For a whole run. The caller's program then gets its own options and random numbers back."""
    benchmark, threads = torch.backends.cudnn.benchmark, torch.get_num_threads()
    fills = _UNINITIALIZED.fill_uninitialized_memory
    gpus = [device] if device.type == "cuda" else []
    try:
        with torch.random.fork_rng(gpus), torch.enable_grad(), determinism.mode(determinism.OFF):
            configure_torch(device, deterministic=deterministic)
            with sharing_cores(torch.get_num_threads()):
                yield
    finally:
        torch.backends.cudnn.benchmark, _UNINITIALIZED.fill_uninitialized_memory = benchmark, fills
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
