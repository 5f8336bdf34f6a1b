"""What a run says about its data when it starts."""

import math
from collections.abc import Iterator

import numpy as np

from gantrain.config.size import MIN_SIDE, Size
from gantrain.data.cache.store import NOT_STORED
from gantrain.data.catalog import Catalog
from gantrain.data.preprocess import Preprocessing
from gantrain.data.reading import deep
from gantrain.data.resize import on_white
from gantrain.data.text import abbreviate, shorten
from gantrain.errors import setting, short_list
from gantrain.runtime import console
from gantrain.runtime.console import pluralize

_PICTURES_INSPECTED = 64
_NEARLY_ALL = 0.9
_FLAT_SHARE_OF_RANGE = 0.07  # 12-bit values in a 16-bit range are just below it.
_STRIP_LENGTH = 4  # times as long as the training shape
_FEW_PICTURES = 5
_RANGE = setting("value_range")


def announce(catalog: Catalog, *, conditional: bool, is_new_run: bool) -> None:
    stats, records, preprocessing = catalog.stats, catalog.records, catalog.preprocessing
    classes = f", in {len(catalog.classes):,} classes" if len(catalog.classes) > 1 else ""
    lines = [f"Found {pluralize(stats.found, 'picture')} in {stats.where}{classes}."]
    if classes:
        counts = np.bincount(catalog.labels + 1, minlength=len(catalog.classes) + 1)[1:]
        listed = [f"{shorten(c)} ({n:,})" for c, n in zip(catalog.classes, counts, strict=True)]
        unused = "" if conditional else f", unused without {setting('conditional')}"
        lines.append(f"Classes{unused}: {short_list(listed, 20)}.")
    lines += stats.splits_left_out()
    if count := int((records["dropped_bands"] > 0).sum()):
        lines.append(
            f"In {pluralize(count, 'picture')}, dropped the bands after the first or the first "
            "three, as the files don't mark them as alpha."
        )
    if stats.empty_cells:
        lines.append(f"Left out {pluralize(stats.empty_cells, 'empty cell')}.")
    lines += [*_scaling(records, preprocessing), *_enlarging(records, preprocessing)]
    if preprocessing.palette:
        lines.append(f"The palette has {pluralize(len(preprocessing.palette), 'colour')}.")
    if is_new_run:
        lines += _shape_hints(records, preprocessing)
    if stats.streamed:
        lines.append(
            f"Not in the cache, and so decoded when needed: {stats.streamed:,} "
            f"(see {setting('cache_gb')})."
        )
    for line in lines:
        console.info(line)

    warnings = [*stats.warnings(), *(catalog.label_notes if conditional else ())]
    if catalog.label_error:
        problem = catalog.label_error.message
        warnings.append(f"{setting('conditional')} could not use these labels. {problem}")
    warnings += [*_range_warnings(catalog, records), *_strip_warnings(catalog, records)]
    for warning in [*warnings, *_content_warnings(catalog, records)]:
        console.warn(warning)


