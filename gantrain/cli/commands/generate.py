"""`gantrain generate`."""

import itertools
import os
from dataclasses import dataclass
from pathlib import Path

from gantrain.cli.drawing import DrawingOptions, refuse_unused
from gantrain.cli.options import seed_ranges
from gantrain.config import flags
from gantrain.config.flags import Overrides, flag
from gantrain.errors import UsageError
from gantrain.recipes.registry import generator_factory
from gantrain.runs.checkpoints import LoadedCheckpoint
from gantrain.runs.folder import RunFolder
from gantrain.runtime import console
from gantrain.runtime.files import unused_path

_OTHER_SUFFIXES = (".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif", ".mp4")


@dataclass(frozen=True, kw_only=True)
class Options(DrawingOptions):
    out: str | None = flag(None, flags.path, "A folder, or a .png file for a grid.")
    num_image_tiles: int = flag(8, flags.integer(1, 256), "Without --seeds: the side of the grid.")
    mix_seeds: tuple[range, ...] = flag(
        (), seed_ranges, "stylegan2: a table of --seeds' coarse styles with these seeds' fine ones."
    )
    mix_from: int | None = flag(
        None, flags.integer(1), "The first fine style. Default: the middle."
    )
    num_generate: int | None = flag(
        None, flags.integer(1), "Write this many new sets of grids: raw, averaged and mixed."
    )

    @property
    def names_pictures(self) -> bool:
        return bool(self.seeds or self.latents or self.attn_data)

    @property
    def names_a_grid(self) -> bool:
        return Path(self.out or "").suffix.lower() == ".png"


def run(overrides: Overrides) -> None:
    options = Options(**overrides)
    _check(options, overrides)
    folder = RunFolder(options)
    found = folder.checkpoints.load(options.load_from)
    write = _write_sets if options.num_generate else _write
    out = write(options, found, Path(options.out or folder.samples), f"generated_{found.path.stem}")
    console.info(f"Pictures from {found.path} are in {out}")


def _check(options: Options, overrides: Overrides) -> None:
    if Path(options.out or "").suffix.lower() in _OTHER_SUFFIXES:
        raise UsageError("Pictures are written as PNG. Give --out a .png file, or a folder.")
    if options.num_generate:
        refuse_unused(
            overrides, "--num-generate", "seeds", "latents", "attn_data", "raw", "mix_seeds"
        )
        if options.names_a_grid:
            raise UsageError("--num-generate writes several files. Give --out a folder.")
    elif not options.mix_seeds:
        refuse_unused(overrides, "Without --mix-seeds, generate", "mix_from")
    elif not options.names_pictures:
        raise UsageError("--mix-seeds gives a table's columns. Give its rows with --seeds.")
    if options.names_pictures:
        refuse_unused(
            overrides, "With --seeds, --latents or --attn-data, generate", "num_image_tiles"
        )


def _write(options: Options, found: LoadedCheckpoint, out: Path, stem: str) -> Path:
    from gantrain.inference.generate import write_grid, write_mixing_table, write_singles
    from gantrain.inference.model import Model
    from gantrain.inference.subjects import Origins

    model = Model(found, generator_factory(options.recipe), options.device, raw=options.raw)
    subjects = options.subjects(
        model, [] if options.names_pictures else [range(options.num_image_tiles**2)]
    )
    if options.names_pictures and not (options.names_a_grid or options.mix_seeds):
        out = out if options.out else unused_path(out / stem)
        write_singles(subjects, out)
        return out
    out = out if options.names_a_grid else unused_path(out / f"{stem}.png")
    if options.mix_seeds:
        write_mixing_table(subjects, Origins(options.mix_seeds), options.mix_from, out)
    else:
        write_grid(subjects, out)
    return out


def _write_sets(options: Options, found: LoadedCheckpoint, out: Path, stem: str) -> Path:
    """stylegan2_pytorch's --generate. Each set takes the next free number, and its own seeds."""
    from gantrain.inference.generate import write_grid, write_mixing_table
    from gantrain.inference.model import Model
    from gantrain.inference.subjects import Origins

    model, side = (
        Model(found, generator_factory(options.recipe), options.device),
        options.num_image_tiles,
    )
    raw = (
        Model(found, generator_factory(options.recipe), options.device, raw=True)
        if model.has_raw
        else None
    )
    mixes = model.generator.num_ws > 1 or options.mix_from
    if not raw:
        console.info(f"{found.path} holds only the averaged generator, so there is no raw grid.")
    if not mixes:
        console.info("This model has one style for the whole picture, so there is no mixed grid.")

    def paths(number: int) -> list[Path]:
        return [out / f"{stem}-{number}{kind}.png" for kind in ("", "-ema", "-mr")]

    free = (number for number in itertools.count() if not any(map(os.path.lexists, paths(number))))
    for number in itertools.islice(free, options.num_generate):
        seeds = range(number * side**2, (number + 1) * side**2)
        raw_path, averaged_path, mixed_path = paths(number)
        if mixes:
            rows, columns = options.subjects(model, [seeds[:side]]), Origins([seeds[:side]])
            write_mixing_table(rows, columns, options.mix_from, mixed_path, headings=False)
        write_grid(options.subjects(model, [seeds]), averaged_path)
        if raw:
            write_grid(options.subjects(raw, [seeds]), raw_path)
    return out / f"{stem}-*.png"
