"""Seeding from position: a random number depends only on where in the run it is sampled.

So no RNG state is saved, and nothing that happens between steps can change the training.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from gantrain.runtime.devices import CPU
from gantrain.runtime.hashing import hash_of

_lock = threading.RLock()  # The default generator is shared by all threads.


def reseed(device: torch.device, *position: int | str) -> None:
    """Seed torch's generators for the CPU and `device` from `position`."""
    seed = hash_of(*position)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index or 0].manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


@contextmanager
def seeded(*position: int | str) -> Iterator[None]:
    """Like `reseed` for the CPU, but restores the caller's RNG state afterwards."""
    with _lock, torch.random.fork_rng(devices=[]):
        reseed(CPU, *position)
        yield
