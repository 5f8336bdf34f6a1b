"""Opening pictures to be scored, through the reader and the cache that training uses."""

import statistics
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from gantrain.config.settings import Settings
from gantrain.data.catalog import Catalog
from gantrain.data.loader import open_loader
from gantrain.data.preprocess import Preprocessing
from gantrain.data.sources import Source, Unusable
from gantrain.data.workers import Workers
from gantrain.errors import UsageError
from gantrain.runtime import console

_LARGEST_USEFUL_SIDE = 299  # No extractor looks at more.
_PICTURES_MEASURED = 9


@contextmanager
def opened(settings: Settings, flag: str) -> Iterator[Catalog]:
    """The pictures of `settings.data`, which the user gave as `flag`."""
    with ExitStack() as stack:
        try:
            catalog = stack.enter_context(open_loader(settings)).catalog
        except UsageError as error:
            raise UsageError(str(error).replace("--data", flag)) from None
        if skipped := catalog.stats.skipped:
            files = console.pluralize(len(skipped), "file")
            console.warn(f"Skipped {files} of {flag}, such as {min(skipped)}")
        yield catalog


def usual_side(locations: tuple[str, ...]) -> int:
    """The shorter side that the first few pictures have."""
    sides: list[int] = []
    source, workers = Source.at(locations[0]), Workers(1)
    try:
        for entry in source.listing([]):
            with suppress(Unusable, OSError):
                sides.append(workers.prepare(source, entry, Preprocessing(32)).short_side)
            if len(sides) == _PICTURES_MEASURED:
                break
    finally:
        workers.rest()
    return min(statistics.median_low(sides or [_LARGEST_USEFUL_SIDE]), _LARGEST_USEFUL_SIDE)
