"""Which pictures are read, and how they are preprocessed."""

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
    probability,
    switch,
)

IMAGE_SIZES = (32, 64, 128, 256, 512, 1024)


# What a checkpoint that predates a setting was trained with, where that is not the default.
BEFORE_THEY_WERE_STORED: dict[str, Any] = {}


class Size(NamedTuple):
    width: int
    height: int

    @classmethod
    def of(cls, image_size: int | str) -> "Size":
        """From the stored form: a square's side, or "160x90"."""
        width, _, height = str(image_size).partition("x")
        return cls(int(width), int(height or width))

    @property
    def area(self) -> int:
        return self.width * self.height

    def __str__(self) -> str:
        return str(self.width) if self.width == self.height else f"{self.width}x{self.height}"


def data_sources(value: Any) -> tuple[str, ...]:
    """Paths parted by commas. A path that exists keeps the commas in it."""
    if isinstance(value, list | tuple):
        return tuple(map(flags.path, value))
    pieces = flags.text(value).split(",")
    sources = []
    while pieces:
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


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    image_size: int = flag(128, choice(*IMAGE_SIZES), "Side in pixels: 32, 64, ... 1024.", MODEL)
    transparent: bool = flag(False, switch, "Train an alpha channel too.", MODEL)
    greyscale: bool = flag(False, switch, "Train one grey channel, not three colours.", MODEL)
    conditional: bool = flag(False, switch, "Learn classes: subfolders or dataset.json.", MODEL)

    data: tuple[str, ...] = flag(
        (), data_sources, "Folders, zip or tar archives, or pictures: a,b.", TRAINING
    )
    attn_data: str | None = flag(
        None, flags.path, "Grey maps, named as the pictures, that guide both networks.", TRAINING
    )
    fit: str = flag(
        "crop", choice("crop", "pad", "stretch"), "To make squares: crop, pad or stretch.", TRAINING
    )
    mirror: bool = flag(False, switch, "Also train on mirror images.", TRAINING)
    dataset_aug_prob: float = flag(0.0, probability, "How often to take a random crop.", TRAINING)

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

    def absolute_data_paths(self) -> dict[str, Any]:
        return {
            "data": tuple(str(Path(source).absolute()) for source in self.data),
            "attn_data": self.attn_data and str(Path(self.attn_data).absolute()),
        }
