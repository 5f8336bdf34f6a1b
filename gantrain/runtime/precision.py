"""Choosing among fp32, bf16 and fp16, and computing in them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from gantrain.errors import setting
from gantrain.runtime import console

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def choose_precision(choice: str, device: torch.device) -> str:
    native = _native_precision(device)
    if choice == "auto":
        return native
    if choice == "bf16" and native != "bf16" and device.type != "mps":
        console.warn(f"{device} emulates bf16, which is very slow. Drop {setting('precision')}.")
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
    if device.type == "meta":  # torch 2.11 cannot compile its check that a device has autocast.
        return nullcontext()
    return torch.autocast(device.type, enabled=False)


@contextmanager
def tf32() -> Iterator[None]:
    """Let CUDA multiply fp32 matrices on its tensor cores, as it convolves them."""
    matmul = torch.backends.cuda.matmul
    if (before := matmul.fp32_precision) == "tf32":
        yield
        return
    matmul.allow_tf32 = True  # torch raises if its two switches disagree, and this one sets both.
    try:
        yield
    finally:
        matmul.allow_tf32, matmul.fp32_precision = False, before
