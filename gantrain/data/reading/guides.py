"""What kind of guides a run has, and bringing one to the form in which the networks see it."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from PIL import Image

from gantrain.config.guides import COLOUR, GREY, LINES, MASK
from gantrain.data.reading import pixel_art, strokes
from gantrain.data.resize import on_white

_MAX_CLASSES = 64
_MAX_NUMBER = 63  # Greys above it, but for 255, are meant as brightness.
_CLEAR_GAP = 48
_SURVEY_SIDE = 512
_KINDS = (MASK, GREY, LINES, COLOUR)


def survey(image: Image.Image, *, is_exact: bool) -> bytes:
    """A guide's kind, and then the RGB of its colours if they are few enough to be classes."""
    found = image.getcolors(_MAX_CLASSES + 1) if is_exact else None
    colours = np.array([colour for _, colour in found or ()], np.uint8).reshape(-1, len(image.mode))
    listed = colours[:, :3].tobytes() if (colours[:, 3:] == 255).all() else b""
    small = image.reduce(math.ceil(max(image.size) / _SURVEY_SIDE))
    opaque = np.asarray(on_white(small))
    is_coloured = (np.ptp(opaque, 2) > 24).mean() > 0.002
    if not is_coloured and strokes.is_drawing(small):
        kind = LINES
    elif _is_cut_out(small):
        kind = MASK
    else:
        kind = COLOUR if is_coloured else GREY if np.median(opaque) > 127 else MASK
    return bytes([_KINDS.index(kind)]) + listed


def choose_kind(surveys: Iterable[bytes]) -> tuple[str, tuple[str, ...]]:
    """The guides' kind. If they are maps of classes, also their colours as hex, darkest first."""
    kinds: Counter[str] = Counter()
    colours: set[bytes] = set()
    are_few = True
    for own in surveys:
        kinds[_KINDS[own[0]]] += 1
        if are_few:
            colours |= {own[start : start + 3] for start in range(1, len(own), 3)}
            are_few = len(own) > 1 and len(colours) <= _MAX_CLASSES + 1
    if are_few and _are_classes(colours):
        ranked = sorted(colours, key=lambda c: (0.299 * c[0] + 0.587 * c[1] + 0.114 * c[2], c))
        return COLOUR if len(ranked) > 2 else MASK, tuple(f"#{c.hex()}" for c in ranked)
    # Some colour pictures have next to no colour, but no grey one has any.
    return COLOUR if kinds[COLOUR] > kinds.total() / 10 else max(_KINDS, key=kinds.__getitem__), ()


def _are_classes(colours: set[bytes]) -> bool:
    if any(len(set(colour)) > 1 for colour in colours):
        return len(colours) > 1
    greys = np.array(sorted(colour[0] for colour in colours))
    return len(greys) > 1 and (greys % 255 <= _MAX_NUMBER).all() and np.diff(greys).min() < 16


def class_colours(colours: Sequence[str], kind: str) -> np.ndarray:
    """[classes, 3]: what the networks see for each class. Colours that are close are replaced."""
    if kind != COLOUR:
        return np.linspace([0] * 3, 255, len(colours)).round().astype(np.uint8)
    own = _as_array(colours)
    if all(math.dist(*pair) >= _CLEAR_GAP for pair in itertools.combinations(own.tolist(), 2)):
        return own
    levels = np.linspace(0, 255, math.ceil(len(colours) ** (1 / 3) - 1e-9)).round()
    return np.array(list(itertools.product(levels, repeat=3))[: len(colours)], np.uint8)


def as_guide(image: Image.Image, kind: str, colours: Sequence[str]) -> Image.Image:
    if kind == LINES:
        return strokes.on_paper(image)
    if kind == MASK and _is_cut_out(image):
        return image.getchannel("A")
    if colours:  # A clear ground is the first class.
        ground = Image.new("RGBA", image.size, colours[0])
        pixels = np.asarray(Image.alpha_composite(ground, image.convert("RGBA")))[..., :3]
        shown = class_colours(colours, kind)  # A guide from a preview or the canvas has these.
        classes = pixel_art.nearest(pixels, np.concatenate([_as_array(colours), shown]))
        image = Image.fromarray(shown[classes % len(shown)])
    return on_white(image).convert("RGB" if kind == COLOUR else "L")


def _is_cut_out(image: Image.Image) -> bool:
    return image.mode == "RGBA" and np.asarray(image)[..., 3].min() < 255


def _as_array(colours: Sequence[str]) -> np.ndarray:
    return np.array([list(bytes.fromhex(colour[1:])) for colour in colours], np.uint8)
