"""`gantrain directions`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from gantrain.cli.picture_options import PictureOptions
from gantrain.config import flags
from gantrain.config.flags import flag
from gantrain.errors import UsageError
from gantrain.inference import stills
from gantrain.runtime import console


@dataclass(frozen=True, kw_only=True)
class Options(PictureOptions):
    count: Annotated[int, Field(ge=1, le=32)] = flag(8, help="How many directions to show.")
    out: str | None = flag(
        None, flags.path, "A .png, .jpg or .webp file. Default: among the samples."
    )


def run(options: Options) -> None:
    if options.out and not stills.format_of(Path(options.out)):
        raise UsageError("--out must end in .png, .jpg or .webp, as in --out directions.png.")
    loaded = options.load()
    out = options.out_or(f"directions_{loaded.path.stem}.png")

    from gantrain.inference.outputs import needs_writing, write_picture
    from gantrain.inference.sheets import direction_sheet

    selection = options.select(loaded)
    selection = selection if selection.sources else selection.with_seeds(range(1))
    metadata = {**selection.metadata, "directions": str(options.count)}
    if needs_writing(out, metadata):
        sheet = direction_sheet(selection, options.count)
        write_picture(out, sheet, metadata, pixel_art=selection.model.generator.pixel_art)
    console.info(
        "Each row is a direction. Under each picture is its --edit for `gantrain generate`."
    )
    console.info(f"The directions of {loaded.path} are in {out}")
