"""Batches by position, read ahead of the step that needs them."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gantrain.config.command_line import resume_command
from gantrain.config.data import LEGACY, DataSettings
from gantrain.config.flags import select
from gantrain.config.settings import Settings
from gantrain.data import cache, conditions
from gantrain.data.catalog import Catalog
from gantrain.data.classes import DIGESTS, LABELS
from gantrain.data.order import picture_at
from gantrain.data.preprocess import Preprocessing, view
from gantrain.data.workers import Workers, cores
from gantrain.runtime.files import unused_path

_STEPS_AHEAD = 2
_MOST_DEFAULT_WORKERS = 16


class Batch(NamedTuple):
    pixels: np.ndarray  # [count, height, width, channels] bytes
    labels: np.ndarray | None = None  # [count, classes], one-hot
    guides: np.ndarray | None = None  # [count, height, width, 1] bytes
    epoch_length: int = 1  # pictures in the data


class Loader:
    def __init__(
        self,
        catalog: Catalog,
        maps: Catalog | None,
        settings: Settings,
        threads: ThreadPoolExecutor,
    ) -> None:
        self.catalog, self._maps = catalog, maps
        self._settings, self._threads = settings, threads
        self._pending: dict[int, Future[list[np.ndarray]]] = {}
        self.resolved: dict[str, Any] = {}  # settings chosen from the data, for the run to store
        if settings.conditional:
            conditions.require_classes(catalog)
        if maps:
            self._map_places = conditions.require_guides(catalog, maps)
        self.use_classes(catalog.classes)

    def use_classes(
        self, known: Sequence[str], arrays: Mapping[str, np.ndarray] | None = None
    ) -> None:
        """Number the classes as a model does. `arrays` are those that its checkpoint stored."""
        settings, self.classes = self._settings, self.catalog.classes
        self.labels: np.ndarray | None = None  # the model's class of each picture
        if settings.conditional:
            self.classes = list(known)
            self.labels = self.catalog.class_numbers(known, arrays, _new_run_command(settings))

    def arrays(self) -> dict[str, np.ndarray]:
        """For checkpoints, so that a resumed run recognises its pictures and their classes."""
        labels = {} if self.labels is None else {LABELS: self.labels.astype(np.int32)}
        return {DIGESTS: self.catalog.digests} | labels

    def announce(self) -> None:
        self.catalog.stats.announce()

    @property
    def palette(self) -> np.ndarray | None:
        """With --pixel-art, the only colours in a batch: uint8 [colours, channels]."""
        settings = replace(self._settings, **self.resolved)
        return np.array(settings.palette_colours, np.uint8) if settings.pixel_art else None

    def batch(self, positions: range, *, read_ahead: bool = True) -> Batch:
        """Later steps are expected a whole step apart."""
        stride = self._settings.images_per_step
        steps = range(1 + _STEPS_AHEAD * read_ahead)
        wanted = [position + step * stride for step in steps for position in positions]
        self._pending = {
            position: self._pending.get(position) or self._threads.submit(self._views, position)
            for position in wanted
        }
        views = (self._pending[position].result() for position in positions)
        pixels, *guides = map(np.stack, zip(*views, strict=True))
        labels = self._labels(positions) if self._settings.conditional else None
        return Batch(pixels, labels, guides[0] if guides else None, len(self.catalog))

    def _index(self, position: int) -> int:
        return picture_at(position, len(self.catalog), self._settings.seed)

    def _labels(self, positions: range) -> np.ndarray:
        assert self.labels is not None
        numbers = self.labels[list(map(self._index, positions))]
        return (numbers[:, None] == np.arange(len(self.classes))).astype(np.float32)

    def _views(self, position: int) -> list[np.ndarray]:
        """The picture and any map, which one position crops and mirrors alike."""
        settings, index = self._settings, self._index(position)
        shown = [(self.catalog, index)]
        if self._maps:
            shown.append((self._maps, self._map_places[index]))
        return [
            view(
                catalog.pixels(place),
                catalog.preprocessing,
                crop_prob=settings.dataset_aug_prob,
                mirror=settings.mirror,
                position=(settings.seed, position),
            )
            for catalog, place in shown
        ]


def _new_run_command(settings: Settings) -> str:
    kept = ("data", "attn_data", "labels", "label_column", "cut", "models_dir", "results_dir")
    values = {name: getattr(settings, name) for name in kept}
    return resume_command(
        {
            name: value
            for name, value in values.items()
            if value not in (getattr(Settings, name), LEGACY)
        },
        conditional=True,
        name=unused_path(Path(settings.models_dir, settings.name)).name,
        init_from=Path(settings.models_dir, settings.name),
    )


@contextmanager
def open_catalog(settings: DataSettings) -> Iterator[Catalog]:
    """The pictures that a run with these settings trains on."""
    with open_loader(select(Settings, vars(settings))) as loader:
        yield loader.catalog


@contextmanager
def open_loader(settings: Settings) -> Iterator[Loader]:
    preprocessing = Preprocessing.of(settings)
    folder = Path(settings.cache_dir) if settings.cache_dir else cache.default_folder()
    store = cache.Cache(folder, settings.cache_gb * 1e9)
    count = settings.num_workers
    workers = Workers(min(cores(), _MOST_DEFAULT_WORKERS) if count is None else count)
    threads = ThreadPoolExecutor(workers.threads)
    try:
        catalog, maps = Catalog(settings.data, preprocessing, store, workers), None
        if settings.attn_data:
            maps = Catalog([settings.attn_data], preprocessing.of_guides(), store, workers)
        yield Loader(catalog, maps, settings, threads)
    finally:
        threads.shutdown(cancel_futures=True)
        workers.rest()
