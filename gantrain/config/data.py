"""Which pictures are read, and how they are preprocessed."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat

from gantrain.config import flags
from gantrain.config.data_ranges import AUTO, value_range
from gantrain.config.data_sources import PythonData, data_sources
from gantrain.config.flags import MACHINE, MODEL, PLACE, Flags, Probability, flag, or_none
from gantrain.config.guides import COLOUR, WORDS, guide_source
from gantrain.config.size import Size, cell_size, image_size
from gantrain.config.values import words

MAX_PALETTE_SIZE = 256
FOLDERS = "folders"


def colours(value: Any) -> tuple[str, ...]:
    codes = dict.fromkeys(str(word).lower().removeprefix("#") for word in words(value))
    if not all(re.fullmatch("[0-9a-f]{6}", code) for code in codes):
        raise ValueError("hex colours, such as 1a1c2c,f4f4f4")
    if len(codes) > MAX_PALETTE_SIZE:
        raise ValueError(f"at most {MAX_PALETTE_SIZE} colours")
    return tuple(f"#{code}" for code in codes)


# What the pictures are like. A run that starts from another's weights may change it.
_LOOK: dict[str, Any] = {"kind": MODEL, "adaptable": True, "exported": True}


@dataclass(frozen=True, kw_only=True)
class DataSettings(Flags):
    image_size: int | str = flag(
        128,
        image_size,
        "In pixels: 96, or 160x90 (wide x high).",
        instead_of=("size", "resolution"),
        cached=True,
        **_LOOK,
    )
    transparent: bool = flag(False, help="Train an alpha channel too.", cached=True, **_LOOK)
    greyscale: bool = flag(
        False, help="Train one grey channel, not three colours.", cached=True, **_LOOK
    )
    conditional: bool = flag(False, help="Learn classes, from subfolders or labels.", **_LOOK)
    pixel_art: bool = flag(
        False, help="Keep hard pixels and a fixed palette.", cached=True, **_LOOK
    )
    palette_size: Annotated[int, Field(ge=2, le=MAX_PALETTE_SIZE)] = flag(
        64, help="Pixel art: the most colours to take.", needs="pixel_art", **_LOOK
    )
    palette: tuple[str, ...] = flag(
        (),
        colours,
        "Pixel art: hex colours to use. Default: from the data.",
        MODEL,
        needs="pixel_art",
        inherited=False,
        exported=True,
    )

    data: tuple[str, ...] = flag(
        (),
        data_sources,
        "Folders, archives, pictures, arrays, Parquet or videos: a,b.",
        of_run=True,
        is_path=lambda source: not source.startswith(PythonData.PREFIX),
    )
    split: Literal["train", "all"] = flag(
        "train", help="Of data with train, val and test splits: train, or all.", of_run=True
    )
    guides: str | None = flag(
        None,
        guide_source,
        "What each picture is made from: a folder of guides, named as the pictures; edges or grey, "
        "to make them; or left or right, for the guide's half of side-by-side pairs.",
        alias="attn_data",
        of_run=True,
        is_path=lambda source: source not in WORDS,
    )
    guide_kind: Literal["auto", "lines", "grey", "colour", "mask"] = flag(
        "auto",
        help="How guides are read: lines, grey, colour or mask. Default: from the guides.",
        kind=MODEL,
        needs="guides",
        cached=True,
        exported=True,
    )
    hold_out: Annotated[float, Field(ge=0, le=0.5)] | None = flag(
        None,
        help="The share of pairs that is kept for previews and scores. Default: 0.05, up to 100.",
        needs="guides",
        of_run=True,
    )
    map_colours: tuple[str, ...] = flag(
        (),
        colours,
        "Maps of classes: their hex colours, the ground first. Default: from the maps.",
        needs="guides",
        cached=True,
        exported=True,
    )
    labels: str = flag(
        AUTO,
        flags.path,
        "A table of classes; or folders, to ignore tables.",
        needs="conditional",
        is_path=lambda labels: labels not in (AUTO, FOLDERS),
    )
    label_column: str | None = flag(
        None, or_none(flags.text), "The table's column that holds the class.", needs="conditional"
    )
    balance_classes: bool = flag(
        True,
        help="Show every class equally often, so that rare ones are learnt.",
        needs="conditional",
    )
    fit: Literal["crop", "pad", "stretch"] = flag(
        "crop",
        help="How other shapes are fitted: crop, pad or stretch.",
        cached=True,
        exported=True,
    )
    crop_size: Annotated[int, Field(ge=8, le=16384)] | None = flag(
        None, help="Train on random crops of this many pixels.", cached=True
    )
    cut: int | str | None = flag(
        None, or_none(cell_size), "Cut sprite sheets into cells of this size: 32x48.", cached=True
    )
    video_fps: PositiveFloat | None = flag(None, help="Frames to take from each second of a video.")
    value_range: str = flag(
        AUTO,
        value_range,
        "LOW,HIGH: black and white in 16-bit or float pictures.",
        cached=True,
        exported=True,
    )
    mirror: bool = flag(False, help="Also train on mirror images.")
    dataset_aug_prob: Probability = flag(0.0, help="How often to zoom in at random.")

    num_workers: Annotated[int, Field(ge=0, le=1024)] | None = flag(
        None, help="Processes that decode pictures. Default: one a core.", kind=MACHINE
    )
    cache_gb: NonNegativeFloat = flag(20.0, help="Disk for decoded pictures.", kind=MACHINE)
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
    def attn_data(self) -> str | None:
        return self.guides

    @property
    def guide_channels(self) -> int:
        return 0 if not self.guides else 3 if self.guide_kind == COLOUR else 1

    @property
    def palette_colours(self) -> list[list[int]]:
        """The palette in the model's channels. With alpha, the transparent colour comes first."""
        colours = [list(bytes.fromhex(colour[1:])) for colour in self.palette]
        if self.greyscale:
            colours = [[round(0.299 * r + 0.587 * g + 0.114 * b)] for r, g, b in colours]
        if self.transparent and colours:
            colours = [[0] * self.channels, *([*colour, 255] for colour in colours)]
        return colours


def stored_data_settings(stored: Mapping[str, Any], **overrides: Any) -> DataSettings:
    """The data settings in a checkpoint's header, with already parsed `overrides` on top."""
    declared = flags.flags_of(DataSettings)
    values = flags.parse_values(
        declared, {n: stored[n] for n in declared if n in stored and n not in overrides}
    )
    return DataSettings(**values | {name: overrides[name] for name in declared.keys() & overrides})
