"""Starting a run: in this process, in one spawned for each GPU, or as one of a launcher's."""

import os
from typing import TYPE_CHECKING

from gantrain import console
from gantrain.cluster import Seat, find_seat
from gantrain.config import SMALLEST_MICRO_BATCH, Settings
from gantrain.data.sources import Source
from gantrain.errors import UsageError
from gantrain.resolve import Given, check_batch_is_shareable, resolve
from gantrain.runs.folder import RunFolder

if TYPE_CHECKING:
    import torch


def launch(given: Given) -> None:
    given = _in_our_terms(given)
    settings = Settings(**given)
    seat = find_seat(settings, os.environ)
    if seat and seat.world_size == 1:
        seat = None  # A launcher's only process is free to spawn.
    _check_early(given, seat)

    # Only now, because importing torch takes seconds that a usage error should not wait for.
    from gantrain import devices
    from gantrain.spawn import spawn
    from gantrain.training.run import run_training

    usable = devices.usable_devices(settings.device)
    chosen = [device_for(seat, usable)] if seat else devices_to_train_on(settings, usable)
    if "batch_size" in given:
        check_batch_is_shareable(settings.batch_size, seat.world_size if seat else len(chosen))
    if len(chosen) > 1:
        spawn(given, [str(device) for device in chosen])
    else:
        run_training(given, seat or Seat(), str(chosen[0]))


def _in_our_terms(given: Given) -> Given:
    """Two things that stylegan2_pytorch's command lines say in another way."""
    settings = Settings(**given)
    if settings.fp16:
        if settings.precision not in ("auto", "fp16"):
            raise UsageError(f"--fp16 contradicts --precision {settings.precision}. Drop one.")
        given = {**given, "precision": "fp16"}
    if settings.batch_size < SMALLEST_MICRO_BATCH:
        images = settings.images_per_step
        sizes = (size for size in range(SMALLEST_MICRO_BATCH, images + 1) if images % size == 0)
        if not (size := next(sizes, None)):
            raise UsageError("--batch-size must be 2 or more: one image has no batch statistics.")
        console.say(f"One image has no batch statistics, so a step takes {size} at a time.")
        given = {**given, "batch_size": size, "gradient_accumulate_every": images // size}
    return given


def _check_early(given: Given, seat: Seat | None) -> None:
    """Refuse what is plainly wrong before any process starts or any folder is made."""
    settings = Settings(**given)
    if settings.new and settings.load_from is not None:
        raise UsageError("--new starts over, and --load-from continues. Pass one of them.")
    if seat:
        return  # The ranks check together, so that none waits for one that has given up.
    for location in settings.data:
        Source.at(location)
    if settings.attn_data and not os.path.lexists(settings.attn_data):
        raise UsageError(f"--attn-data: {settings.attn_data} does not exist. Check the path.")
    is_fresh = settings.new or not RunFolder(settings).checkpoints.numbers()
    if is_fresh and settings.load_from is None:
        resolve(given, None, world_size=1)


def device_for(seat: Seat, usable: list["torch.device"]) -> "torch.device":
    """The device of a process that a launcher started."""
    if len(usable) == 1:  # The CPU, or a scheduler has shown each process only its own GPU.
        return usable[0]
    if seat.local_rank >= len(usable):
        raise UsageError(
            f"Process {seat.local_rank + 1} of this machine has no GPU: there are {len(usable)}. "
            "Start one process for each."
        )
    return usable[seat.local_rank]


def devices_to_train_on(settings: Settings, usable: list["torch.device"]) -> list["torch.device"]:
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

    names_cards = ":" in settings.device
    count = asked or (len(usable) if settings.multi_gpus or names_cards else 1)
    if count > len(usable):
        console.warn(f"--world-size {count} is lowered to {len(usable)}: one process for each GPU.")
    elif count < len(usable):
        cure = "Drop --world-size and pass" if asked else "Pass"
        console.warn(
            f"{len(usable) - count} of {len(usable)} GPUs stand idle. {cure} --multi-gpus."
        )
    return usable[:count]
