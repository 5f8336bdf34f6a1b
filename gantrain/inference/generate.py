"""Writing a selection of pictures as PNG files: one each, a grid, or a sprite sheet."""

import itertools
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gantrain.errors import UsageError
from gantrain.inference import sheets
from gantrain.inference.model import Model
from gantrain.inference.outputs import (
    Metadata,
    needs_writing,
    refuse_existing,
    write_new,
    write_picture,
)
from gantrain.inference.selection import Selection, format_seeds
from gantrain.inference.spec import PictureSpec


def write_singles(model: Model, selection: Selection, folder: Path, scale: int = 1) -> None:
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"--out {folder} is a file. Name a folder, or a new .png for a grid.")

    def file_of(spec: PictureSpec) -> tuple[Path, Metadata]:
        metadata = {**model.picture_metadata(spec), **_options(scale=scale)}
        return folder / f"{selection.name_of(spec)}.png", metadata

    def missing() -> Iterator[PictureSpec]:
        return (spec for spec in selection if needs_writing(*file_of(spec)))

    # Counting finds any clash before the first file is written. A new folder can have none.
    count = sum(1 for _ in missing()) if folder.exists() else len(selection)
    for_names, for_pictures = itertools.tee(missing())
    pictures = sheets.with_progress(model.pictures(for_pictures, scale), count)
    for spec, picture in zip(for_names, pictures, strict=True):
        path, metadata = file_of(spec)
        write_picture(path, picture, metadata)


def write_grid(
    model: Model,
    selection: Selection,
    path: Path,
    *,
    mix_seeds: Sequence[range] = (),
    mix_from: int | None = None,
    headings: bool = True,
    scale: int = 1,
    captions: bool = False,
    atlas: bool = False,
) -> None:
    """With `mix_seeds`, a style-mixing table. With `atlas`, a sprite sheet and its .json file."""
    cure = "Give fewer seeds." if mix_seeds or atlas or captions else "Give --out a folder."
    model.check_size(len(selection) * max(1, sum(map(len, mix_seeds))), scale, cure)
    metadata = {**selection.metadata(model), **_options(scale=scale, captions=captions)}
    specs: Sequence[PictureSpec] = selection
    columns, fine_seeds = selection.columns, list(itertools.chain(*mix_seeds))
    if mix_seeds:
        mix_from = model.first_fine_style(mix_from)
        metadata |= {"mix_seeds": format_seeds(mix_seeds), "mix_from": str(mix_from)}
        metadata |= _options(sheet=atlas)
        specs, columns = sheets.mixed_specs(selection, fine_seeds, mix_from), len(fine_seeds)
    is_missing = needs_writing(path, metadata)

    if atlas:
        names = map(selection.name_of, specs)
        image, frames = sheets.sprite_sheet(
            model, specs, path.name, scale, columns=columns, names=names
        )
        _write_atlas(path.with_suffix(".json"), json.dumps(frames, indent=1).encode())
    elif not is_missing:
        return
    elif mix_seeds and headings:
        image = sheets.mixing_table(
            model, selection, fine_seeds, mix_from, scale=scale, captions=captions
        )
    else:
        image = sheets.picture_grid(model, specs, columns, scale=scale, captions=captions)
    write_picture(path, image, metadata)


def write_grid_sets(
    model: Model,
    raw: Model | None,
    selection: Selection,
    stem: Path,
    *,
    count: int,
    side: int,
    mix_from: int | None,
    scale: int,
    captions: bool,
) -> None:
    """stylegan2_pytorch's --generate: raw, EMA and mixed grids under the next free numbers."""

    def paths(number: int) -> list[Path]:
        return [Path(f"{stem}-{number}{kind}.png") for kind in ("", "-ema", "-mr")]

    free = (number for number in itertools.count() if not any(map(os.path.lexists, paths(number))))
    for number in itertools.islice(free, count):
        seeds = range(number * side**2, (number + 1) * side**2)
        raw_path, ema_path, mixed_path = paths(number)
        tiles = replace(selection, seeds=[seeds], maps_take_turns=True)
        if model.generator.num_ws > 1 or mix_from:
            write_grid(
                model,
                replace(tiles, seeds=[seeds[:side]]),
                mixed_path,
                mix_seeds=[seeds[:side]],
                mix_from=mix_from,
                headings=False,
                scale=scale,
                captions=captions,
            )
        write_grid(model, tiles, ema_path, scale=scale, captions=captions)
        if raw:
            write_grid(raw, tiles, raw_path, scale=scale, captions=captions)


def _write_atlas(path: Path, content: bytes) -> None:
    if not (path.is_file() and path.read_bytes() == content):
        refuse_existing(path)
        write_new(path, content)


def _options(scale: int = 1, **switches: bool) -> Metadata:
    """Only what differs from the default, so that files from older versions still match."""
    given = {name: "true" for name, is_on in switches.items() if is_on}
    return given | ({"scale": str(scale)} if scale != 1 else {})
