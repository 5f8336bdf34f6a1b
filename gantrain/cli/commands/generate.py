"""`gantrain generate`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field, PositiveInt

from gantrain.cli.picture_options import PictureOptions
from gantrain.config import flags
from gantrain.config.data_sources import data_sources
from gantrain.config.flags import flag
from gantrain.errors import GantrainError, UsageError
from gantrain.inference import stills
from gantrain.inference.arrangement import Layout
from gantrain.runs.checkpoints import LoadedCheckpoint
from gantrain.runs.folder import RunFolder
from gantrain.runtime import console

_PICK_FROM = range(1000)


@dataclass(frozen=True, kw_only=True)
class Options(Layout, PictureOptions):
    out: str | None = flag(None, flags.path, "A folder, or a .png, .jpg or .webp file for a grid.")
    num_image_tiles: Annotated[int, Field(ge=1, le=256)] = flag(
        8, help="Without --seeds: the side of the grid."
    )
    pick: PositiveInt | None = flag(
        None, help="Keep the N best and most varied of --seeds (by default, 0-999)."
    )
    data: tuple[str, ...] = flag(
        (), data_sources, "--pick: the real pictures. Default: the run's.", needs="pick"
    )
    extractor: str | None = flag(
        None,
        flags.path,
        "--pick: dinov2, inception or a weights file. Default: the run's.",
        needs="pick",
    )
    mix_from: PositiveInt | None = flag(None, help="The first fine style. Default: the middle.")
    num_generate: PositiveInt | None = flag(
        None, help="Write this many new sets of grids: raw, EMA and mixed."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self.check(Path(self.out or ""))
        if self.num_generate:
            unused = "seeds", "latents", "raw", "mix_seeds", "sheet", "pick"
            self.refuse_unused("--num-generate", *unused)
            if stills.format_of(Path(self.out or "")):
                raise UsageError("--num-generate writes several files. Give --out a folder.")
        elif not self.mix_seeds:
            self.refuse_unused("Without --mix-seeds, generate", "mix_from")
        elif not self.names_pictures:
            raise UsageError("--mix-seeds gives a table's columns. Give its rows with --seeds.")
        if self.names_pictures and not self.num_generate:
            reason = "With --seeds, --latents, --guides or --pick, generate"
            self.refuse_unused(reason, "num_image_tiles")
        if self.pick:
            self.refuse_unused("--pick", "latents")

    @property
    def names_pictures(self) -> bool:
        return bool(self.seeds or self.latents or self.guides or self.pick)


def run(options: Options) -> None:
    loaded, folder = options.load(), Path(options.out or RunFolder(options).samples)
    out = (_write_sets if options.num_generate else _write)(options, loaded, folder)
    console.info(f"Pictures from {loaded.path} are in {out}")


def _write(options: Options, loaded: LoadedCheckpoint, out: Path) -> Path:
    from gantrain.api.pictures import pick_seeds
    from gantrain.inference.generate import write_pictures

    selection = options.select(loaded)
    if options.pick:
        unmixed = selection.with_seeds(*options.seeds or [_PICK_FROM], mix_seeds=())
        if not (seeds := pick_seeds(unmixed, options.pick, options.data, options.extractor)):
            raise GantrainError("No sample is left to pick, so nothing was written.")
        console.info(f"Picked --seeds {','.join(map(str, seeds))}")
        selection = selection.with_seeds(*(range(seed, seed + 1) for seed in seeds))
    elif not options.names_pictures:
        selection = selection.with_seeds(range(options.num_image_tiles**2))
    as_grid = bool(options.mix_seeds or options.wants_grid or not options.names_pictures)
    out = out if as_grid else options.out_or(f"generated_{loaded.path.stem}")
    out = write_pictures(selection, out, options, as_grid=as_grid)
    if options.sheet:
        console.info(f"The atlas is {out.with_suffix('.json')}")
    return out


def _write_sets(options: Options, loaded: LoadedCheckpoint, folder: Path) -> Path:
    from gantrain.inference.generate import write_grid_sets

    ema, raw = options.select(loaded), None
    if loaded.checkpoint.part("generator"):
        raw = options.select(loaded, raw=True)
    else:
        console.info(f"{loaded.path} holds only the EMA generator, so there is no raw grid.")
    if ema.model.generator.num_ws == 1 and not options.mix_from:
        console.info("This model has one style for the whole picture, so there is no mixed grid.")
    stem, count = folder / f"generated_{loaded.path.stem}", options.num_generate or 1
    write_grid_sets(ema, raw, stem, options, count=count, side=options.num_image_tiles)
    return Path(f"{stem}-*{options.suffix}")
