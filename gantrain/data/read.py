"""Reading a few pictures directly, with no cache or workers."""

import statistics
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from gantrain.config.data import Size
from gantrain.data.decode import NEEDS_HEIC, decode
from gantrain.data.preprocess import Preprocessing, prepare, view
from gantrain.data.sources import Entry, Source, Unusable, open_source
from gantrain.errors import install_command

_PICTURES_MEASURED = 9


def read_picture(source: Source, entry: Entry, preprocessing: Preprocessing) -> np.ndarray:
    """As training sees it: uint8 [H, W, C]. Raises Unusable, with the reason."""
    try:
        pixels = prepare(source, entry, preprocessing).pixels
    except OSError as error:
        raise Unusable(f"cannot be read ({error.strerror})") from None
    except Unusable as reason:
        if str(reason) == NEEDS_HEIC:
            raise Unusable(f"for HEIC, {install_command('heic')}") from None
        raise
    return view(pixels, preprocessing, crop_prob=0, mirror=False, position=())


def read_file(path: Path, preprocessing: Preprocessing) -> np.ndarray:
    return read_picture(Source(path, "picture"), Entry(path.name, "", 0), preprocessing)


def typical_size(locations: Sequence[str], flag: str = "--data") -> Size | None:
    """The median width and height of the first few pictures."""
    source, sizes = open_source(locations[0], flag), []
    for entry in source.listing([]):
        with suppress(Unusable, OSError), source.open(entry) as file:
            sizes.append(decode(file, entry.name, 32)[1])
        if len(sizes) == _PICTURES_MEASURED:
            break
    return Size(*map(statistics.median_low, zip(*sizes, strict=True))) if sizes else None
