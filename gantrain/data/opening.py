"""From settings to the catalogs of a run's pictures and guide maps."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gantrain.config.data import AUTO, FOLDERS, DataSettings
from gantrain.config.data_sources import PythonData
from gantrain.config.size import MIN_SIDE
from gantrain.data.cache import Cache, default_folder
from gantrain.data.cache.scanner import Scanner
from gantrain.data.cache.workers import Workers
from gantrain.data.catalog import Catalog
from gantrain.data.labels import conditions
from gantrain.data.labels.labeller import Labeller
from gantrain.data.labels.splits import ALL, TEST, TRAIN, VAL
from gantrain.data.preprocess import Preprocessing
from gantrain.data.reading import class_maps
from gantrain.data.sources import Source, open_source
from gantrain.data.sources.base import NoPictures
from gantrain.data.sources.video import Video
from gantrain.errors import setting
from gantrain.runtime import console
from gantrain.runtime.cores import cores

_MAX_DEFAULT_WORKERS = 16


class OpenData(NamedTuple):
    catalog: Catalog
    maps: Catalog | None
    map_indices: np.ndarray | None  # of each picture's guide map
    resolved: dict[str, Any]  # settings that were chosen from the data
    threads: int  # how many can decode at once


@contextmanager
def open_data(settings: DataSettings, classes: Sequence[str] = ()) -> Iterator[OpenData]:
    """`classes` are those of the model that the data is for, if it exists already."""
    sources = _open_sources(settings.data, setting("data"), settings.video_fps)
    if settings.video_fps and not any(isinstance(source, Video) for source in sources):
        console.warn(f"{setting('video_fps')} has no effect, as the data has no video.")
    with _scanner(settings) as scanner, ExitStack() as stack:
        labeller = Labeller(settings.labels, settings.label_column, classes)
        catalog = Catalog(sources, Preprocessing.of(settings), scanner, labeller, settings.split)
        stack.enter_context(closing(catalog))
        if settings.conditional:
            conditions.require_classes(catalog)
        maps = map_indices = None
        if settings.attn_data:
            maps = _open_maps(settings, catalog.preprocessing.of_guides(), scanner)
            stack.enter_context(closing(maps))
            map_indices = conditions.require_guides(catalog, maps)

        chosen = (maps or catalog).preprocessing
        resolved = {
            name: value
            for name in ("value_range", "map_colours")
            if (value := getattr(chosen, name)) != getattr(settings, name)
        }
        if settings.pixel_art and not settings.palette:
            # The transparent colour counts towards the size.
            resolved["palette"] = catalog.choose_palette(
                settings.palette_size - settings.transparent
            )
            catalog.use_palette(replace(settings, **resolved).palette_colours)
        yield OpenData(catalog, maps, map_indices, resolved, scanner.workers.threads)


@contextmanager
def open_catalog(settings: DataSettings, classes: Sequence[str] = ()) -> Iterator[Catalog]:
    """The pictures that a run with these settings trains on."""
    with open_data(settings, classes) as data:
        yield data.catalog


@contextmanager
def open_held_out(settings: DataSettings, classes: Sequence[str] = ()) -> Iterator[Catalog | None]:
    """The data's validation split, or else its test split, unless the run trains on them."""
    paths = [path for path in settings.data if not path.startswith(PythonData.PREFIX)]
    with ExitStack() as stack:
        catalog = None
        if paths and settings.split == TRAIN:
            with suppress(NoPictures):
                catalog = stack.enter_context(_open_split(settings, paths, classes, (VAL, TEST)))
        yield catalog


def open_other(
    settings: DataSettings, locations: Sequence[str], classes: Sequence[str] = ()
) -> AbstractContextManager[Catalog]:
    """Other pictures, read as the run's are. Of data that has splits, the held-out one."""
    own_labels = replace(settings, labels=FOLDERS if settings.labels == FOLDERS else AUTO)
    return _open_split(own_labels, locations, classes, (VAL, TEST, ALL))


@contextmanager
def _open_split(
    settings: DataSettings, locations: Sequence[str], classes: Sequence[str], splits: Sequence[str]
) -> Iterator[Catalog]:
    """The first of `splits` that has pictures."""
    sources = _open_sources(locations, setting("data"), settings.video_fps)
    preprocessing = Preprocessing.of(settings)
    with _scanner(settings) as scanner:
        for split in splits:
            labeller = Labeller(settings.labels, settings.label_column, classes)
            try:
                catalog = Catalog(sources, preprocessing, scanner, labeller, split)
                break
            except NoPictures:
                if split == splits[-1]:
                    raise
        with closing(catalog):
            yield catalog


def _open_maps(settings: DataSettings, preprocessing: Preprocessing, scanner: Scanner) -> Catalog:
    sources = _open_sources([str(settings.attn_data)], setting("attn_data"), settings.video_fps)

    def catalog(preprocessing: Preprocessing) -> Catalog:
        return Catalog(sources, preprocessing, scanner, Labeller(FOLDERS), settings.split)

    if not preprocessing.map_colours:
        lists = catalog(Preprocessing(MIN_SIDE, is_guide=True, lists_colours=True))
        colours = class_maps.choose_colours(map(lists.pixels, range(len(lists))))
        preprocessing = replace(preprocessing, map_colours=colours)
    return catalog(preprocessing)


@contextmanager
def _scanner(settings: DataSettings) -> Iterator[Scanner]:
    folder = Path(settings.cache_dir) if settings.cache_dir else default_folder()
    count = settings.num_workers
    workers = Workers(min(cores(), _MAX_DEFAULT_WORKERS) if count is None else count)
    try:
        yield Scanner(Cache(folder, settings.cache_gb * 1e9), workers)
    finally:
        workers.stop()


def _open_sources(locations: Sequence[str], flag: str, video_fps: float | None) -> list[Source]:
    """Each path once, however it is spelled."""
    sources = {}
    for location in locations:
        source = open_source(location, flag, video_fps)
        sources[id(location) if isinstance(location, PythonData) else source.path] = source
    return list(sources.values())
