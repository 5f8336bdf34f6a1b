"""`gantrain interpolate`."""

import itertools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from gantrain.cli.picture_options import PictureOptions
from gantrain.config import flags
from gantrain.config.flags import flag, flags_of
from gantrain.config.location import RunLocation
from gantrain.inference.arrangement import Timing
from gantrain.runs.folder import RunFolder
from gantrain.runtime import console

if TYPE_CHECKING:
    from gantrain.inference.video import VideoWriter

_DEFAULT_KEYFRAMES = 4
_TIME_LAPSE_FLAGS = {"out", "fps", "seconds", "save_frames", "time_lapse", *flags_of(RunLocation)}


@dataclass(frozen=True, kw_only=True)
class Options(Timing, PictureOptions):
    out: str | None = flag(None, flags.path, "A .gif, .webp or .mp4 file, or a folder of frames.")
    num_image_tiles: Annotated[int, Field(ge=1, le=256)] | None = flag(
        None, help="The side of a grid of loops. [8; with --seeds, 1]"
    )
    save_frames: bool = flag(False, help="Also write each frame, in a folder beside it.")
    time_lapse: bool = flag(False, help="Show the run's previews in place of a loop.")


def run(options: Options) -> None:
    if options.time_lapse:
        options.refuse_unused("--time-lapse", *sorted(options.given - _TIME_LAPSE_FLAGS))
    writer = (_time_lapse if options.time_lapse else _loop)(options, RunFolder(options))
    if writer.folder:
        console.info(f"The frames are in {writer.folder}")
    if writer.file:
        console.info(f"The video is {writer.file}")


def _out(options: Options, folder: RunFolder, stem: str) -> tuple[Path, int]:
    """The video's path, and the number in its default name."""

    def is_free(number: int) -> bool:
        names = f"{stem}-{number}", f"{stem}-{number}.gif"
        return not any(os.path.lexists(folder.samples / name) for name in names)

    number = 0 if options.out else next(filter(is_free, itertools.count()))
    return Path(options.out or folder.samples / f"{stem}-{number}.gif"), number


def _time_lapse(options: Options, folder: RunFolder) -> "VideoWriter":
    from gantrain.inference.time_lapse import write_time_lapse

    out, _ = _out(options, folder, "time_lapse")
    return write_time_lapse(folder, out, options, save_frames=options.save_frames)


def _loop(options: Options, folder: RunFolder) -> "VideoWriter":
    loaded = options.load()
    out, number = _out(options, folder, f"loop_{loaded.path.stem}")

    from gantrain.inference.interpolate import Interpolation
    from gantrain.inference.pictures import grid_side

    keyframes, side = options.select(loaded), options.num_image_tiles or 1
    if not keyframes.sources:
        generator, scale = keyframes.model.generator, options.scale
        side = options.num_image_tiles or grid_side(
            (scale * generator.width, scale * generator.height)
        )
        count = _DEFAULT_KEYFRAMES * side**2
        keyframes = keyframes.with_seeds(seeds := range(number * count, (number + 1) * count))
        console.info(f"Moving through --seeds {seeds[0]}-{seeds[-1]}.")
    return Interpolation(keyframes, options, side).write(out, save_frames=options.save_frames)
