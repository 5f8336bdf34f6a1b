"""From settings to the catalogs of a run's pictures and guide maps."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gantrain.config.data import AUTO, FOLDERS, DataSettings
from gantrain.config.data_sources import PythonData
from gantrain.config.guides import COLOUR, GREY, HALVES, LINES, MADE, MASK
from gantrain.config.size import MIN_SIDE
from gantrain.data.cache import Cache, default_folder
from gantrain.data.cache.scanner import Scanner
from gantrain.data.cache.workers import Workers
from gantrain.data.catalog import Catalog
from gantrain.data.labels import conditions
from gantrain.data.labels.labeller import Labeller
from gantrain.data.labels.splits import ALL, TEST, TRAIN, VAL
from gantrain.data.pairs import Pairs
from gantrain.data.preprocess import Preprocessing
from gantrain.data.reading import guides
from gantrain.data.sources import Source, open_source
from gantrain.data.sources.base import NoPictures
from gantrain.data.sources.video import Video
from gantrain.errors import UsageError, setting
from gantrain.runtime import console
from gantrain.runtime.cores import cores

_MAX_DEFAULT_WORKERS = 16
_FEWEST_TO_HOLD_OUT = 40


class OpenData(NamedTuple):
    catalog: Catalog
    pairs: Pairs | None  # the same pictures, if they have guides
    held_out: Pairs | None
    resolved: dict[str, Any]  # settings that were chosen from the data
    threads: int  # how many can decode at once


@contextmanager
def open_data(
    settings: DataSettings, classes: Sequence[str] = (), *, with_guides: bool = True
) -> Iterator[OpenData]:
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

        pairs, chosen = None, catalog.preprocessing
        if settings.guides and with_guides:
            pairs = _paired(catalog, settings, [settings.split], scanner, stack)
            chosen = pairs.maps.preprocessing if pairs.maps else _of_made_guides(settings, chosen)
        resolved = {
            name: value
            for name in ("value_range", "map_colours", "guide_kind")
            if (value := getattr(chosen, name)) != getattr(settings, name)
        }
        if settings.pixel_art and not settings.palette:
            # The transparent colour counts towards the size.
            resolved["palette"] = catalog.choose_palette(
                settings.palette_size - settings.transparent
            )
            catalog.use_palette(replace(settings, **resolved).palette_colours)

        held_out, share, known = None, settings.hold_out, replace(settings, **resolved)
        if pairs and not share and (other := stack.enter_context(open_held_out(known, classes))):
            with suppress(UsageError):  # The other split may have no guides.
                held_out = _paired(other, known, (VAL, TEST, ALL), scanner, stack)
        if pairs and share is None:
            can_spare = not held_out and len(catalog) >= _FEWEST_TO_HOLD_OUT
            share = resolved["hold_out"] = can_spare * round(min(0.05, 100 / len(catalog)), 6)
        if share and pairs:
            pairs, held_out = pairs.hold_out(share)
        elif share:  # Scores are of the same pictures as in training.
            Pairs(catalog, "").hold_out(share)
        yield OpenData(catalog, pairs, held_out, resolved, scanner.workers.threads)


@contextmanager
def open_catalog(settings: DataSettings, classes: Sequence[str] = ()) -> Iterator[Catalog]:
    """The pictures that a run with these settings trains on."""
    with open_data(settings, classes, with_guides=False) as data:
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

        def read(split: str) -> Catalog:
            labeller = Labeller(settings.labels, settings.label_column, classes)
            return Catalog(sources, preprocessing, scanner, labeller, split)

        with closing(_first_split(splits, read)) as catalog:
            yield catalog


def _paired(
    catalog: Catalog,
    settings: DataSettings,
    splits: Sequence[str],
    scanner: Scanner,
    stack: ExitStack,
) -> Pairs:
    """With the guides in the first of `splits` that has any. Pictures without one are left out."""
    source = str(settings.guides)
    if source in MADE:
        return Pairs(catalog, source)
    locations = settings.data if source in HALVES else [source]
    sources = _open_sources(locations, setting("guides"), settings.video_fps)

    def read(preprocessing: Preprocessing) -> Catalog:
        return _first_split(
            splits, partial(Catalog, sources, preprocessing, scanner, Labeller(FOLDERS))
        )

    reading = catalog.preprocessing.of_guides()
    if reading.guide_kind == AUTO or (reading.guide_kind != LINES and not reading.map_colours):
        surveys = read(Preprocessing(MIN_SIDE, is_guide=True, surveys=True, half=reading.half))
        kind, colours = guides.choose_kind(map(surveys.pixels, range(len(surveys))))
        colours = reading.map_colours or colours
        if reading.guide_kind != AUTO:
            kind = reading.guide_kind
        elif colours:
            kind = COLOUR if len(colours) > 2 else MASK
        reading = replace(catalog.preprocessing, guide_kind=kind, map_colours=colours).of_guides()
    maps = stack.enter_context(closing(read(reading)))
    if source in HALVES:
        return Pairs(catalog, source, maps, np.searchsorted(maps.digests, catalog.digests))
    return Pairs(catalog, source, maps, conditions.require_guides(catalog, maps))


def _of_made_guides(settings: DataSettings, preprocessing: Preprocessing) -> Preprocessing:
    kind, source = MADE[str(settings.guides)], setting("guides", settings.guides)
    if settings.guide_kind not in (AUTO, MASK, kind):
        other = setting("guide_kind", settings.guide_kind)
        raise UsageError(f"{source} makes {kind} guides, and this model has {other}. Drop one.")
    if kind == GREY and settings.greyscale:
        raise UsageError(f"{source} learns to colour pictures. Drop {setting('greyscale')}.")
    return replace(preprocessing, guide_kind=kind)


def _first_split(splits: Sequence[str], catalog: Callable[[str], Catalog]) -> Catalog:
    for split in splits[:-1]:
        with suppress(NoPictures):
            return catalog(split)
    return catalog(splits[-1])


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
