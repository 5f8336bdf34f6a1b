"""The devices and processes that train. These settings are never stored."""

import re
from dataclasses import dataclass
from typing import Any

from gantrain.config import flags
from gantrain.config.flags import MACHINE, choice, flag, integer, switch


def device_choice(value: Any) -> str:
    name = flags.text(value).lower()
    indices = name.removeprefix("cuda:").split(",")
    has_repeats = len(set(indices)) < len(indices)
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+(,\d+)*)?", name) or has_repeats:
        raise ValueError("auto, cpu, mps, cuda, or distinct GPUs such as cuda:1 or cuda:0,2")
    return name


def rendezvous_url(value: Any) -> str:
    url = flags.text(value)
    match = re.fullmatch(r"env://|tcp://.+:(?P<port>[0-9]{1,5})|file://.+", url)
    if not match or not 0 < int(match["port"] or 1) < 2**16:
        raise ValueError("env://, tcp://HOST:PORT with a port from 1 to 65535, or file:///PATH")
    return url


# torch keeps some timeouts as 32-bit counts of milliseconds, which overflow after 24 days.
_timeout = flags.number("a number of seconds above 0, up to 2000000", lambda s: 0 < s <= 2e6)


@dataclass(frozen=True, kw_only=True)
class MachineSettings:
    device: str = flag("auto", device_choice, "cpu, mps, cuda, cuda:1 or cuda:0,2.", MACHINE)
    precision: str = flag(
        "auto", choice("auto", "fp32", "bf16", "fp16"), "fp32, bf16 or fp16.", MACHINE
    )
    fp16: bool = flag(False, switch, "Short for --precision fp16.", MACHINE)
    compile: bool = flag(False, switch, "Use torch.compile: slow to start.", MACHINE)
    cuda_graphs: bool = flag(True, switch, "On CUDA, replay the step as a CUDA graph.", MACHINE)
    deterministic: bool = flag(False, switch, "Exact resume on CUDA too; slower.", MACHINE)
    multi_gpus: bool = flag(False, switch, "Start one process for each GPU.", MACHINE)
    world_size: int | None = flag(None, integer(1), "How many processes train.", MACHINE)
    rank: int | None = flag(None, integer(0), "Join as this process, counted from 0.", MACHINE)
    dist_url: str | None = flag(
        None, rendezvous_url, "The rendezvous address: env://, tcp:// or file://.", MACHINE
    )
    dist_backend: str | None = flag(
        None, choice("nccl", "gloo"), "Default: nccl on CUDA, else gloo.", MACHINE
    )
    dist_timeout: float = flag(600.0, _timeout, "Seconds to wait for another process.", MACHINE)
