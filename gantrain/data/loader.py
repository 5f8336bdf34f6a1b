"""Batches by position, read ahead of the step that needs them."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from gantrain.config import Settings
from gantrain.data import cache
from gantrain.data.catalog import Catalog
from gantrain.data.framing import Framing, view
from gantrain.data.order import picture_at
from gantrain.data.workers import Workers, cores

_STEPS_AHEAD = 2
_MOST_DEFAULT_WORKERS = 16


class Loader:
    def __init__(self, catalog: Catalog, settings: Settings, threads: ThreadPoolExecutor) -> None:
        self.catalog = catalog
        self._settings, self._threads = settings, threads
        self._pending: dict[int, Future[np.ndarray]] = {}

    def batch(self, positions: range, *, read_ahead: bool = True) -> np.ndarray:
        """[count, height, width, channels] bytes. Later steps are expected a whole step apart."""
        stride = self._settings.images_per_step
        steps = range(1 + _STEPS_AHEAD * read_ahead)
        wanted = [position + step * stride for step in steps for position in positions]
        self._pending = {
            position: self._pending.get(position) or self._threads.submit(self._picture, position)
            for position in wanted
        }
        return np.stack([self._pending[position].result() for position in positions])

    def _picture(self, position: int) -> np.ndarray:
        settings = self._settings
        return view(
            self.catalog.pixels(picture_at(position, len(self.catalog), settings.seed)),
            self.catalog.framing,
            crop_prob=settings.dataset_aug_prob,
            mirror=settings.mirror,
            position=(settings.seed, position),
        )


@contextmanager
def open_loader(settings: Settings) -> Iterator[Loader]:
    framing = Framing(
        settings.image_size,
        settings.fit,
        settings.greyscale,
        settings.transparent,
        random_crops=settings.dataset_aug_prob > 0,
    )
    folder = Path(settings.cache_dir) if settings.cache_dir else cache.default_folder()
    count = settings.num_workers
    workers = Workers(min(cores(), _MOST_DEFAULT_WORKERS) if count is None else count)
    threads = ThreadPoolExecutor(workers.threads)
    try:
        catalog = Catalog(
            settings.data, framing, cache.Cache(folder, settings.cache_gb * 1e9), workers
        )
        yield Loader(catalog, settings, threads)
    finally:
        threads.shutdown(cancel_futures=True)
        workers.rest()
