"""Which pictures are read, and how they are preprocessed."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gantrain.config import flags
from gantrain.config.flags import (
    MACHINE,
    MODEL,
    PLACE,
    TRAINING,
    choice,
    flag,
    integer,
    or_none,
    probability,
    switch,
)

MIN_SIDE, MAX_SIDE, MAX_ASPECT = 16, 2048, 8
MAX_PALETTE_SIZE = 256

AUTO, FOLDERS, LEGACY = "auto", "folders", "legacy"
# What a checkpoint that predates a setting was trained with, where that is not the default.
BEFORE_THEY_WERE_STORED: dict[str, Any] = {"value_range": LEGACY, "labels": LEGACY}


class Size(NamedTuple):
    width: int
    height: int

    @classmethod
    def of(cls, size: int | str | tuple[int, int]) -> "Size":
        """From a square's side, the text "160x90", or (width, height)."""
        if isinstance(size, tuple | list):
            return cls(*size)
        width, _, height = str(size).partition("x")
        return cls(int(width), int(height or width))

    @property
    def area(self) -> int:
        return self.width * self.height

    @property
    def stored(self) -> int | str:
        """As the `image_size` setting holds it."""
        return self.width if self.width == self.height else str(self)

    def nearest_supported(self) -> "Size":
        long, short = max(*self, 1), max(min(self), 1)
        scale = min(MAX_SIDE / long, max(1, MIN_SIDE / short))
        long = round(long * scale)
        short = max(round(short * scale), math.ceil(long / MAX_ASPECT), MIN_SIDE)
        return Size(long, short) if self.width >= self.height else Size(short, long)

    def __str__(self) -> str:
        return str(self.width) if self.width == self.height else f"{self.width}x{self.height}"


def _parse_size(value: Any) -> Size:
    text = "x".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
    match = re.fullmatch(r"\s*([0-9]{1,9})(?:\.0)?(?:\s*[xX\u00d7,]\s*([0-9]{1,9}))?\s*", text)
    if not match:
        raise ValueError("a side such as 96, or a width and a height such as 160x90")
    return Size(int(match[1]), int(match[2] or match[1]))


def image_size(value: Any) -> int | str:
    size = _parse_size(value)
    if (nearest := size.nearest_supported()) != size:
        raise ValueError(
            f"{MIN_SIDE} to {MAX_SIDE} px a side and at most {MAX_ASPECT}:1, such as {nearest}"
        )
    return size.stored


def cell_size(value: Any) -> int | str:
    size = _parse_size(value)
    if min(size) < 4:
        raise ValueError("a cell of 4 px or more a side, such as 32x48")
    return size.stored


def hex_colour(value: Any) -> str:
    if not (match := re.fullmatch(r"#?([0-9a-f]{6})", str(value).lower())):
        raise ValueError("hex colours, such as 1a1c2c,f4f4f4")
    return f"#{match[1]}"


def palette(value: Any) -> tuple[str, ...]:
    colours = tuple(dict.fromkeys(flags.several(hex_colour)(value)))
    if len(colours) > MAX_PALETTE_SIZE:
        raise ValueError(f"at most {MAX_PALETTE_SIZE} colours")
    return colours


def parse_ranges(text: str) -> dict[str, tuple[float, float]]:
    """Ranges by sample type, from "uint16=0,4095;float=-1,1". A bare LOW,HIGH has the key ""."""
    ranges = {}
    for part in [] if text in (AUTO, LEGACY) else text.split(";"):
        kind, _, bounds = part.rpartition("=")
        low, high = map(float, bounds.strip("[]() ").split(","))
        if not -1e38 < low < high < 1e38:
            raise ValueError(part)
        ranges[kind.strip()] = (low, high)
    return ranges


def format_ranges(ranges: Mapping[str, tuple[float, float]]) -> str:
    parts = (
        f"{kind}={low:.9g},{high:.9g}".removeprefix("=") for kind, (low, high) in ranges.items()
    )
    return ";".join(sorted(parts)) or AUTO


def value_range(value: Any) -> str:
    text = (flags.format_value(value)).strip().lower()
    try:
        return text if text == LEGACY else format_ranges(parse_ranges(text))
    except ValueError:
        raise ValueError("LOW,HIGH with LOW below HIGH, such as 0,4095; or auto") from None


class PythonData(str):
    """An array or a data set in place of a path. As text, which a run stores, it is a label."""

    PREFIX = "<Python "
    dataset: Any

    @classmethod
    def of(cls, dataset: Any) -> "PythonData":
        label = cls(f"{cls.PREFIX}{type(dataset).__name__}>")
        label.dataset = dataset
        return label

    def __deepcopy__(self, memo: Any) -> "PythonData":
        return self  # dataclasses.asdict would copy all the pictures.


