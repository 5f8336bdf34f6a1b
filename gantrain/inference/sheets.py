"""Many pictures in one image: grids, sprite sheets, style-mixing tables and direction sheets."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gantrain.errors import UsageError, setting
from gantrain.inference.arrangement import Layout
from gantrain.inference.model import MAX_PIXELS, Picture
from gantrain.inference.outputs import unique_names
from gantrain.inference.pictures import enlarge, for_display, grid, grid_columns, with_captions
from gantrain.inference.request import format_edits
from gantrain.inference.selection import Selection
from gantrain.runtime import console

_DIRECTION_AMOUNTS = (-3, -2, -1, 0, 1, 2, 3)
_MIN_DIRECTION_TILE = 64


def with_progress(pictures: Iterable[np.ndarray], count: int) -> Iterable[np.ndarray]:
    return console.progress_bar("Generating", count, " pictures", iterable=pictures, delay=0.5)


def picture_grid(selection: Selection, layout: Layout) -> np.ndarray:
    return _grid(selection, selection, layout, _columns(selection, layout))


def sprite_sheet(
    selection: Selection,
    image_name: str = "sprites.png",
    *,
    columns: int | None = None,
    padding: int = 0,
) -> tuple[np.ndarray, dict[str, Any]]:
    """A grid, and its atlas in the "JSON hash" form that Phaser and PixiJS load."""
    layout = Layout.parse(columns=columns, padding=padding)
    sheet, columns = picture_grid(selection, layout), _columns(selection, layout)
    generator, scale = selection.model.generator, selection.request.scale
    width, height = scale * generator.width, scale * generator.height
    size, frames = {"w": width, "h": height}, {}
    for index, name in enumerate(unique_names(map(selection.name_of, selection))):
        row, column = divmod(index, columns)
        frames[name] = {
            "frame": {"x": column * (width + padding), "y": row * (height + padding), **size},
            "rotated": False,
            "trimmed": False,
            "spriteSourceSize": {"x": 0, "y": 0, **size},
            "sourceSize": {**size},
        }
    meta = {"app": "gantrain", "image": image_name, "format": "RGBA8888", "scale": "1"}
    meta_size = {"w": sheet.shape[1], "h": sheet.shape[0]}
    return sheet, {"frames": frames, "meta": {**meta, "size": meta_size}}


def mixing_table(selection: Selection, layout: Layout) -> np.ndarray:
    """The mixed pictures, with the unmixed ones as the headings of the rows and columns."""
    unedited = replace(selection.request, edit=())
    pictures = [Picture(unedited, seed) for seed in selection.mix_seeds]
    for index, picture in enumerate(selection):
        is_first = index % len(selection.mix_seeds) == 0
        pictures += [picture._replace(mix_seed=None)] * is_first + [picture]
    return _grid(selection, pictures, layout, len(selection.mix_seeds) + 1, empty_corner=True)


def direction_sheet(selection: Selection, count: int) -> np.ndarray:
    """A row for each direction. Under each picture is the edit that gives it."""
    model, request = selection.model, selection.request
    if len(selection) != 1:
        raise UsageError(
            "The sheet edits one picture. Give one seed or latent, and at most one map."
        )
    if not 1 <= count <= len(model.directions):
        raise UsageError(
            f"{setting('count')} must be from 1 to {len(model.directions)} for this model."
        )
    edits = [(*request.edit, (n, amount)) for n in range(count) for amount in _DIRECTION_AMOUNTS]
    model.check_size(len(edits), request.scale, f"Lower {setting('count')}.")
    edited = (selection[0]._replace(request=replace(request, edit=edit)) for edit in edits)
    tiles = [
        for_display(tile, pixel_art=True)
        if model.generator.pixel_art
        else enlarge(tile, max(1, _MIN_DIRECTION_TILE // max(tile.shape[:2])))
        for tile in with_progress(model.pictures(edited, request.scale), len(edits))
    ]
    return grid(with_captions(tiles, list(map(format_edits, edits))), len(_DIRECTION_AMOUNTS))


def _columns(selection: Selection, layout: Layout) -> int:
    return layout.columns or selection.columns or grid_columns(len(selection))


def _grid(
    selection: Selection,
    pictures: Sequence[Picture],
    layout: Layout,
    columns: int,
    *,
    empty_corner: bool = False,
) -> np.ndarray:
    model, scale = selection.model, selection.request.scale
    if not pictures:
        raise UsageError("A grid needs at least one seed or latent.")
    model.check_size(len(pictures), scale, "Give fewer seeds.")
    cell = math.prod(
        scale * side + layout.padding for side in (model.generator.width, model.generator.height)
    )
    # Twice the limit, as the last row may be nearly empty.
    if cell * columns * math.ceil(len(pictures) / columns) > 2 * MAX_PIXELS:
        raise UsageError(
            f"The image would be too large. Lower {setting('padding')} or {setting('columns')}."
        )
    tiles = list(with_progress(model.pictures(pictures, scale), len(pictures)))
    fill: np.ndarray | int = 0  # clear, or black
    if layout.captions:
        tiles, fill = with_captions(tiles, [picture.caption for picture in pictures]), 255
    elif model.generator.pixel_art and model.generator.channels in (1, 3):
        fill = tiles[0][0, 0]  # Its palette may have no black.
    corner = [np.full_like(tiles[0], fill)] * empty_corner
    return grid([*corner, *tiles], columns, fill, layout.padding)