def _kinds(records: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """Each kind of deep sample, and the indices of its pictures."""
    for kind in sorted(set(np.unique(records["kind"])) - {b""}):
        yield kind.decode(), np.flatnonzero(records["kind"] == kind)


def _scaling(records: np.ndarray, preprocessing: Preprocessing) -> Iterator[str]:
    for kind, indices in _kinds(records):
        black, white = records[indices[0]][["black", "white"]].item()
        yield (
            f"In {pluralize(len(indices), 'picture')} with {kind} samples, {black:g} is black and "
            f"{white:g} is white (see {_RANGE})."
        )


def _range_warnings(catalog: Catalog, records: np.ndarray) -> Iterator[str]:
    preprocessing = catalog.preprocessing
    if "" in preprocessing.ranges and not (records["kind"] != b"").any():
        yield f"{_RANGE} has no effect, as all the pictures have 8 bits."
    for kind, indices in _kinds(records):
        own = records[indices]
        span = own["white"] - own["black"]
        excess = np.maximum(own["black"] - own["low"], own["high"] - own["white"])
        if kind in preprocessing.ranges and (excess > 0.2 * span).mean() > 0.5:
            yield (
                f"Most {kind} pictures reach far past the run's value range, and are clipped. "
                f"To choose it again, pass {setting('value_range', 'auto')}."
            )
        is_flat = (own["high"] > own["low"]) & (
            own["high"] - own["low"] < _FLAT_SHARE_OF_RANGE * span
        )
        if 0.05 <= is_flat.mean() < 1:
            flat, other = is_flat.argmax(), (own["high"] - own["low"]).argmax()
            examples = [
                f"{catalog.describe(indices[i])} ({own['low'][i]:g} to {own['high'][i]:g})"
                for i in (flat, other)
            ]
            yield (
                f"The {kind} pictures are on two scales, so {is_flat.sum():,} like {examples[0]} "
                f"come out nearly flat beside {(~is_flat).sum():,} like {examples[1]}.\n"
                f"Convert them to one scale, or choose one with {_RANGE}."
            )


def _enlarging(records: np.ndarray, preprocessing: Preprocessing) -> Iterator[str]:
    needed = preprocessing.window if preprocessing.crop_size else preprocessing.size
    scale = preprocessing.stored_scale if preprocessing.crop_size else 1
    needed = Size(round(needed.width / scale), round(needed.height / scale))
    small = int(((records["width"] < needed.width) | (records["height"] < needed.height)).sum())
    typical = Size(*(int(np.median(records[side])) for side in ("width", "height")))
    if preprocessing.pixel_art and not preprocessing.crop_size and typical.area < needed.area:
        yield (
            f"The art's own grid is {typical.width}x{typical.height}. To give each of its pixels "
            f"one of the model's, pass {setting('image_size', typical.nearest_supported().stored)}."
        )
    elif small:
        yield f"Smaller than {needed} px, and so enlarged: {small:,}."


def _shape_hints(records: np.ndarray, preprocessing: Preprocessing) -> Iterator[str]:
    size = preprocessing.size
    if preprocessing.crop_size or _is_strip(records, size).mean() > 0.5:
        return
    aspects = records["width"] / records["height"]

    def cropped_share(aspect: float) -> float:
        return float(np.median(1 - np.minimum(aspects / aspect, aspect / aspects)))

    if preprocessing.fit == "crop" and size.width == size.height and cropped_share(1) > 0.2501:
        aspect = float(np.median(aspects))
        step = 8 if size.width >= 4 * MIN_SIDE else 2
        sides = (size.width * math.sqrt(aspect), size.width / math.sqrt(aspect))
        fitting = Size(*(step * max(1, round(side / step)) for side in sides)).nearest_supported()
        cure = f"{setting('fit', 'pad')} keeps all of it"
        if cropped_share(fitting.width / fitting.height) < 0.8 * cropped_share(1):
            cure = f"{setting('image_size', fitting.stored)} fits it, at about the same cost"
        yield f"A square crops {cropped_share(1):.0%} off the typical picture. {cure}."
    is_large = np.median(records["width"] * records["height"].astype(float)) >= 16 * size.area
    if len(records) < _FEW_PICTURES and is_large and not preprocessing.cut:
        yield (
            "There are only a few large pictures. For textures, pass "
            f"{setting('crop_size', max(size))}; for sprite sheets, {setting('cut', 'WxH')}."
        )


def _is_strip(records: np.ndarray, size: Size) -> np.ndarray:
    """A long row or column that may hold sprites."""
    width, height = records["width"], records["height"]
    long, short = np.maximum(width, height), np.minimum(width, height)
    stretch = width / height * size.height / size.width
    is_long = (np.maximum(stretch, 1 / stretch) >= _STRIP_LENGTH) & (long >= _STRIP_LENGTH * short)
    return is_long & ((long % short == 0) | (long > 8 * short))


def _strip_warnings(catalog: Catalog, records: np.ndarray) -> Iterator[str]:
    preprocessing = catalog.preprocessing
    strips = np.flatnonzero(_is_strip(records, preprocessing.size))
    # A few banners among many photographs are no sprites.
    if len(strips) >= 0.05 * len(records) and not (preprocessing.cut or preprocessing.crop_size):
        width, height = records[strips[0]][["width", "height"]].item()
        cell = f"{min(width, height)}x{min(width, height)}"
        names = abbreviate([catalog.describe(index) for index in strips[:2]])
        yield (
            f"{pluralize(len(strips), 'picture looks', 'pictures look')} like a strip of sprites "
            f"({width}x{height}), and each counts as one picture: {names}.\n"
            f"To train on each sprite, pass {setting('cut', cell)}."
        )


def _content_warnings(catalog: Catalog, records: np.ndarray) -> Iterator[str]:
    """Whatever the cause: a wrong value range, a mask folder, or a still video."""
    indices = np.flatnonzero(records["start"] != NOT_STORED)
    count = _PICTURES_INSPECTED
    if not len(indices):
        indices, count = np.arange(len(records)), 8
    sample = indices[:: math.ceil(len(indices) / count)].tolist()
    stride = math.ceil(max(catalog.preprocessing.size) / 128)
    pictures = np.stack([catalog.picture(index)[::stride, ::stride].copy() for index in sample])
    shown = np.stack([np.asarray(on_white(deep.from_array(picture))) for picture in pictures])
    darkest, brightest = np.quantile(shown.reshape(len(shown), -1), [0.002, 0.998], axis=1)
    # White shapes on a transparent background are fine where alpha is trained.
    has_shapes = catalog.preprocessing.transparent and np.ptp(pictures[..., -1]) > 0
    see = "Look at reals.png"
    if (brightest < 20).mean() >= _NEARLY_ALL:
        yield f"The pictures are nearly all black. {see}; check {setting('data')} and {_RANGE}."
    elif (darkest > 235).mean() >= _NEARLY_ALL and not has_shapes:
        alpha = setting("transparent")
        yield f"The pictures are nearly all white. {see}; check {alpha} and {_RANGE}."
    elif len(pictures) > 1:
        differences = np.abs(pictures - np.median(pictures, 0)).reshape(len(pictures), -1)
        if (np.quantile(differences, 0.99, axis=1) < 10).mean() >= _NEARLY_ALL:
            yield f"The pictures are nearly all alike, so the samples will be too. {see}."
