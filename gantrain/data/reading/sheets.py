"""Cutting a sprite sheet into cells."""

import numpy as np
from PIL import Image

from gantrain.config.size import Size

EMPTY_CELL = "an empty cell"


def count_cells(sheet: tuple[int, int], cell: Size) -> int:
    return (sheet[0] // cell.width) * (sheet[1] // cell.height)


class Sheet:
    def __init__(self, image: Image.Image, cell: Size) -> None:
        self._image, self._cell = image, cell
        self._columns = image.width // cell.width
        rows = image.height // cell.height
        pixels = np.asarray(image)[: rows * cell.height, : self._columns * cell.width]
        cells = pixels.reshape(rows, cell.height, self._columns, cell.width, len(image.mode))
        self.is_empty = _empty_cells(cells).ravel()

    def cell(self, index: int) -> Image.Image:
        row, column = divmod(index, self._columns)
        width, height = self._cell
        return self._image.crop(
            (column * width, row * height, (column + 1) * width, (row + 1) * height)
        )


def _empty_cells(cells: np.ndarray) -> np.ndarray:
    """Transparent, or all in the background colour. A flat tile of another colour is kept."""
    if cells.shape[-1] == 4 and cells[..., 3].min() == 0:
        return cells[..., 3].max((1, 3)) == 0
    corners = cells[:, 0, :, 0, :3]  # [rows, columns, RGB]
    is_flat = (cells.min((1, 3)) == cells.max((1, 3))).all(-1)
    backgrounds = [(0, 0, 0), (255, 255, 255), (255, 0, 255)]
    if not is_flat.all():
        colours, counts = np.unique(corners[~is_flat], axis=0, return_counts=True)
        backgrounds.append(colours[counts.argmax()])
    return is_flat & (corners[:, :, None] == np.array(backgrounds)).all(-1).any(-1)
