"""`gantrain directions`."""

from dataclasses import dataclass
from pathlib import Path

from gantrain.cli.picture_options import SourceOptions
from gantrain.config import flags
from gantrain.config.flags import Overrides, flag
from gantrain.errors import UsageError
from gantrain.runs.folder import RunFolder
from gantrain.runtime import console
from gantrain.runtime.files import unused_path


@dataclass(frozen=True, kw_only=True)
class Options(SourceOptions):
    count: int = flag(8, flags.integer(1, 32), "How many directions to show.")
    out: str | None = flag(None, flags.path, "A .png file. Default: among the samples.")


def run(overrides: Overrides) -> None:
    options = Options(**overrides)
    if options.out and Path(options.out).suffix.lower() != ".png":
        raise UsageError("--out must end in .png, as in --out directions.png.")
    folder = RunFolder(options)
    loaded = folder.checkpoints.load(options.load_from)
    out = Path(options.out or unused_path(folder.samples / f"directions_{loaded.path.stem}.png"))

    from gantrain.inference.outputs import needs_writing, write_picture
    from gantrain.inference.sheets import direction_sheet

    model = options.model(loaded, options.device)
    selection = options.selection(model, [] if options.seeds or options.latents else [range(1)])
    if len(selection) > 1:
        raise UsageError(
            "The sheet edits one picture. Give one seed or latent, and at most one map."
        )
    metadata = {**model.picture_metadata(selection[0]), "directions": str(options.count)}
    if needs_writing(out, metadata):
        write_picture(out, direction_sheet(model, selection[0], options.count), metadata)
    console.info(
        "Each row is a direction. Under each picture is its --edit for `gantrain generate`."
    )
    console.info(f"The directions of {loaded.path} are in {out}")
