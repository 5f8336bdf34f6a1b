"""`gantrain interpolate`."""

import itertools
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from gantrain.cli.options import refuse_unused
from gantrain.cli.picture_options import PictureOptions
from gantrain.config import flags
from gantrain.config.flags import Overrides, flag, flags_of
from gantrain.config.location import RunLocation
from gantrain.runs.folder import RunFolder
from gantrain.runtime import console

if TYPE_CHECKING:
    from gantrain.inference.video import VideoWriter

_DEFAULT_KEYFRAMES = 4
_TIME_LAPSE_FLAGS = {"out", "fps", "save_frames", "time_lapse", *flags_of(RunLocation)}


@dataclass(frozen=True, kw_only=True)
class Options(PictureOptions):
    out: str | None = flag(None, flags.path, "A .gif, .webp or .mp4 file, or a folder of frames.")
    num_image_tiles: int | None = flag(
        None, flags.integer(1, 256), "The side of a grid of loops. [8; with --seeds, 1]"
    )
    interpolation_num_steps: int | None = flag(
        None, flags.integer(2), "Frames in the whole loop. [25 for each seed]"
    )
    fps: float = flag(
        20,
        flags.number("a number from 0.1 to 60", lambda fps: 0.1 <= fps <= 60),
        "Frames a second.",
    )
    save_frames: bool = flag(False, flags.switch, "Also write each frame, in a folder beside it.")
    time_lapse: bool = flag(False, flags.switch, "Show the run's previews in place of a loop.")


def run(overrides: Overrides) -> None:
    options = Options(**overrides)
    if options.time_lapse:
        refuse_unused(overrides, "--time-lapse", *sorted(overrides.keys() - _TIME_LAPSE_FLAGS))
    writer = (_time_lapse if options.time_lapse else _loop)(options, RunFolder(options))
    if writer.folder:
        console.info(f"The frames are in {writer.folder}")
    if writer.file:
        console.info(f"The video is {writer.file}")


def _writer(options: Options, folder: RunFolder, stem: str) -> tuple["VideoWriter", int]:
    """The writer, and the number in its default name."""
    from gantrain.inference.video import VideoWriter

    def is_free(number: int) -> bool:
        names = f"{stem}-{number}", f"{stem}-{number}.gif"
        return not any(os.path.lexists(folder.samples / name) for name in names)

    number = 0 if options.out else next(filter(is_free, itertools.count()))
    out = Path(options.out or folder.samples / f"{stem}-{number}.gif")
    return VideoWriter(out, fps=options.fps, save_frames=options.save_frames), number


def _time_lapse(options: Options, folder: RunFolder) -> "VideoWriter":
    from gantrain.inference.time_lapse import write_time_lapse

    writer, _ = _writer(options, folder, "time_lapse")
    write_time_lapse(folder, writer)
    return writer


def _loop(options: Options, folder: RunFolder) -> "VideoWriter":
    loaded = folder.checkpoints.load(options.load_from)
    writer, number = _writer(options, folder, f"loop_{loaded.path.stem}")

    from gantrain.inference.interpolate import Loop
    from gantrain.inference.pictures import grid_side

    model = options.model(loaded, options.device, raw=options.raw)
    side, seeds = options.num_image_tiles or 1, []
    if not (options.seeds or options.latents):
        width, height = model.generator.width, model.generator.height
        side = options.num_image_tiles or grid_side((options.scale * width, options.scale * height))
        count = _DEFAULT_KEYFRAMES * side**2
        seeds = [range(number * count, (number + 1) * count)]
        console.info(f"Looping through --seeds {seeds[0][0]}-{seeds[0][-1]}.")
    selection = options.selection(model, seeds)
    keyframes, steps = replace(selection, maps=()), options.interpolation_num_steps
    loop = Loop(model, keyframes, steps, options.scale, side=side, maps=selection.maps)
    loop.write(writer, selection.metadata(model))
    return writer
