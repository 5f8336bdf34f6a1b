"""Bytes and time of communication in a step, and estimates for more GPUs.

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
# Assumed, not measured: GPUs, bytes a second along a ring, and seconds for each hop.
FABRICS = {
    "8 GPUs, NVLink": (8, 200e9, 3e-6),
    "8 GPUs, PCIe": (8, 12e9, 8e-6),
    "64 GPUs, 200 Gb/s": (64, 22e9, 8e-6),
    "64 GPUs, 25 Gb/s": (64, 2.8e9, 30e-6),
}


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
            group.all_reduce_max([0, 0, 0], "whether to stop")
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
    measured, projected = [], []
    with distributed.joined(rank_info, device, None, 600) as group:
        for recipe, size in CASES:
            tensors = collectives_of(group, recipe, size)
            count, size_bytes = len(tensors) / STEPS, sum(t.nbytes for t in tensors) / STEPS
            seconds = min(seconds_to_reduce(group, tensors) for _ in range(3)) / STEPS
            name = f"`{recipe}`, {size} px"
            measured.append(
                [name, f"{count:.2f}", f"{size_bytes / 1e6:.1f} MB", f"{1e3 * seconds:.0f} ms"]
            )
            # A ring makes 2(n - 1) hops, each with an n-th of the bytes.
            ring = (
                2 * (n - 1) * (size_bytes / n / rate + count * hop)
                for n, rate, hop in FABRICS.values()
            )
            projected.append([name, *(f"{1e3 * seconds:.1f} ms" for seconds in ring)])
    if rank_info.rank == 0:
        print(f"{rank_info.world_size} processes on {device.type}; {machine()}\n")
        print(table(["Measured, for each step", "Collectives", "Bytes", "Time"], measured))
        print(table(["Projected, for each step", *FABRICS], projected))


if __name__ == "__main__":
    main()
