"""Writing a selection of pictures as files: one each, a grid, or a sprite sheet."""

import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path

from gantrain.errors import UsageError, setting
from gantrain.inference import sheets
from gantrain.inference.model import Picture
from gantrain.inference.outputs import Metadata, needs_writing, write_new, write_picture
from gantrain.inference.selection import Selection


def write_singles(selection: Selection, folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Give {setting('out')} a folder, or a new .png.")

    def file_of(picture: Picture) -> tuple[Path, Metadata]:
        path = folder / f"{selection.name_of(picture)}.png"
        return path, selection.model.picture_metadata(picture)

    def missing() -> Iterator[Picture]:
        return (picture for picture in selection if needs_writing(*file_of(picture)))

    # Counting finds any clash before the first file is written. A new folder can have none.
    count = sum(1 for _ in missing()) if folder.exists() else len(selection)
    for_names, for_pixels = itertools.tee(missing())
    generated = selection.model.pictures(for_pixels, selection.request.scale)
    for picture, pixels in zip(for_names, sheets.with_progress(generated, count), strict=True):
        path, metadata = file_of(picture)
        write_picture(path, pixels, metadata)


def write_grid(
    selection: Selection,
    path: Path,
    *,
    headings: bool = True,
    captions: bool = False,
    atlas: bool = False,
) -> None:
    """Mixed pictures make a table. With `atlas`, a sprite sheet and its .json file."""
    mixes = bool(selection.mix_seeds)
    cure = "Give fewer seeds." if mixes or atlas or captions else f"Give {setting('out')} a folder."
    selection.model.check_size(len(selection), selection.request.scale, cure)
    switches = {"captions": captions, "sheet": atlas and mixes}
    metadata = {**selection.metadata, **{name: "true" for name in switches if switches[name]}}
    is_missing = needs_writing(path, metadata)
    if atlas:
        image, frames = sheets.sprite_sheet(selection, path.name)
        atlas_path, content = path.with_suffix(".json"), json.dumps(frames, indent=1).encode()
        if not (atlas_path.is_file() and atlas_path.read_bytes() == content):
            write_new(atlas_path, content)
    elif is_missing:
        lay_out = sheets.mixing_table if mixes and headings else sheets.picture_grid
        image = lay_out(selection, captions=captions)
    if is_missing:
        write_picture(path, image, metadata)


def write_grid_sets(
    ema: Selection, raw: Selection | None, stem: Path, *, count: int, side: int, captions: bool
) -> None:
    """stylegan2_pytorch's --generate: raw, EMA and mixed grids under the next free numbers."""

    def paths(number: int) -> list[Path]:
        return [Path(f"{stem}-{number}{kind}.png") for kind in ("-mr", "-ema", "")]

    mixes = ema.model.generator.num_ws > 1 or ema.request.mix_from
    free = (number for number in itertools.count() if not any(map(os.path.lexists, paths(number))))
    for number in itertools.islice(free, count):
        seeds = range(number * side**2, (number + 1) * side**2)
        mixed = ema.with_seeds(seeds[:side], mix_seeds=(seeds[:side],)) if mixes else None
        grids = mixed, ema.with_seeds(seeds), None if raw is None else raw.with_seeds(seeds)
        for selection, path in zip(grids, paths(number), strict=True):
            if selection is not None:
                selection.maps_take_turns = True
                write_grid(selection, path, headings=False, captions=captions)
