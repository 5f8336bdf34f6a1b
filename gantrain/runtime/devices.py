"""Choosing the device and the precision, and putting torch on its tuned path."""

import ctypes
import os
import platform
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from gantrain.errors import OutOfMemory, UsageError
from gantrain.runtime import console

CPU = torch.device("cpu")
DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def usable_devices(choice: str) -> list[torch.device]:
    """Every device that `--device` allows, the first choice first."""
    kind, _, cards = choice.partition(":")
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if kind == "auto":
        kind = "cuda" if gpus else "mps" if torch.backends.mps.is_available() else "cpu"
        if kind == "cpu":
            _warn_of_unused_gpu()
    if kind == "mps" and not torch.backends.mps.is_available():
        raise UsageError("--device mps needs a Mac with Apple silicon. Drop --device.")
    if kind != "cuda":
        return [torch.device(kind)]
    if not gpus:
        _warn_of_unused_gpu()
        raise UsageError(
            f"--device {choice}: torch finds no CUDA GPU. Drop --device to use the CPU."
        )
    indices = [int(card) for card in cards.split(",")] if cards else list(range(gpus))
    if max(indices) >= gpus:
        raise UsageError(f"--device {choice}: this machine's GPUs are numbered 0 to {gpus - 1}.")
    return [torch.device("cuda", index) for index in indices]


def _warn_of_unused_gpu() -> None:
    if not shutil.which("nvidia-smi") or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return
    if torch.version.cuda is None:
        console.warn(
            "This machine has an NVIDIA GPU, but torch is a CPU build. "
            "Install a CUDA build: https://pytorch.org/get-started/locally/"
        )
    else:
        console.warn(
            f"This machine has NVIDIA's driver, but torch (CUDA {torch.version.cuda}) finds no "
            "GPU. Run nvidia-smi: the driver may be too old for this torch."
        )


def choose_precision(choice: str, device: torch.device) -> str:
    native = _native_precision(device)
    if choice == "auto":
        return native
    if choice == "bf16" and native != "bf16" and device.type != "mps":
        console.warn(f"{device} emulates bf16, which is very slow. Drop --precision.")
    return choice


def _native_precision(device: torch.device) -> str:
    if device.type == "cuda":
        generation, _ = torch.cuda.get_device_capability(device)
        # bf16 came with Ampere. Before Volta there were no tensor cores, and fp16 gains nothing.
        return "bf16" if generation >= 8 else "fp16" if generation == 7 else "fp32"
    return "bf16" if device.type == "cpu" and _cpu_has_bf16() else "fp32"


def _cpu_has_bf16() -> bool:
    if not hasattr(torch.cpu, "get_capabilities"):
        return torch.cpu._is_avx512_bf16_supported()
    capabilities = torch.cpu.get_capabilities()
    return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))


def autocast(device: torch.device, precision: str) -> AbstractContextManager[Any]:
    return nullcontext() if precision == "fp32" else torch.autocast(device.type, DTYPES[precision])


def full_precision(device: torch.device) -> AbstractContextManager[Any]:
    """Suspend autocast, for sums that 16 bits would spoil."""
    if device.type == "meta":  # torch 2.11 cannot compile its own test for autocast.
        return nullcontext()
    return torch.autocast(device.type, enabled=False)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    optimised = torch.compile(function, dynamic=False)

    def call(*arguments: Any) -> Any:
        try:
            return optimised(*arguments)
        except torch._dynamo.exc.BackendCompilerFailed as error:
            reason = str(error).strip().partition("\n")[0][:200]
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
        f"Out of memory on {device}. Any checkpoints are whole.\nFree some memory, or start a run "
        "with a lower --image-size, --network-capacity or --fmap-max."
    )


def is_out_of_memory(error: Exception) -> bool:
    # Only CUDA's allocator has an exception of its own.
    signs = ("out of memory", "can't allocate memory", "not enough memory")
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        sign in str(error) for sign in signs
    )


def configure_torch(device: torch.device, *, deterministic: bool) -> None:
    """Set the process-wide switches for training on `device`."""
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
    # glibc hands large blocks back to the kernel, so every step would fault its pages in anew.
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(mmap_threshold, 1 << 30)
        mallopt(trim_threshold, 2**31 - 1)
