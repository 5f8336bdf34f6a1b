"""From settings to the catalogs of a run's pictures and guide maps."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gantrain.config.data import FOLDERS, DataSettings
from gantrain.config.data_sources import PythonData
from gantrain.data.cache import Cache, default_folder
from gantrain.data.cache.scan import Scanner
from gantrain.data.cache.workers import Workers, cores
from gantrain.data.catalog import Catalog
from gantrain.data.labels import conditions
from gantrain.data.labels.labeller import Labeller
from gantrain.data.preprocess import Preprocessing
from gantrain.data.sources import Source, open_source
from gantrain.data.sources.video import Video
from gantrain.errors import setting
from gantrain.runtime import console

_MAX_DEFAULT_WORKERS = 16


class OpenData(NamedTuple):
    catalog: Catalog
    maps: Catalog | None
    map_indices: np.ndarray | None  # of each picture's guide map
    resolved: dict[str, Any]  # settings that were chosen from the data
    threads: int  # how many can decode at once


@contextmanager
def open_data(settings: DataSettings) -> Iterator[OpenData]:
    sources = _open_sources(settings.data, setting("data"), settings.video_fps)
    if settings.video_fps and not any(isinstance(source, Video) for source in sources):
        console.warn(f"{setting('video_fps')} has no effect, as the data has no video.")
    folder = Path(settings.cache_dir) if settings.cache_dir else default_folder()
    count = settings.num_workers
    workers = Workers(min(cores(), _MAX_DEFAULT_WORKERS) if count is None else count)
    scanner = Scanner(Cache(folder, settings.cache_gb * 1e9), workers)
    with ExitStack() as stack:
        stack.callback(workers.stop)
        labeller = Labeller(settings.labels, settings.label_column)
        catalog = Catalog(sources, Preprocessing.of(settings), scanner, labeller)
        stack.enter_context(closing(catalog))
        if settings.conditional:
            conditions.require_classes(catalog)
        maps = map_indices = None
        if settings.attn_data:
            sources = _open_sources([settings.attn_data], setting("attn_data"), settings.video_fps)
            maps = Catalog(sources, catalog.preprocessing.of_guides(), scanner, Labeller(FOLDERS))
            stack.enter_context(closing(maps))
            map_indices = conditions.require_guides(catalog, maps)

        resolved: dict[str, Any] = {}
        if (value_range := (maps or catalog).preprocessing.value_range) != settings.value_range:
            resolved["value_range"] = value_range
        if settings.pixel_art and not settings.palette:
            # The transparent colour counts towards the size.
            resolved["palette"] = catalog.choose_palette(
                settings.palette_size - settings.transparent
            )
            catalog.use_palette(replace(settings, **resolved).palette_colours)
        yield OpenData(catalog, maps, map_indices, resolved, workers.threads)


def _open_sources(locations: Sequence[str], flag: str, video_fps: float | None) -> list[Source]:
    """Each path once, however it is spelled."""
    sources = {}
    for location in locations:
        source = open_source(location, flag, video_fps)
        sources[id(location) if isinstance(location, PythonData) else source.path] = source
    return list(sources.values())
