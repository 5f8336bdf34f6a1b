"""Batches by position in the run, read ahead of the step that needs them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gantrain.config.data import DataSettings
from gantrain.config.flags import TRAINING, flags_of
from gantrain.config.settings import Settings
from gantrain.data import summary, view
from gantrain.data.labels import conditions
from gantrain.data.labels.classes import DIGESTS, LABELS
from gantrain.data.opening import OpenData, open_data
from gantrain.data.order import BalancedOrder, picture_at
from gantrain.data.pairs import Examples
from gantrain.errors import command
from gantrain.runtime import console
from gantrain.runtime.files import unused_path
from gantrain.runtime.hashing import hash_of, uniform

_STEPS_AHEAD = 2
_KIND_NAMES = {"lines": "line drawings", "grey": "grey", "colour": "in colour", "mask": "masks"}


class Batch(NamedTuple):
    pixels: np.ndarray  # uint8 [N, H, W, C]
    labels: np.ndarray | None = None  # one-hot [N, classes]
    guides: np.ndarray | None = None  # uint8 [N, H, W, 1 or 3]
    epoch_length: int = 1  # pictures in the data; with --crop-size, the crops that tile them


class Loader:
    def __init__(self, data: OpenData, settings: Settings, threads: ThreadPoolExecutor) -> None:
        self.catalog = data.catalog
        self.resolved = data.resolved  # settings chosen from the data, for the run to store
        self._data, self._settings, self._threads = data, settings, threads
        self._pending: dict[int, Future[list[np.ndarray]]] = {}
        self.epoch_length = len(self.catalog)
        if settings.crop_size:
            records = self.catalog.records
            crop_area = settings.crop_size**2 * min(settings.size) / max(settings.size)
            crops = records["width"] / crop_area * records["height"]
            self.epoch_length = int(np.maximum(crops, 1).sum())
        self.use_classes(self.catalog.classes)

    def use_classes(
        self, known: Sequence[str], arrays: Mapping[str, np.ndarray] | None = None
    ) -> None:
        """Number the classes as a model does. `arrays` are those that its checkpoint stored."""
        settings, self.classes = self._settings, self.catalog.classes
        self.labels: np.ndarray | None = None  # the model's class of each picture
        self._index: Callable[[int], int] = partial(
            picture_at, count=len(self.catalog), seed=settings.seed
        )
        if settings.conditional:
            self.classes = list(known)
            self.labels = self.catalog.class_numbers(known, arrays, _new_run_command(settings))
            if settings.balance_classes and len(set(np.bincount(self.labels)) - {0}) > 1:
                self._index = BalancedOrder(self.labels, settings.seed)

    def arrays(self) -> dict[str, np.ndarray]:
        """For checkpoints, so that a resumed run recognises its pictures and their classes."""
        labels = {} if self.labels is None else {LABELS: self.labels.astype(np.int32)}
        return {DIGESTS: self.catalog.digests} | labels

    def announce(self, *, is_new_run: bool = True) -> None:
        """Print what was found, and any warnings. Only a new run gets hints on its size."""
        conditional = self._settings.conditional
        summary.announce(self.catalog, conditional=conditional, is_new_run=is_new_run)
        if (pairs := self._data.pairs) and (maps := pairs.maps):
            conditions.check_shapes(self.catalog, maps, pairs.map_indices, refuse=is_new_run)
            reading = maps.preprocessing
            count = len(reading.map_colours)
            kind = f"maps of {count} classes" if count else _KIND_NAMES[reading.guide_kind]
            console.info(f"The guides are {kind}.")
        if held_out := self._data.held_out:
            pairs_are = console.pluralize(len(held_out.catalog), "pair is", "pairs are")
            console.info(f"{pairs_are} held out, for previews and scores.")
        elif pairs:
            console.info("No pairs are held out, so previews show those that it trains on.")

    @cached_property
    def held_out(self) -> Examples | None:
        return self._data.held_out and self._data.held_out.examples(self.classes)

    @cached_property
    def shown_pairs(self) -> Examples | None:
        return self.held_out or (self._data.pairs and self._data.pairs.examples(self.classes))

    def batch(self, positions: range, *, read_ahead: bool = True) -> Batch:
        """Reading ahead assumes that the next call's positions are one step later."""
        stride = self._settings.images_per_step
        steps = range(1 + _STEPS_AHEAD * read_ahead)
        wanted = [position + step * stride for step in steps for position in positions]
        self._pending = {
            position: self._pending.get(position) or self._threads.submit(self._views, position)
            for position in wanted
        }
        views = (self._pending[position].result() for position in positions)
        pixels, *guides = map(np.stack, zip(*views, strict=True))
        labels = None
        if self.labels is not None:
            numbers = self.labels[list(map(self._index, positions))]
            labels = (numbers[:, None] == np.arange(len(self.classes))).astype(np.float32)
        return Batch(pixels, labels, guides[0] if guides else None, self.epoch_length)

    def _views(self, position: int) -> list[np.ndarray]:
        """The picture and its guide map, if any, cropped and mirrored alike."""
        settings, pairs, index = self._settings, self._data.pairs, self._index(position)
        items = [(self.catalog.lazy_pixels(index), self.catalog.preprocessing)]
        if pairs and (maps := pairs.maps):
            items.append((maps.lazy_pixels(pairs.map_indices[index]), maps.preprocessing))
        where = (settings.seed, position)
        zoom = uniform(*where, "crop") < settings.dataset_aug_prob
        if settings.crop_size:  # The map may have another resolution than its picture.
            size = view.uncropped_size(*items[0])
            box = view.random_box(size, items[0][1], where, zoom=zoom)
            views = [view.crop_view(*item, box, size) for item in items]
        elif zoom:
            views = [view.zoomed_view(*item, where) for item in items]
        else:
            views = [view.plain_view(*item) for item in items]
        if pairs and not pairs.maps:
            views.append(pairs.made_guide(views[0], hash_of(*where, "edges") % 2**32))
        is_mirrored = settings.mirror and uniform(*where, "mirror") < 0.5
        return [picture[:, ::-1] for picture in views] if is_mirrored else views


def _new_run_command(settings: Settings) -> str:
    names = [name for name, flag in flags_of(DataSettings).items() if flag.kind == TRAINING]
    names += ["models_dir", "results_dir"]
    own = {n: value for n in names if (value := getattr(settings, n)) != getattr(Settings, n)}
    run = Path(settings.models_dir, settings.name)
    return command("train", **own, conditional=True, name=unused_path(run).name, init_from=run)


@contextmanager
def open_loader(settings: Settings, classes: Sequence[str] = ()) -> Iterator[Loader]:
    with open_data(settings, classes) as data:
        threads = ThreadPoolExecutor(data.threads)
        try:
            yield Loader(data, settings, threads)
        finally:
            threads.shutdown(cancel_futures=True)
