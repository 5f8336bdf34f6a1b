"""Reading a few pictures directly, with no cache or workers."""

import statistics
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

import numpy as np

from gantrain.config.size import MIN_SIDE, Size
from gantrain.data.preprocess import Preprocessing
from gantrain.data.reading.prepare import prepare
from gantrain.data.sources import DATA, Entry, Source, Unusable, open_source
from gantrain.data.sources.base import MissingExtra
from gantrain.data.sources.folders import SingleFile
from gantrain.data.text import reason
from gantrain.data.view import plain_view
from gantrain.errors import install_command

_PICTURES_MEASURED = 9


def read_picture(source: Source, entry: Entry, preprocessing: Preprocessing) -> np.ndarray:
    """As training sees it: uint8 [H, W, C]. Raises Unusable, with the reason."""
    try:
        return plain_view(prepare(source.load(entry), entry, preprocessing).pixels, preprocessing)
    except OSError as error:
        raise Unusable(reason(error)) from None
    except MissingExtra as extra:
        raise Unusable(f"for {str(extra).upper()}, {install_command(str(extra))}") from None


def read_file(path: Path, preprocessing: Preprocessing) -> np.ndarray:
    return read_picture(SingleFile(path), Entry(path.name, ""), preprocessing)


def typical_size(locations: Sequence[str], flag: str = DATA) -> Size | None:
    """The median width and height of the first few pictures."""
    sizes = []
    with closing(open_source(locations[0], flag)) as source:
        for entry in source.entries([]):
            with suppress(Unusable, OSError):
                sizes.append(prepare(source.load(entry), entry, Preprocessing(MIN_SIDE)).size)
            if len(sizes) == _PICTURES_MEASURED:
                break
    return Size(*map(statistics.median_low, zip(*sizes, strict=True))) if sizes else None
