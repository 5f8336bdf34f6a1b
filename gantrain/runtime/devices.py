"""Choosing the device and the precision, and configuring torch for them."""

import ctypes
import os
import platform
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from gantrain.errors import OutOfMemory, UsageError
from gantrain.runtime import console

CPU = torch.device("cpu")
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}

_INSTALL_URL = "https://pytorch.org/get-started/locally/"
# Only the CUDA allocator has an exception type. The others are told by their messages.
_OUT_OF_MEMORY = re.compile(
    "out of memory|can't allocate memory|not enough memory|std::bad_alloc"
    "|_STATUS_ALLOC_FAILED|_ALLOCATION_FAILED"  # cuBLAS, cuDNN and their relatives
    "|unable to find (an engine|a valid cuDNN algorithm)"  # no workspace fits
    "|Invalid buffer size",  # MPS
    re.IGNORECASE,
)


def usable_devices(choice: str) -> list[torch.device]:
    """Every device that `--device` allows, the first choice first."""
    kind, _, listed = choice.partition(":")
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if kind == "auto":
        return _best_devices(gpus)
    if kind == "mps" and not torch.backends.mps.is_available():
        raise UsageError("--device mps needs a Mac with Apple silicon. Drop --device.")
    if kind != "cuda":
        return [torch.device(kind)]
    if not gpus:
        _warn_of_unused_gpu()
        raise UsageError(
            f"--device {choice}: torch finds no CUDA GPU. Drop --device to use the CPU."
        )
    indices = [int(index) for index in listed.split(",")] if listed else list(range(gpus))
    if max(indices) >= gpus:
        raise UsageError(f"--device {choice}: this machine's GPUs are numbered 0 to {gpus - 1}.")
    if problem := next(filter(None, map(missing_kernels, indices)), None):
        raise UsageError(f"--device {choice}: {problem}")
    return [torch.device("cuda", index) for index in indices]


def _best_devices(gpus: int) -> list[torch.device]:
    usable = []
    for index in range(gpus):
        if problem := missing_kernels(index):
            console.warn(f"cuda:{index} is not used: {problem}")
        else:
            usable.append(torch.device("cuda", index))
    if usable:
        return usable
    if torch.backends.mps.is_available():
        return [torch.device("mps")]
    if not gpus:
        _warn_of_unused_gpu()
    return [CPU]


def missing_kernels(index: int) -> str | None:
    """Why this torch cannot run on a GPU that it lists as available, and the cure."""
    built = [re.fullmatch(r"(sm|compute)_(\d+)(\d)[a-z]?", a) for a in torch.cuda.get_arch_list()]
    if not any(built):  # ROCm names its architectures differently.
        return None
    major, minor = torch.cuda.get_device_capability(index)
    for match in filter(None, built):
        # Binary kernels run on later GPUs of the same major version, and PTX on all later ones.
        is_ptx, version = match[1] == "compute", (int(match[2]), int(match[3]))
        if version <= (major, minor) and (is_ptx or version[0] == major):
            return None
    return (
        f"torch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(index)} "
        f"(compute capability {major}.{minor}).\nInstall a build for "
        f"{'an older' if (major, minor) < (7, 5) else 'a newer'} CUDA version: {_INSTALL_URL}"
    )


def unused_gpu() -> str | None:
    """Why torch sees no GPU on a machine that has NVIDIA's driver, and the cure."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if is_hidden or torch.cuda.is_available() or not shutil.which("nvidia-smi"):
        return None
    if torch.version.cuda is None:
        return (
            "This machine has an NVIDIA GPU, but torch is a CPU build.\n"
            f"Install a CUDA build: {_INSTALL_URL}"
        )
    return (
        f"This machine has NVIDIA's driver, but torch (CUDA {torch.version.cuda}) finds no GPU.\n"
        "Run nvidia-smi: the driver may be too old for this torch."
    )


def _warn_of_unused_gpu() -> None:
    if problem := unused_gpu():
        console.warn(problem)


def choose_precision(choice: str, device: torch.device) -> str:
    native = _native_precision(device)
    if choice == "auto":
        return native
    if choice == "bf16" and native != "bf16" and device.type != "mps":
        console.warn(f"{device} emulates bf16, which is very slow. Drop --precision.")
    return choice


def supported_precisions(device: torch.device) -> list[str]:
    """Those that the device computes without emulation."""
    has_bf16 = device.type == "mps" or _native_precision(device) == "bf16"
    return ["fp32", *["bf16"] * has_bf16, *["fp16"] * (device.type != "cpu")]


def _native_precision(device: torch.device) -> str:
    if device.type == "cuda":
        generation, _ = torch.cuda.get_device_capability(device)
        # bf16 came with Ampere. Before Volta there were no tensor cores, and fp16 gains nothing.
        return "bf16" if generation >= 8 else "fp16" if generation == 7 else "fp32"
    return "bf16" if device.type == "cpu" and _cpu_has_bf16() else "fp32"


def _cpu_has_bf16() -> bool:
    if not hasattr(torch.cpu, "get_capabilities"):  # Older versions have nothing public.
        return torch.cpu._is_avx512_bf16_supported()
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def autocast(device: torch.device, precision: str) -> AbstractContextManager[Any]:
    return nullcontext() if precision == "fp32" else torch.autocast(device.type, DTYPES[precision])


def full_precision(device: torch.device) -> AbstractContextManager[Any]:
    """Suspend autocast, for sums that need more than 16 bits."""
    if (
        device.type == "meta"
    ):  # torch 2.11 cannot compile its check of whether a device has autocast.
        return nullcontext()
    return torch.autocast(device.type, enabled=False)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    optimised = torch.compile(function, dynamic=False)

    def call(*arguments: Any) -> Any:
        try:
            return optimised(*arguments)
        except Exception as error:
            # The compiler's exceptions have no public base class.
            if not type(error).__module__.startswith(("torch._dynamo", "torch._inductor")):
                raise
            reason = " ".join(str(error).strip().splitlines()[:2])[:200]
            raise UsageError(
                f"--compile failed ({reason}).\nIt needs a C++ compiler, and Triton on CUDA. "
                "Install them, or drop --compile."
            ) from None

    return call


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
        "with a lower --image-size, --network-capacity or --fmap-max."
    )


def is_out_of_memory(error: Exception) -> bool:
    has_type = isinstance(error, MemoryError | torch.OutOfMemoryError)
    return has_type or bool(_OUT_OF_MEMORY.search(str(error)))


def configure_torch(device: torch.device, *, deterministic: bool) -> None:
    """Set the process-wide options for training on `device`."""
    if deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    if deterministic != torch.are_deterministic_algorithms_enabled():
        torch.use_deterministic_algorithms(deterministic)
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = not deterministic
    elif device.type == "cpu":
        _keep_freed_memory()


def _keep_freed_memory() -> None:
    """Stop glibc from returning large blocks to the kernel, which costs page faults every step.

    This lasts until the process ends, because glibc cannot report the earlier values.
    """
    is_set_by_user = {"MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"} & os.environ.keys()
    if platform.libc_ver()[0] == "glibc" and not is_set_by_user:
        trim_threshold, mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_threshold, 1 << 30)
        mallopt(trim_threshold, 2**31 - 1)
