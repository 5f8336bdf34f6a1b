"""Starting a run: in this process, in one process per GPU, or as one rank under a launcher."""

import math
import os
from typing import TYPE_CHECKING

from gantrain.config.flags import Overrides, select
from gantrain.config.invocation import Invocation
from gantrain.config.method import SMALLEST_MICRO_BATCH
from gantrain.config.resolve import check_batch_is_divisible
from gantrain.data.sources import open_source
from gantrain.errors import UsageError
from gantrain.loop.caller import COMMAND_LINE, Caller
from gantrain.recipes.registry import resolve
from gantrain.runs.folder import RunFolder
from gantrain.runtime import console
from gantrain.runtime.cluster import RankInfo, find_rank

if TYPE_CHECKING:
    import torch


def launch(overrides: Overrides, caller: Caller = COMMAND_LINE) -> None:
    overrides = _translate_peer_flags(overrides)
    settings = select(Invocation, overrides)
    rank_info = find_rank(settings, os.environ)
    if rank_info and rank_info.world_size == 1:
        rank_info = None  # A launcher that starts one process leaves the spawning to us.
    _check_early(overrides, rank_info)

    # Imported late, so that usage errors do not wait seconds for torch.
    from gantrain.loop.run import run_training
    from gantrain.loop.spawn import spawn
    from gantrain.runtime import devices

    usable = devices.usable_devices(settings.device)
    chosen = [device_for(rank_info, usable)] if rank_info else devices_to_train_on(settings, usable)
    if "batch_size" in overrides:
        check_batch_is_divisible(
            overrides["batch_size"], rank_info.world_size if rank_info else len(chosen)
        )
    if len(chosen) > 1:
        spawn(overrides, [str(device) for device in chosen], caller)
    else:
        run_training(overrides, rank_info or RankInfo(), str(chosen[0]), caller)


def _translate_peer_flags(overrides: Overrides) -> Overrides:
    """Accept stylegan2_pytorch's --fp16, and its batches of one image."""
    settings = select(Invocation, overrides)
    if settings.fp16:
        if settings.precision not in ("auto", "fp16"):
            raise UsageError(f"--fp16 contradicts --precision {settings.precision}. Drop one.")
        overrides = {**overrides, "precision": "fp16"}
    if overrides.get("batch_size", SMALLEST_MICRO_BATCH) < SMALLEST_MICRO_BATCH:
        images = overrides["batch_size"] * overrides.get("gradient_accumulate_every", 1)
        candidates = range(SMALLEST_MICRO_BATCH, math.isqrt(images) + 1)
        size = next((size for size in candidates if images % size == 0), images)
        if size < SMALLEST_MICRO_BATCH:
            raise UsageError("--batch-size must be 2 or more: one image has no batch statistics.")
        console.info(f"Batch statistics need 2 or more images, so the batch size is now {size}.")
        overrides = {**overrides, "batch_size": size, "gradient_accumulate_every": images // size}
    return overrides


def _check_early(overrides: Overrides, rank_info: RankInfo | None) -> None:
    """Refuse obvious mistakes before any process starts or any folder is created."""
    settings = select(Invocation, overrides)
    if settings.new and settings.load_from is not None:
        raise UsageError("--new starts over, and --load-from continues. Pass one of them.")
    if rank_info:
        return  # The ranks check together, so that none waits for one that has exited.
    for location in overrides.get("data", ()):
        open_source(location)
    if (maps := overrides.get("attn_data")) and not os.path.lexists(maps):
        raise UsageError(f"--attn-data: {maps} does not exist. Check the path.")
    is_fresh = settings.new or not RunFolder(settings).checkpoints.numbers()
    if is_fresh and settings.load_from is None:
        resolve(overrides, None, world_size=1)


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
                "For several on the CPU, pass --device cpu --world-size N."
            )
        return [first]

    lists_gpus = ":" in settings.device
    count = asked or (len(usable) if settings.multi_gpus or lists_gpus else 1)
    if count > len(usable):
        console.warn(f"--world-size {count} is lowered to {len(usable)}: one process for each GPU.")
    elif count < len(usable):
        cure = "Drop --world-size and pass" if asked else "Pass"
        console.warn(
            f"{len(usable) - count} of {len(usable)} GPUs stand idle. {cure} --multi-gpus."
        )
    return usable[:count]
