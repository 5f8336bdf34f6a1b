"""Bytes and time of communication in a step.

torchrun --standalone --nproc-per-node 2 -m benchmarks.communication
"""

import os
import time

import torch
import torch.distributed as dist

from benchmarks.common import machine, make_trainer, random_pixels, table
from gantrain.config.settings import Settings
from gantrain.loop.launch import device_for
from gantrain.runtime import devices, distributed
from gantrain.runtime.cluster import find_rank
from gantrain.runtime.configure import configure_torch

CASES = (("fast", 128), ("stylegan2", 256))
STEPS = 16  # one full cycle of the lazy penalties


def collectives_of(group, recipe: str, image_size: int) -> list[torch.Tensor]:
    """Tensors like those that STEPS real steps reduce.

    Their order comes from a tiny model, and their sizes from the full one, so that the benchmark
    does not have to wait for full steps.
    """
    tiny = make_trainer(group, recipe=recipe, image_size=32, network_capacity=1, fmap_max=4)
    full = make_trainer(group, recipe=recipe, image_size=image_size)
    full_size = {id(tiny.optimizers[n].buffer): full.optimizers[n].buffer for n in full.optimizers}
    reduced, all_reduce = [], dist.all_reduce

    def record(tensor, *arguments, **options):
        reduced.append(full_size.get(id(tensor), torch.zeros_like(tensor)))
        return all_reduce(tensor, *arguments, **options)

    dist.all_reduce = record
    try:
        for _ in range(STEPS):
            tiny.train(random_pixels(tiny))
    finally:
        dist.all_reduce = all_reduce
    return reduced


def seconds_to_reduce(group, tensors: list[torch.Tensor]) -> float:
    group.all_reduce_max([0], "the start")
    began = time.perf_counter()
    for tensor in tensors:
        group.all_reduce_sum(tensor, "the benchmark")
    tensors[-1].tolist()  # Waits for the device.
    return time.perf_counter() - began


def main() -> None:
    rank_info = find_rank(Settings(), os.environ)
    if rank_info is None or rank_info.world_size < 2:
        raise SystemExit(__doc__)
    device = device_for(rank_info, devices.usable_devices("auto"))
    configure_torch(device, deterministic=False)
    measured = []
    with distributed.joined(rank_info, device, None, 600) as group:
        for recipe, size in CASES:
            tensors = collectives_of(group, recipe, size)
            count, size_bytes = len(tensors) / STEPS, sum(t.nbytes for t in tensors) / STEPS
            seconds = min(seconds_to_reduce(group, tensors) for _ in range(3)) / STEPS
            name = f"`{recipe}`, {size} px"
            measured.append(
                [name, f"{count:.2f}", f"{size_bytes / 1e6:.1f} MB", f"{1e3 * seconds:.0f} ms"]
            )
    if rank_info.rank == 0:
        print(f"{rank_info.world_size} processes on {device.type}; {machine()}\n")
        print(table(["For each step", "Collectives", "Bytes", "Time"], measured))


if __name__ == "__main__":
    main()
