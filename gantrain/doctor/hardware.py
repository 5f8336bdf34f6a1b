"""Checks of the devices, and of communication between them."""

import torch
import torch.distributed as dist
import torch.multiprocessing as mp

from gantrain.doctor.isolation import START_METHOD
from gantrain.errors import GantrainError
from gantrain.runtime import console, devices, distributed
from gantrain.runtime.cluster import RankInfo
from gantrain.runtime.configure import configure_torch
from gantrain.runtime.precision import choose_precision, supported_precisions

_TIMEOUT_SECONDS = 60
_VALUES = 1 << 20  # Small messages can pass where gradients would not.


def find_devices(choice: str) -> tuple[list[str], list[str]]:
    """The devices that training could use, and the precisions that the first one supports."""
    usable = devices.usable_devices(choice)
    return list(map(str, usable)), supported_precisions(usable[0])


def check_device(choice: str) -> str:
    """No GPU is left unused by a wrong torch, and each device runs a kernel."""
    if choice == "auto":
        gpus = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
        for problem in (devices.unused_gpu(), *map(devices.missing_kernels, gpus)):
            if problem:
                raise GantrainError(problem)
    usable = devices.usable_devices(choice)
    for device in usable:
        ones = torch.ones(8, 8, device=device)
        if (ones @ ones).sum().item() != 8**3:
            raise GantrainError(f"{device} multiplies matrices wrongly.")
    precision = choose_precision("auto", usable[0])
    return f"{'; '.join(map(_describe, usable))}; the default precision is {precision}"


def _describe(device: torch.device) -> str:
    if device.type == "cuda":
        gpu = torch.cuda.get_device_properties(device)
        toolkit = f"CUDA {torch.version.cuda}" if torch.version.cuda else "ROCm"
        return f"{device} ({gpu.name}, {console.format_size(gpu.total_memory)}, {toolkit})"
    if device.type == "cpu":
        threads = console.pluralize(torch.get_num_threads(), "thread")
        return f"cpu ({torch.backends.cpu.get_cpu_capability()}, {threads})"
    return str(device)


def check_collective(device_names: list[str]) -> str:
    """One process for each device joins the others as in training, and they sum a tensor."""
    count = len(device_names)
    with distributed.hosted_ranks(count) as ranks:
        try:
            mp.start_processes(_all_reduce, (ranks, device_names), count, start_method=START_METHOD)
        except mp.ProcessRaisedException as error:
            # The message is a traceback, of which the last exception's text matters.
            raise GantrainError(
                " ".join(error.msg.rpartition("\n  ")[2].splitlines()[1:])
            ) from None
    backend = "NCCL" if device_names[0] != "cpu" and dist.is_nccl_available() else "gloo"
    return f"{count} processes summed a tensor over {backend}"


def _all_reduce(rank: int, ranks: list[RankInfo], device_names: list[str]) -> None:
    device = torch.device(device_names[rank])
    configure_torch(device, deterministic=False)
    with distributed.joined(ranks[rank], device, None, _TIMEOUT_SECONDS) as group:
        total = group.all_reduce_sum(torch.full([_VALUES], rank + 1.0, device=device), "a sum")
        if not (total == sum(range(1, group.size + 1))).all():
            raise GantrainError(f"Rank {rank} received a wrong sum.")
