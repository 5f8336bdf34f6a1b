"""How much memory a device has, reusing it, and running out of it."""

import ctypes
import os
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from gantrain.errors import OutOfMemory, setting

# Only the CUDA allocator has an exception type. The others are told by their messages.
_OUT_OF_MEMORY = re.compile(
    "out of memory|can't allocate memory|not enough memory|std::bad_alloc"
    "|_STATUS_ALLOC_FAILED|_ALLOCATION_FAILED"  # cuBLAS, cuDNN and their relatives
    "|unable to find (an engine|a valid cuDNN algorithm)"  # no workspace fits
    "|Invalid buffer size",  # MPS
    re.IGNORECASE,
)


def total_memory_bytes(device: torch.device) -> float:
    """Infinite where the system does not say."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    limits = [float("inf")]
    with suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError, ValueError):  # a container's limit
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)


@contextmanager
def out_of_memory_explained(device: torch.device) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise out_of_memory(device) from error


def out_of_memory(device: torch.device) -> OutOfMemory:
    return OutOfMemory(
        f"Out of memory on {device}. The checkpoints are intact.\nFree some memory, or start a run "
        f"with a lower {setting('image_size')}, {setting('network_capacity')} or "
        f"{setting('fmap_max')}."
    )


def is_out_of_memory(error: Exception) -> bool:
    has_type = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return has_type or bool(_OUT_OF_MEMORY.search(str(error)))


def keep_freed_memory() -> None:
    """Stop glibc from returning large blocks to the kernel, which costs page faults every step.

    This lasts until the process ends, because glibc cannot report the earlier values.
    """
    is_set_by_user = {"MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"} & os.environ.keys()
    if platform.libc_ver()[0] == "glibc" and not is_set_by_user:
        trim_threshold, mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_threshold, 1 << 30)
        mallopt(trim_threshold, 2**31 - 1)


def release_freed_memory() -> None:
    """Return the kept blocks once. Work with other sizes of tensor would add its own to them."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
