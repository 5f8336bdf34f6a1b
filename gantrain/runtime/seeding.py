"""Randomness from position: a draw depends on where in the run it is made, and on nothing else.

No generator's state is ever saved, and nothing that happens between steps can disturb one.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from gantrain.runtime.devices import CPU
from gantrain.runtime.hashing import hash_of


def reseed(device: torch.device, *position: int | str) -> None:
    """Make torch's next draws, on the CPU and on `device`, a function of `position`."""
    seed = hash_of(*position)
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index or 0].manual_seed(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


@contextmanager
def seeded(*position: int | str) -> Iterator[None]:
    """Like `reseed` for the CPU, and afterwards the caller's own stream goes on untouched."""
    with torch.random.fork_rng(devices=[]):
        reseed(CPU, *position)
        yield
