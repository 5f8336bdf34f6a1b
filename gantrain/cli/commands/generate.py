"""`gantrain generate`."""

from dataclasses import dataclass
from pathlib import Path

from gantrain import console, flags
from gantrain.cli.options import ModelOptions, seed_ranges
from gantrain.config import device_choice
from gantrain.files import unused_path
from gantrain.flags import flag
from gantrain.resolve import Given
from gantrain.runs.folder import RunFolder


@dataclass(frozen=True, kw_only=True)
class Options(ModelOptions):
    seeds: tuple[range, ...] = flag((), seed_ranges, "One picture for each: 1,5,10-20.")
    trunc_psi: float = flag(
        0.75, flags.number("a number"), "Below 1, pictures are more typical and less varied."
    )
    out: str | None = flag(None, flags.path, "A folder, or a .png file for a grid.")
    num_image_tiles: int = flag(8, flags.whole(1), "Without --seeds: the side of the grid.")
    device: str = flag("auto", device_choice, "cpu, mps, cuda or cuda:1.")


def run(given: Given) -> None:
    options = Options(**given)
    folder = RunFolder(options)
    found = folder.checkpoints.load(options.load_from)

    from gantrain.devices import usable_devices
    from gantrain.inference.generate import Artist

    artist = Artist(found, str(usable_devices(options.device)[0]), options.trunc_psi)
    out, stem = Path(options.out or folder.samples), f"generated_{found.path.stem}"
    names_a_grid = options.out is not None and out.suffix.lower() == ".png"
    if options.seeds and not names_a_grid:
        out = out if options.out else unused_path(out / stem)
        artist.write_singles(options.seeds, out)
    else:
        out = out if names_a_grid else unused_path(out / f"{stem}.png")
        artist.write_grid(options.seeds or [range(options.num_image_tiles**2)], out)
    console.say(f"Pictures from {found.path} are in {out}")
