"""The devices and processes that train. These settings are never stored."""

import re
from dataclasses import dataclass
from typing import Any

from gantrain.config import flags
from gantrain.config.flags import (
    MACHINE,
    choice,
    flag,
    integer,
    positive,
    switch,
)


def device_choice(value: Any) -> str:
    name = flags.text(value).lower()
    cards = name.removeprefix("cuda:").split(",")
    if not re.fullmatch(r"auto|cpu|mps|cuda(:\d+(,\d+)*)?", name) or len(set(cards)) < len(cards):
        raise ValueError("auto, cpu, mps, cuda, or different cards such as cuda:1 or cuda:0,2")
    return name


def rendezvous_url(value: Any) -> str:
    url = flags.text(value)
    if not re.fullmatch(r"env://|tcp://.+:\d+|file://.+", url):
        raise ValueError("env://, tcp://HOST:PORT or file:///PATH")
    return url


@dataclass(frozen=True, kw_only=True)
class MachineSettings:
    device: str = flag("auto", device_choice, "cpu, mps, cuda, cuda:1 or cuda:0,2.", MACHINE)
    precision: str = flag(
        "auto", choice("auto", "fp32", "bf16", "fp16"), "fp32, bf16 or fp16.", MACHINE
    )
    fp16: bool = flag(False, switch, "Short for --precision fp16.", MACHINE)
    compile: bool = flag(False, switch, "Use torch.compile: slow to start.", MACHINE)
    deterministic: bool = flag(False, switch, "Exact resume on CUDA too; slower.", MACHINE)
    multi_gpus: bool = flag(False, switch, "Start one process for each GPU.", MACHINE)
    world_size: int | None = flag(None, integer(1), "How many processes train.", MACHINE)
    rank: int | None = flag(None, integer(0), "Join as this process, counted from 0.", MACHINE)
    dist_url: str | None = flag(
        None, rendezvous_url, "Where processes meet: env://, tcp:// or file://.", MACHINE
    )
    dist_backend: str | None = flag(
        None, choice("nccl", "gloo"), "Default: nccl on CUDA, else gloo.", MACHINE
    )
    dist_timeout: float = flag(600.0, positive, "Seconds to wait for another process.", MACHINE)
