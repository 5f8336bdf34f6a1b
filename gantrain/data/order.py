"""The order of the pictures: a stateless function of the seed and the images seen."""

import hashlib
from functools import lru_cache

import numpy as np


def picture_at(position: int, count: int, seed: int) -> int:
    """The picture shown after `position` others. Each of `count` comes once in each epoch."""
    epoch, offset = divmod(position, count)
    return int(_shuffled(count, seed, epoch)[offset])


class BalancedOrder:
    """The classes take turns, and each goes through its own pictures, epoch by epoch."""

    def __init__(self, labels: np.ndarray, seed: int) -> None:
        self._members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
        self._seed = seed
        self._shuffled = lru_cache(2 * len(self._members) + 4)(_shuffled.__wrapped__)

    def __call__(self, position: int) -> int:
        turn, place = divmod(position, len(self._members))
        number = self._shuffled(len(self._members), f"{self._seed}/classes", turn)[place]
        members = self._members[number]
        epoch, offset = divmod(turn, len(members))
        return int(members[self._shuffled(len(members), f"{self._seed}/{number}", epoch)[offset]])


@lru_cache(maxsize=4)
def _shuffled(count: int, seed: int | str, epoch: int) -> np.ndarray:
    stream = hashlib.shake_128(f"order/{seed}/{epoch}".encode()).digest(8 * count)
    return np.argsort(np.frombuffer(stream, "<u8"), kind="stable")


def share_of_step(images_seen: int, images_per_step: int, rank: int, world_size: int) -> range:
    """The positions that one process reads in the step that follows `images_seen`."""
    share = images_per_step // world_size
    return range(images_seen + rank * share, images_seen + (rank + 1) * share)
