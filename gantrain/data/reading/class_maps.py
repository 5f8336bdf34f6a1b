"""Guide maps of class numbers or class colours, which would be nearly one grey as they are."""

from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from gantrain.data.reading import pixel_art

_MAX_CLASSES = 256
_MAX_NUMBER = 63  # Greys above it, but for 255, are meant as brightness.
_CLEAR_GAP = 16


def colours_in(image: Image.Image) -> bytes:
    """The RGB of each, or nothing where the map is a cut-out or has too many to be classes."""
    colours = np.array([colour for _, colour in image.getcolors(_MAX_CLASSES) or ()], np.uint8)
    return colours[:, :3].tobytes() if colours.size and (colours[:, 3:] == 255).all() else b""


def choose_colours(maps: Iterable[bytes]) -> tuple[str, ...]:
    """From each map's `colours_in`: all of them as hex, darkest first, if they need spreading."""
    colours: set[bytes] = set()
    for own in maps:
        colours |= {own[start : start + 3] for start in range(0, len(own), 3)}
        are_grey = all(len(set(colour)) == 1 for colour in colours)
        if not own or len(colours) > (_MAX_NUMBER + 2 if are_grey else _MAX_CLASSES):
            return ()
    ranked = sorted((round(0.299 * c[0] + 0.587 * c[1] + 0.114 * c[2]), c) for c in colours)
    greys = np.array([grey for grey, _ in ranked])
    if len(greys) < 2 or (are_grey and (greys % 255 > _MAX_NUMBER).any()):
        return ()
    are_apart = np.diff(greys).min() >= min(_CLEAR_GAP, 128 / (len(greys) - 1))
    return () if are_apart else tuple(f"#{colour.hex()}" for _, colour in ranked)


def spread(image: Image.Image, colours: Sequence[str]) -> Image.Image:
    """Grey, in even steps from black for the first colour to white for the last."""
    palette = np.array([list(bytes.fromhex(colour[1:])) for colour in colours], np.uint8)
    greys = np.linspace(0, 255, len(colours)).round().astype(np.uint8)
    return Image.fromarray(greys[pixel_art.nearest(np.asarray(image.convert("RGB")), palette)])