def data_sources(value: Any) -> tuple[str, ...]:
    """Paths separated by commas, a list of paths, or an array or data set."""
    if isinstance(value, PythonData):
        return (value,)
    if isinstance(value, list | tuple) and all(isinstance(x, str | os.PathLike) for x in value):
        return tuple(x if isinstance(x, PythonData) else flags.path(x) for x in value)
    is_indexable = hasattr(value, "__len__") and hasattr(value, "__getitem__")
    if is_indexable and not isinstance(value, str | bytes):
        return (PythonData.of(value),)
    pieces = flags.text(value).split(",")
    sources = []
    while pieces:  # A path that exists keeps the commas in its name.
        ends = range(len(pieces), 0, -1)
        end = next((end for end in ends if _exists(",".join(pieces[:end]))), 1)
        source, pieces = ",".join(pieces[:end]), pieces[end:]
        if source.strip():
            sources.append(flags.path(source if _exists(source) else source.strip()))
    if not sources:
        raise ValueError("one or more paths")
    return tuple(sources)


def _exists(source: str) -> bool:
    try:
        return bool(source) and Path(flags.path(source)).exists()
    except OSError:
        return False


def _absolute(path: str) -> str:
    return path if path.startswith(PythonData.PREFIX) else str(Path(path).absolute())


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    image_size: int | str = flag(128, image_size, "In pixels: 96, or 160x90 (wide x high).", MODEL)
    transparent: bool = flag(False, switch, "Train an alpha channel too.", MODEL)
    greyscale: bool = flag(False, switch, "Train one grey channel, not three colours.", MODEL)
    conditional: bool = flag(False, switch, "Learn classes, from subfolders or labels.", MODEL)
    pixel_art: bool = flag(False, switch, "Keep hard pixels and a fixed palette.", MODEL)
    palette_size: int = flag(
        64, integer(2, MAX_PALETTE_SIZE), "Pixel art: the most colours to take.", MODEL
    )
    palette: tuple[str, ...] = flag(
        (), palette, "Pixel art: hex colours to use. Default: from the data.", MODEL
    )

    data: tuple[str, ...] = flag(
        (), data_sources, "Folders, archives, pictures, arrays, Parquet or videos: a,b.", TRAINING
    )
    attn_data: str | None = flag(
        None, flags.path, "Grey maps, named as the pictures, that guide both networks.", TRAINING
    )
    labels: str = flag(
        AUTO, flags.path, "A CSV or JSON table of classes; or folders, to ignore tables.", TRAINING
    )
    label_column: str | None = flag(
        None, or_none(flags.text), "The table's column that holds the class.", TRAINING
    )
    fit: str = flag(
        "crop",
        choice("crop", "pad", "stretch"),
        "How other shapes are fitted: crop, pad or stretch.",
        TRAINING,
    )
    crop_size: int | None = flag(
        None, or_none(integer(8, 16384)), "Train on random crops of this many pixels.", TRAINING
    )
    cut: int | str | None = flag(
        None, or_none(cell_size), "Cut sprite sheets into cells of this size: 32x48.", TRAINING
    )
    video_fps: float | None = flag(
        None, or_none(flags.positive), "Frames to take from each second of a video.", TRAINING
    )
    value_range: str = flag(
        AUTO, value_range, "LOW,HIGH: black and white in 16-bit or float pictures.", TRAINING
    )
    mirror: bool = flag(False, switch, "Also train on mirror images.", TRAINING)
    dataset_aug_prob: float = flag(0.0, probability, "How often to zoom in at random.", TRAINING)

    num_workers: int | None = flag(
        None, integer(0, 1024), "Processes that decode pictures. Default: one a core.", MACHINE
    )
    cache_gb: float = flag(20.0, flags.not_negative, "Disk for decoded pictures.", MACHINE)
    cache_dir: str | None = flag(
        None, flags.path, "Holds decoded pictures. Default: your user's cache folder.", PLACE
    )

    @property
    def size(self) -> Size:
        return Size.of(self.image_size)

    @property
    def channels(self) -> int:
        return (1 if self.greyscale else 3) + self.transparent

    @property
    def palette_colours(self) -> list[list[int]]:
        """The palette in the model's channels. With alpha, the transparent colour comes first."""
        colours = [list(bytes.fromhex(colour[1:])) for colour in self.palette]
        if self.greyscale:
            colours = [[round(0.299 * r + 0.587 * g + 0.114 * b)] for r, g, b in colours]
        if self.transparent and colours:
            colours = [[0] * self.channels, *([*colour, 255] for colour in colours)]
        return colours

    @property
    def labels_file(self) -> str | None:
        return None if self.labels in (AUTO, FOLDERS, LEGACY) else self.labels

    def absolute_data_paths(self) -> dict[str, Any]:
        return {
            "data": tuple(map(_absolute, self.data)),
            "attn_data": self.attn_data and _absolute(self.attn_data),
            "labels": _absolute(self.labels) if self.labels_file else self.labels,
        }


def stored_data_settings(stored: Mapping[str, Any], **overrides: Any) -> DataSettings:
    """The data settings in a checkpoint's header, with already parsed `overrides` on top."""
    stored = {**BEFORE_THEY_WERE_STORED, **stored} if stored.get("data") else stored
    names = flags.flags_of(DataSettings).keys() & stored.keys() - overrides.keys()
    inherited = flags.parse_values(DataSettings, {name: stored[name] for name in names})
    return flags.select(DataSettings, inherited | overrides)
