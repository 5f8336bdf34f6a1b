"""Which pictures are read, and how they are preprocessed."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from gantrain.config import flags
from gantrain.config.data_ranges import value_range
from gantrain.config.data_sources import PythonData, absolute, data_sources  # noqa: F401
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
from gantrain.config.size import MAX_ASPECT, MAX_SIDE, MIN_SIDE, Size, cell_size, image_size  # noqa: F401

MAX_PALETTE_SIZE = 256

AUTO, FOLDERS, LEGACY = "auto", "folders", "legacy"
# What a checkpoint that predates a setting was trained with, where that is not the default.
BEFORE_THEY_WERE_STORED: dict[str, Any] = {"value_range": LEGACY, "labels": LEGACY}


def hex_colour(value: Any) -> str:
    if not (match := re.fullmatch(r"#?([0-9a-f]{6})", str(value).lower())):
        raise ValueError("hex colours, such as 1a1c2c,f4f4f4")
    return f"#{match[1]}"


def palette(value: Any) -> tuple[str, ...]:
    colours = tuple(dict.fromkeys(flags.several(hex_colour)(value)))
    if len(colours) > MAX_PALETTE_SIZE:
        raise ValueError(f"at most {MAX_PALETTE_SIZE} colours")
    return colours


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
            "data": tuple(map(absolute, self.data)),
            "attn_data": self.attn_data and absolute(self.attn_data),
            "labels": absolute(self.labels) if self.labels_file else self.labels,
        }


def stored_data_settings(stored: Mapping[str, Any], **overrides: Any) -> DataSettings:
    """The data settings in a checkpoint's header, with already parsed `overrides` on top."""
    stored = {**BEFORE_THEY_WERE_STORED, **stored} if stored.get("data") else stored
    names = flags.flags_of(DataSettings).keys() & stored.keys() - overrides.keys()
    inherited = flags.parse_values(DataSettings, {name: stored[name] for name in names})
    return flags.select(DataSettings, inherited | overrides)
