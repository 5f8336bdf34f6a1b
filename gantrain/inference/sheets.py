"""Many pictures in one image: grids, sprite sheets, style-mixing tables and direction sheets."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gantrain.errors import UsageError
from gantrain.inference.model import Model
from gantrain.inference.outputs import unique_names
from gantrain.inference.pictures import enlarge, for_display, grid, grid_columns, with_captions
from gantrain.inference.spec import PictureSpec, format_edits
from gantrain.runtime import console

_DIRECTION_AMOUNTS = (-3, -2, -1, 0, 1, 2, 3)
_MIN_DIRECTION_TILE = 64


def with_progress(pictures: Iterable[np.ndarray], count: int) -> Iterable[np.ndarray]:
    return console.progress_bar("Generating", count, " pictures", iterable=pictures, delay=0.5)


def picture_grid(
    model: Model,
    specs: Sequence[PictureSpec],
    columns: int | None = None,
    *,
    scale: int = 1,
    captions: bool = False,
) -> np.ndarray:
    pictures = _tiles(model, specs, scale, captions)
    return grid(pictures, columns, 255 if captions else _background(model, pictures[0]))


def sprite_sheet(
    model: Model,
    specs: Sequence[PictureSpec],
    image_name: str = "sprites.png",
    scale: int = 1,
    *,
    columns: int | None = None,
    names: Iterable[str] | None = None,
) -> tuple[np.ndarray, dict[str, Any]]:
    """A grid with no gaps, and its atlas in the "JSON hash" form that Phaser and PixiJS load."""
    columns = columns or grid_columns(len(specs))
    sheet = picture_grid(model, specs, columns, scale=scale)
    width, height = scale * model.generator.width, scale * model.generator.height
    size, frames = {"w": width, "h": height}, {}
    for index, name in enumerate(unique_names(names or (spec.name for spec in specs))):
        row, column = divmod(index, columns)
        frames[name] = {
            "frame": {"x": column * width, "y": row * height, **size},
            "rotated": False,
            "trimmed": False,
            "spriteSourceSize": {"x": 0, "y": 0, **size},
            "sourceSize": {**size},
        }
    meta = {"app": "gantrain", "image": image_name, "format": "RGBA8888", "scale": "1"}
    meta_size = {"w": sheet.shape[1], "h": sheet.shape[0]}
    return sheet, {"frames": frames, "meta": {**meta, "size": meta_size}}


def mixed_specs(
    rows: Iterable[PictureSpec], mix_seeds: Sequence[int], mix_from: int | None
) -> list[PictureSpec]:
    """Each row's coarse styles with each seed's fine ones, row by row."""
    return [replace(row, mix_seed=seed, mix_from=mix_from) for row in rows for seed in mix_seeds]


def mixing_table(
    model: Model,
    rows: Sequence[PictureSpec],
    mix_seeds: Sequence[int],
    mix_from: int | None,
    *,
    scale: int = 1,
    captions: bool = False,
) -> np.ndarray:
    """The mixed pictures, with the unmixed ones as the headings of the rows and columns."""
    specs = [PictureSpec(seed, rows[0].class_name, rows[0].truncation) for seed in mix_seeds]
    for row in rows:
        specs += [row, *mixed_specs([row], mix_seeds, mix_from)]
    pictures = _tiles(model, specs, scale, captions)
    corner = np.full_like(pictures[0], 255 if captions else _background(model, pictures[0]))
    return grid([corner, *pictures], len(mix_seeds) + 1)


def direction_sheet(model: Model, spec: PictureSpec, count: int) -> np.ndarray:
    """A row for each direction. Under each picture is the --edit that gives it."""
    if not 1 <= count <= len(model.directions):
        raise UsageError(f"--count must be from 1 to {len(model.directions)} for this model.")
    edits = [((index, amount),) for index in range(count) for amount in _DIRECTION_AMOUNTS]
    model.check_size(len(edits), 1, "Lower --count.")
    generator = model.generator
    scale = max(1, _MIN_DIRECTION_TILE // max(generator.width, generator.height))
    pictures = model.pictures(replace(spec, edits=edit) for edit in edits)
    tiles = [
        for_display(picture, pixel_art=True) if generator.pixel_art else enlarge(picture, scale)
        for picture in with_progress(pictures, len(edits))
    ]
    return grid(with_captions(tiles, list(map(format_edits, edits))), len(_DIRECTION_AMOUNTS))


def _tiles(
    model: Model, specs: Sequence[PictureSpec], scale: int, captions: bool
) -> list[np.ndarray]:
    if not specs:
        raise UsageError("A grid needs at least one seed or latent.")
    model.check_size(len(specs), scale, "Give fewer seeds.")
    pictures = list(with_progress(model.pictures(specs, scale), len(specs)))
    return with_captions(pictures, [spec.caption for spec in specs]) if captions else pictures


def _background(model: Model, picture: np.ndarray) -> np.ndarray | int:
    """Empty cells are clear or black. Opaque pixel art may have no black in its palette."""
    return picture[0, 0] if model.generator.pixel_art and picture.shape[2] in (1, 3) else 0
