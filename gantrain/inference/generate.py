"""Writing a selection of pictures as files: one each, a grid, or a sprite sheet."""

import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path

from gantrain.errors import UsageError, setting
from gantrain.inference import sheets, stills
from gantrain.inference.arrangement import Layout
from gantrain.inference.model import Picture
from gantrain.inference.outputs import Metadata, needs_writing, write_new, write_picture
from gantrain.inference.selection import Selection
from gantrain.runtime.files import unused_path


def write_pictures(
    selection: Selection, out: Path, layout: Layout, *, as_grid: bool = False
) -> Path:
    """`out` is a grid's file, or a folder. Returns the grid, or the folder of single pictures."""
    layout.check(out)
    if not stills.format_of(out):
        if not (as_grid or layout.wants_grid):
            _write_singles(selection, out, layout.suffix)
            return out
        out = unused_path(out / f"generated_{selection.model.path.stem}{layout.suffix}")
    _write_grid(selection, out, layout)
    return out


def _write_singles(selection: Selection, folder: Path, suffix: str) -> None:
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Give {setting('out')} a folder, or a new .png.")

    def file_of(picture: Picture) -> tuple[Path, Metadata]:
        path = folder / f"{selection.name_of(picture)}{suffix}"
        return path, selection.model.picture_metadata(picture)

    def missing() -> Iterator[Picture]:
        return (picture for picture in selection if needs_writing(*file_of(picture)))

    # Counting finds any clash before the first file is written. A new folder can have none.
    count = sum(1 for _ in missing()) if folder.exists() else len(selection)
    for_names, for_pixels = itertools.tee(missing())
    generated = selection.model.pictures(for_pixels, selection.request.scale)
    for picture, pixels in zip(for_names, sheets.with_progress(generated, count), strict=True):
        path, metadata = file_of(picture)
        write_picture(path, pixels, metadata, pixel_art=selection.model.generator.pixel_art)


def _write_grid(selection: Selection, path: Path, layout: Layout, *, headings: bool = True) -> None:
    """Mixed pictures make a table with headings, unless they are a sheet or have `columns`."""
    model, mixes = selection.model, bool(selection.mix_seeds)
    cure = "Give fewer seeds." if mixes or layout.wants_grid else f"Give {setting('out')} a folder."
    model.check_size(len(selection), selection.request.scale, cure)
    looks = {name: getattr(layout, name) for name in ("captions", "columns", "padding")}
    looks["sheet"] = layout.sheet and mixes
    metadata = {**selection.metadata, **{k: str(v).lower() for k, v in looks.items() if v}}
    is_missing, atlas = needs_writing(path, metadata), None
    if layout.sheet:
        image, atlas = sheets.sprite_sheet(
            selection, path.name, columns=layout.columns, padding=layout.padding
        )
    elif not is_missing:
        return
    elif mixes and headings and not layout.columns:
        image = sheets.mixing_table(selection, layout)
    else:
        image = sheets.picture_grid(selection, layout)
    content = stills.encode(image, path.suffix, metadata, pixel_art=model.generator.pixel_art)
    if atlas:
        atlas_path, text = path.with_suffix(".json"), json.dumps(atlas, indent=1).encode()
        if not (atlas_path.is_file() and atlas_path.read_bytes() == text):
            write_new(atlas_path, text)
    if is_missing:
        write_new(path, content)


def write_grid_sets(
    ema: Selection, raw: Selection | None, stem: Path, layout: Layout, *, count: int, side: int
) -> None:
    """stylegan2_pytorch's --generate: raw, EMA and mixed grids under the next free numbers."""

    def paths(number: int) -> list[Path]:
        return [Path(f"{stem}-{number}{kind}{layout.suffix}") for kind in ("-mr", "-ema", "")]

    mixes = ema.model.generator.num_ws > 1 or ema.request.mix_from
    free = (number for number in itertools.count() if not any(map(os.path.lexists, paths(number))))
    for number in itertools.islice(free, count):
        seeds = range(number * side**2, (number + 1) * side**2)
        mixed = ema.with_seeds(seeds[:side], mix_seeds=(seeds[:side],)) if mixes else None
        grids = mixed, ema.with_seeds(seeds), None if raw is None else raw.with_seeds(seeds)
        for selection, path in zip(grids, paths(number), strict=True):
            if selection is not None:
                selection.maps_take_turns = True
                _write_grid(selection, path, layout, headings=False)
