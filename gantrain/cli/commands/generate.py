"""`gantrain generate`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from gantrain.cli.options import refuse_unused, seed_ranges
from gantrain.cli.picture_options import PictureOptions
from gantrain.config import flags
from gantrain.config.data import data_sources
from gantrain.config.flags import Overrides, flag
from gantrain.errors import UsageError
from gantrain.runs.checkpoints import LoadedCheckpoint
from gantrain.runs.folder import RunFolder
from gantrain.runtime import console
from gantrain.runtime.files import unused_path

if TYPE_CHECKING:
    from gantrain.inference.model import Model
    from gantrain.inference.selection import Selection

_OTHER_SUFFIXES = (".jpg", ".jpeg", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif", ".mp4")
_PICK_FROM = range(1000)


@dataclass(frozen=True, kw_only=True)
class Options(PictureOptions):
    out: str | None = flag(None, flags.path, "A folder, or a .png file for a grid.")
    num_image_tiles: int = flag(8, flags.integer(1, 256), "Without --seeds: the side of the grid.")
    captions: bool = flag(False, flags.switch, "A grid with each seed written under its tile.")
    sheet: bool = flag(False, flags.switch, "A sprite sheet, with a JSON atlas beside it.")
    pick: int | None = flag(
        None, flags.integer(1), "Keep the N best and most varied of --seeds (by default, 0-999)."
    )
    data: tuple[str, ...] = flag((), data_sources, "--pick: the real pictures. Default: the run's.")
    extractor: str | None = flag(
        None, flags.path, "--pick: dinov2, inception or a weights file. Default: the run's."
    )
    mix_seeds: tuple[range, ...] = flag(
        (), seed_ranges, "stylegan2: a table of --seeds' coarse styles with these seeds' fine ones."
    )
    mix_from: int | None = flag(
        None, flags.integer(1), "The first fine style. Default: the middle."
    )
    num_generate: int | None = flag(
        None, flags.integer(1), "Write this many new sets of grids: raw, EMA and mixed."
    )

    @property
    def names_pictures(self) -> bool:
        return bool(self.seeds or self.latents or self.attn_data or self.pick)

    @property
    def out_is_png(self) -> bool:
        return Path(self.out or "").suffix.lower() == ".png"


def run(overrides: Overrides) -> None:
    options = Options(**overrides)
    _check(options, overrides)
    folder = RunFolder(options)
    loaded = folder.checkpoints.load(options.load_from)
    write = _write_sets if options.num_generate else _write
    out = write(
        options, loaded, Path(options.out or folder.samples), f"generated_{loaded.path.stem}"
    )
    if options.trunc_psi is None and not (options.latents or isinstance(options.around, str)):
        console.info("Truncation is 0.75. For what Python and ONNX give, pass --trunc-psi 1.")
    console.info(f"Pictures from {loaded.path} are in {out}")


def _check(options: Options, overrides: Overrides) -> None:
    if Path(options.out or "").suffix.lower() in _OTHER_SUFFIXES:
        raise UsageError("Pictures are written as PNG. Give --out a .png file, or a folder.")
    if options.num_generate:
        unused = "seeds", "latents", "raw", "mix_seeds", "sheet", "pick"
        refuse_unused(overrides, "--num-generate", *unused)
        if options.out_is_png:
            raise UsageError("--num-generate writes several files. Give --out a folder.")
    elif not options.mix_seeds:
        refuse_unused(overrides, "Without --mix-seeds, generate", "mix_from")
    elif not options.names_pictures:
        raise UsageError("--mix-seeds gives a table's columns. Give its rows with --seeds.")
    if options.names_pictures and not options.num_generate:
        reason = "With --seeds, --latents, --attn-data or --pick, generate"
        refuse_unused(overrides, reason, "num_image_tiles")
    if options.pick:
        refuse_unused(overrides, "--pick", "latents")
    else:
        refuse_unused(overrides, "Without --pick, generate", "data", "extractor")
    if options.sheet:
        refuse_unused(overrides, "A sprite sheet", "captions")


def _write(options: Options, loaded: LoadedCheckpoint, out: Path, stem: str) -> Path:
    from gantrain.inference.generate import write_grid, write_singles

    model = options.model(loaded, options.device, raw=options.raw)
    if options.pick:
        selection = _pick(options, model, options.selection(model, options.seeds or [_PICK_FROM]))
    elif options.names_pictures:
        selection = options.selection(model)
    else:
        selection = options.selection(model, [range(options.num_image_tiles**2)])
    is_grid = options.out_is_png or options.mix_seeds or options.sheet or options.captions
    if options.names_pictures and not is_grid:
        out = out if options.out else unused_path(out / stem)
        write_singles(model, selection, out, options.scale)
        return out
    out = out if options.out_is_png else unused_path(out / f"{stem}.png")
    write_grid(
        model,
        selection,
        out,
        mix_seeds=options.mix_seeds,
        mix_from=options.mix_from,
        scale=options.scale,
        captions=options.captions,
        atlas=options.sheet,
    )
    if options.sheet:
        console.info(f"The atlas is {out.with_suffix('.json')}")
    return out


def _pick(options: Options, model: "Model", candidates: "Selection") -> "Selection":
    from gantrain.evaluation.selection import pick
    from gantrain.inference.pick import pick_seeds

    assert options.pick
    if len(candidates.maps) > 1:
        raise UsageError("--pick chooses seeds for one guide map. Give --attn-data one picture.")
    seeds = pick_seeds(model, candidates, options.pick, pick, options.data, options.extractor)
    console.info(f"Picked --seeds {','.join(map(str, seeds))}")
    return replace(candidates, seeds=[range(seed, seed + 1) for seed in seeds])


def _write_sets(options: Options, loaded: LoadedCheckpoint, out: Path, stem: str) -> Path:
    from gantrain.inference.generate import write_grid_sets

    model, raw = options.model(loaded, options.device), None
    if loaded.checkpoint.part("generator"):
        raw = options.model(loaded, options.device, raw=True)
    else:
        console.info(f"{loaded.path} holds only the EMA generator, so there is no raw grid.")
    if model.generator.num_ws == 1 and not options.mix_from:
        console.info("This model has one style for the whole picture, so there is no mixed grid.")
    write_grid_sets(
        model,
        raw,
        options.selection(model),
        out / stem,
        count=options.num_generate or 1,
        side=options.num_image_tiles,
        mix_from=options.mix_from,
        scale=options.scale,
        captions=options.captions,
    )
    return out / f"{stem}-*.png"
