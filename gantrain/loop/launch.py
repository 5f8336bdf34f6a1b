"""Starting a run: in this process, in one process per GPU, or as one rank under a launcher."""

import os
from typing import TYPE_CHECKING

from gantrain.config.guides import WORDS
from gantrain.config.invocation import Invocation
from gantrain.config.machine import Machine
from gantrain.data.sources import open_source
from gantrain.errors import UsageError, setting
from gantrain.loop import resolve
from gantrain.loop.request import TrainRequest
from gantrain.runs.folder import RunFolder
from gantrain.runtime import console
from gantrain.runtime.cluster import RankInfo, find_rank

if TYPE_CHECKING:
    import torch


def launch(request: TrainRequest) -> None:
    request = request.in_our_terms()
    invocation = request.invocation
    rank_info = find_rank(invocation, os.environ)
    if rank_info and rank_info.world_size == 1:
        rank_info = None  # A launcher that starts one process leaves the spawning to us.
    if not rank_info:  # Ranks check together, so that none waits for one that has exited.
        _check_early(request)

    # Imported late, so that usage errors do not wait seconds for torch.
    from gantrain.loop.run import run_training
    from gantrain.loop.spawn import spawn
    from gantrain.runtime import devices

    usable = devices.usable_devices(invocation.device)
    chosen = (
        [device_for(rank_info, usable)] if rank_info else devices_to_train_on(invocation, usable)
    )
    if batch_size := request.given.get("batch_size"):
        ranks = rank_info.world_size if rank_info else len(chosen)
        resolve.check_batch_is_divisible(batch_size, ranks)
    if len(chosen) > 1:
        spawn(request, [str(device) for device in chosen])
    else:
        run_training(request, rank_info or RankInfo(), str(chosen[0]))


def _check_early(request: TrainRequest) -> None:
    """Refuse obvious mistakes before any process starts or any folder is created."""
    invocation = request.invocation
    for location in request.given.get("data", ()):
        open_source(location)
    if (maps := request.given.get("guides")) and maps not in WORDS and not os.path.lexists(maps):
        raise UsageError(
            f"{setting('guides')}: {maps} does not exist. Give a path, or {', '.join(WORDS)}."
        )
    is_fresh = invocation.new or not RunFolder(invocation).checkpoints.numbers()
    if is_fresh and invocation.load_from is None and invocation.init_from in (None, "none"):
        resolve.for_new_run(request, Machine())


def device_for(rank_info: RankInfo, usable: list["torch.device"]) -> "torch.device":
    """The device of a process that a launcher started."""
    if len(usable) == 1:  # The CPU, or a scheduler has shown each process only its own GPU.
        return usable[0]
    if rank_info.local_rank >= len(usable):
        raise UsageError(
            f"Process {rank_info.local_rank + 1} of this machine has no GPU: "
            f"there are {len(usable)}. Start one process for each."
        )
    return usable[rank_info.local_rank]


def devices_to_train_on(settings: Invocation, usable: list["torch.device"]) -> list["torch.device"]:
    """One device for each process that we start ourselves."""
    first, asked = usable[0], settings.world_size
    if first.type == "cpu" and settings.device == "cpu" and asked:
        return [first] * asked
    if first.type != "cuda":
        if settings.multi_gpus or (asked or 1) > 1:
            console.warn(
                f"There is no CUDA GPU to use, so one process trains on the {first.type.upper()}. "
                f"For several on the CPU, pass {setting('device', 'cpu')} and "
                f"{setting('world_size')}."
            )
        return [first]

    lists_gpus = ":" in settings.device
    count = asked or (len(usable) if settings.multi_gpus or lists_gpus else 1)
    if count > len(usable):
        console.warn(
            f"{setting('world_size', count)} is lowered to {len(usable)}: one for each GPU."
        )
    elif count < len(usable):
        cure = f"Drop {setting('world_size')} and pass" if asked else "Pass"
        console.warn(
            f"{len(usable) - count} of {len(usable)} GPUs stand idle. "
            f"{cure} {setting('multi_gpus', True)}."
        )
    return usable[:count]
