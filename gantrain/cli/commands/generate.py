"""`gantrain generate`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field, PositiveInt

from gantrain.cli.picture_options import PictureOptions
from gantrain.config import flags
from gantrain.config.data import data_sources
from gantrain.config.flags import flag
from gantrain.errors import UsageError
from gantrain.runs.checkpoints import LoadedCheckpoint
from gantrain.runs.folder import RunFolder
from gantrain.runtime import console
from gantrain.runtime.files import unused_path

_OTHER_SUFFIXES = (".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif", ".mp4")
_PICK_FROM = range(1000)


@dataclass(frozen=True, kw_only=True)
class Options(PictureOptions):
    out: str | None = flag(None, flags.path, "A folder, or a .png file for a grid.")
    num_image_tiles: Annotated[int, Field(ge=1, le=256)] = flag(
        8, help="Without --seeds: the side of the grid."
    )
    captions: bool = flag(False, help="A grid with each seed written under its tile.")
    sheet: bool = flag(False, help="A sprite sheet, with a JSON atlas beside it.")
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
        if Path(self.out or "").suffix.lower() in _OTHER_SUFFIXES:
            raise UsageError("Pictures are written as PNG. Give --out a .png file, or a folder.")
        if self.num_generate:
            unused = "seeds", "latents", "raw", "mix_seeds", "sheet", "pick"
            self.refuse_unused("--num-generate", *unused)
            if self.out_is_png:
                raise UsageError("--num-generate writes several files. Give --out a folder.")
        elif not self.mix_seeds:
            self.refuse_unused("Without --mix-seeds, generate", "mix_from")
        elif not self.names_pictures:
            raise UsageError("--mix-seeds gives a table's columns. Give its rows with --seeds.")
        if self.names_pictures and not self.num_generate:
            reason = "With --seeds, --latents, --attn-data or --pick, generate"
            self.refuse_unused(reason, "num_image_tiles")
        if self.pick:
            self.refuse_unused("--pick", "latents")
        if self.sheet:
            self.refuse_unused("A sprite sheet", "captions")

    @property
    def names_pictures(self) -> bool:
        return bool(self.seeds or self.latents or self.attn_data or self.pick)

    @property
    def out_is_png(self) -> bool:
        return Path(self.out or "").suffix.lower() == ".png"


def run(options: Options) -> None:
    loaded, folder = options.load(), Path(options.out or RunFolder(options).samples)
    write = _write_sets if options.num_generate else _write
    out = write(options, loaded, folder, f"generated_{loaded.path.stem}")
    console.info(f"Pictures from {loaded.path} are in {out}")


def _write(options: Options, loaded: LoadedCheckpoint, folder: Path, stem: str) -> Path:
    from gantrain.api.pictures import pick_seeds
    from gantrain.inference.generate import write_grid, write_singles

    selection = options.select(loaded)
    if options.pick:
        unmixed = selection.with_seeds(*options.seeds or [_PICK_FROM], mix_seeds=())
        seeds = pick_seeds(unmixed, options.pick, options.data, options.extractor)
        console.info(f"Picked --seeds {','.join(map(str, seeds))}")
        selection = selection.with_seeds(*(range(seed, seed + 1) for seed in seeds))
    elif not options.names_pictures:
        selection = selection.with_seeds(range(options.num_image_tiles**2))
    is_grid = options.out_is_png or options.mix_seeds or options.sheet or options.captions
    if options.names_pictures and not is_grid:
        write_singles(selection, out := options.out_or(stem))
        return out
    out = folder if options.out_is_png else unused_path(folder / f"{stem}.png")
    write_grid(selection, out, captions=options.captions, atlas=options.sheet)
    if options.sheet:
        console.info(f"The atlas is {out.with_suffix('.json')}")
    return out


def _write_sets(options: Options, loaded: LoadedCheckpoint, folder: Path, stem: str) -> Path:
    from gantrain.inference.generate import write_grid_sets

    ema, raw = options.select(loaded), None
    if loaded.checkpoint.part("generator"):
        raw = options.select(loaded, raw=True)
    else:
        console.info(f"{loaded.path} holds only the EMA generator, so there is no raw grid.")
    if ema.model.generator.num_ws == 1 and not options.mix_from:
        console.info("This model has one style for the whole picture, so there is no mixed grid.")
    count, side = options.num_generate or 1, options.num_image_tiles
    write_grid_sets(ema, raw, folder / stem, count=count, side=side, captions=options.captions)
    return folder / f"{stem}-*.png"
