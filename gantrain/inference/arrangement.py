"""How a request's pictures are arranged: on a sheet, or in time. It imports no torch."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from gantrain.config.flags import Flags, flag
from gantrain.errors import UsageError, setting
from gantrain.inference import stills

_OTHER_SUFFIXES = (".gif", ".bmp", ".tif", ".tiff", ".avif", ".mp4")


@dataclass(frozen=True, kw_only=True)
class Layout(Flags):
    format: Literal["png", "jpg", "jpeg", "webp"] | None = flag(
        None, help="png, jpg or webp. Default: the suffix of --out, or else png."
    )
    captions: bool = flag(False, help="A grid with each seed written under its tile.")
    sheet: bool = flag(False, help="A sprite sheet, with a JSON atlas beside it.")
    columns: Annotated[int, Field(ge=1, le=4096)] | None = flag(
        None, help="Of a grid or a sheet. Default: as many as rows."
    )
    padding: Annotated[int, Field(ge=0, le=512)] = flag(
        0, help="Empty pixels between the tiles of a grid or a sheet."
    )

    @property
    def wants_grid(self) -> bool:
        return bool(self.captions or self.sheet or self.columns or self.padding)

    def check(self, out: Path) -> None:
        if self.sheet and self.captions:
            raise UsageError(f"A sprite sheet has no use for {setting('captions')}. Drop it.")
        if out.suffix.lower() in _OTHER_SUFFIXES:
            raise UsageError(f"Give {setting('out')} a .png, .jpg or .webp file, or a folder.")
        if self.format and stills.format_of(out) not in (None, stills.FORMATS[self.format]):
            raise UsageError(f"{out} does not suit {setting('format', self.format)}. Drop one.")

    @property
    def suffix(self) -> str:
        return f".{self.format or 'png'}"


@dataclass(frozen=True, kw_only=True)
class Timing(Flags):
    seconds: Annotated[float, Field(gt=0, le=36_000)] | None = flag(
        None, help="The length of the video.", instead_of=("duration", "length")
    )
    interpolation_num_steps: Annotated[int, Field(ge=2, le=10**7)] | None = flag(
        None, help="Its length in frames. [25 for each seed]", instead_of=("frames", "steps")
    )
    fps: Annotated[float, Field(ge=0.1, le=60)] = flag(20, help="Frames a second.")
    one_way: bool = flag(
        False, help="End on the last seed, and play once.", instead_of=("loop", "no_loop")
    )

    def frame_count(self, default: int) -> int:
        if self.seconds is None:
            return self.interpolation_num_steps or default
        if self.interpolation_num_steps:
            steps = setting("interpolation_num_steps")
            raise UsageError(f"{setting('seconds')} and {steps} both give the length. Drop one.")
        if (count := round(self.seconds * self.fps)) < 2:
            raise UsageError(
                f"A video needs two frames. Raise {setting('seconds')} or {setting('fps')}."
            )
        return count
