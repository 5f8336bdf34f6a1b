"""`gantrain interpolate`."""

import itertools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gantrain.cli.drawing import DrawingOptions, refuse_unused
from gantrain.config import flags
from gantrain.config.flags import Overrides, flag
from gantrain.config.location import RunLocation
from gantrain.recipes.registry import generator_factory
from gantrain.runs.folder import RunFolder
from gantrain.runtime import console

if TYPE_CHECKING:
    from gantrain.inference.video import VideoWriter

_STOPS = 4  # of a loop whose seeds are not given


@dataclass(frozen=True, kw_only=True)
class Options(DrawingOptions):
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
    time_lapse: bool = flag(False, flags.switch, "Show the run's previews, and no loop.")


def run(overrides: Overrides) -> None:
    options = Options(**overrides)
    folder = RunFolder(options)
    if options.time_lapse:
        of_loops = set(overrides) - {
            "out",
            "fps",
            "save_frames",
            "time_lapse",
            *vars(RunLocation()),
        }
        refuse_unused(overrides, "--time-lapse", *sorted(of_loops))
    film = _time_lapse(options, folder) if options.time_lapse else _loop(options, folder)
    if film.folder:
        console.info(f"The frames are in {film.folder}")
    if film.file:
        console.info(f"The video is {film.file}")


def _film(options: Options, folder: RunFolder, stem: str) -> tuple["VideoWriter", int]:
    """Where the frames go, and how many films of this name came before."""
    from gantrain.inference.video import VideoWriter

    out, earlier = options.out, 0
    if out is None:
        for earlier in itertools.count():
            frames = folder.samples / f"{stem}-{earlier}"
            out = f"{frames}.gif"
            if not (os.path.lexists(frames) or os.path.lexists(out)):
                break
    assert out is not None
    return VideoWriter(Path(out), fps=options.fps, save_frames=options.save_frames), earlier


def _time_lapse(options: Options, folder: RunFolder) -> "VideoWriter":
    from gantrain.inference.time_lapse import frames_of, previews_in

    film, _ = _film(options, folder, "time_lapse")
    previews = previews_in(folder.samples)
    film.write(frames_of(previews), len(previews), {})
    return film


def _loop(options: Options, folder: RunFolder) -> "VideoWriter":
    found = folder.checkpoints.load(options.load_from)
    film, earlier = _film(options, folder, f"loop_{found.path.stem}")

    from gantrain.inference.interpolate import Loops
    from gantrain.inference.model import Model
    from gantrain.inference.pictures import grid_side

    model = Model(found, generator_factory(options.recipe), options.device, raw=options.raw)
    side, seeds = options.num_image_tiles or 1, []
    if not (options.seeds or options.latents):
        side = options.num_image_tiles or grid_side(model.generator.image_size)
        seeds = [range(earlier * _STOPS * side**2, (earlier + 1) * _STOPS * side**2)]
        console.info(f"Looping through --seeds {seeds[0][0]}-{seeds[0][-1]}.")
    subjects = options.subjects(model, seeds)
    loops = Loops(subjects, side, options.interpolation_num_steps)
    film.write(loops.frames(), loops.frame_count, subjects.notes_of_all(subjects.origins))
    return film
