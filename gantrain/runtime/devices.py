"""Finding the devices that torch can use, and saying why it cannot use others."""

import os
import re
import shutil

import torch

from gantrain.errors import UsageError, setting
from gantrain.runtime import console

CPU = torch.device("cpu")
_INSTALL_URL = "https://pytorch.org/get-started/locally/"


def usable_devices(choice: str) -> list[torch.device]:
    """Every device that the `device` setting allows, the first choice first."""
    kind, _, listed = choice.partition(":")
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    asked, drop = setting("device", choice), f"Drop {setting('device')}"
    if kind == "auto":
        return _best_devices(gpus)
    if kind == "mps" and not torch.backends.mps.is_available():
        raise UsageError(f"{asked} needs a Mac with Apple silicon. {drop}.")
    if kind != "cuda":
        return [torch.device(kind)]
    if not gpus:
        _warn_of_unused_gpu()
        raise UsageError(f"{asked}: torch finds no CUDA GPU. {drop} to use the CPU.")
    indices = [int(index) for index in listed.split(",")] if listed else list(range(gpus))
    if max(indices) >= gpus:
        raise UsageError(f"{asked}: this machine's GPUs are numbered 0 to {gpus - 1}.")
    if problem := next(filter(None, map(missing_kernels, indices)), None):
        raise UsageError(f"{asked}: {problem}")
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
