"""The devices and processes that train. These settings are never stored."""

import re
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, NonNegativeInt, PositiveInt

from gantrain.config import flags
from gantrain.config.flags import MACHINE, flag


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


@dataclass(frozen=True, kw_only=True)
class MachineSettings:
    device: str = flag("auto", device_choice, "cpu, mps, cuda, cuda:1 or cuda:0,2.", MACHINE)
    precision: Literal["auto", "fp32", "bf16", "fp16"] = flag(
        "auto", help="fp32, bf16 or fp16.", kind=MACHINE
    )
    fp16: bool = flag(False, help="Short for --precision fp16.", kind=MACHINE)
    compile: bool = flag(False, help="Use torch.compile: slow to start.", kind=MACHINE)
    cuda_graphs: bool = flag(True, help="On CUDA, replay the step as a CUDA graph.", kind=MACHINE)
    deterministic: bool = flag(
        True, help="On CUDA, resume to the very same bits. false is faster.", kind=MACHINE
    )
    multi_gpus: bool = flag(False, help="Start one process for each GPU.", kind=MACHINE)
    world_size: PositiveInt | None = flag(
        None, help="How many processes train.", kind=MACHINE, instead_of=("gpus", "num_gpus")
    )
    rank: NonNegativeInt | None = flag(
        None, help="Join as this process, counted from 0.", kind=MACHINE
    )
    dist_url: str | None = flag(
        None, rendezvous_url, "The rendezvous address: env://, tcp:// or file://.", MACHINE
    )
    dist_backend: Literal["nccl", "gloo"] | None = flag(
        None, help="Default: nccl on CUDA, else gloo.", kind=MACHINE
    )
    # torch keeps some timeouts as 32-bit counts of milliseconds, which overflow after 24 days.
    dist_timeout: Annotated[float, Field(gt=0, le=2_000_000)] = flag(
        600.0, help="Seconds to wait for another process.", kind=MACHINE
    )


class Machine(NamedTuple):
    """What a recipe may choose a new run's defaults from."""

    device_type: str = "cpu"
    memory_bytes: float = 0  # of the device that has least
    ranks: int = 1
