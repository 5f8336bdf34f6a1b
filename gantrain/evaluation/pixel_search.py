"""Finding a sample's original among all training pictures, mirrored too, and all their crops.

Features of them all would take hours on a CPU, so this compares pixels. Thumbnails give a
shortlist, and a closer look at that decides. A copy is much nearer to its original than to the
rest of the shortlist, whereas a blurred or typical picture is about as near to them all.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from gantrain.data.catalog import Catalog
from gantrain.evaluation.picture_sets import to_rgb
from gantrain.runtime import console

_ALWAYS_A_COPY = 0.1  # a distance, for a correlation of 0.995
_COPY_RATIO, _SUSPECT_RATIO = 0.5, 0.8  # of the distances to the shortlist's first and last
_SHORTLIST = 12
_COARSE, _FINE = 16, 64  # a picture's side in the two passes
_MIN_CONTRAST = 2.0  # in grey levels; any less is not amplified
_WINDOWS_AT_ONCE = 1 << 14


class Original(NamedTuple):
    position: int  # in the catalog
    corner: tuple[int, int]  # of the crop, with --crop-size
    distance: float  # from 0 for the same pixels to 2 for their negative


class PixelIndex:
    """Holds 768 bytes for a picture, or with --crop-size, 3 kB for each crop's worth of it."""

    def __init__(self, catalog: Catalog, device: torch.device) -> None:
        self._catalog, self._device = catalog, device
        self._has_crops = bool(catalog.preprocessing.crop_size)
        self._places: list[tuple[int, int, int]] = []  # each tile's picture, left and top
        content = bytearray()
        distinct = np.unique(catalog.digests, return_index=True)[1].tolist()
        bar = {"iterable": distinct, "delay": 1, "leave": False}
        for position in console.progress_bar("Indexing", len(distinct), " pictures", **bar):
            for left, top, tile in self._tiles_of(position):
                self._places.append((position, left, top))
                content += tile.tobytes()
        self._tiles = torch.frombuffer(content, dtype=torch.uint8).view(-1, *tile.shape)

    def originals(self, pictures: Sequence[np.ndarray]) -> list[Original | None]:
        """For each picture, the training picture that it is a near copy of."""
        queries = self._windows(_thumbnails(pictures, _COARSE, mirrored=True), 2, 8)[:, 0]
        distances, windows = self._shortlists(queries)
        # Each picture and its mirror image share one shortlist.
        distances, windows = (x.view(len(pictures), -1) for x in (distances, windows))
        per_side = distances.shape[1] // 2
        distances, order = distances.topk(min(_SHORTLIST, 2 * per_side), largest=False)
        found: list[Original | None] = [None] * len(pictures)
        for row in (_ratios(distances) < _SUSPECT_RATIO).nonzero()[:, 0].tolist():
            shortlist = windows[row, order[row]].tolist()
            found[row] = self._look_closer(pictures[row], shortlist, order[row] // per_side)
        return found

    def picture(self, original: Original) -> np.ndarray:
        if not self._has_crops:
            return self._catalog.picture(original.position)
        (left, top), (width, height) = original.corner, self._catalog.preprocessing.window
        return self._catalog.crop(original.position, (left, top, left + width, top + height))

    def _shortlists(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        """The distances and numbers of the nearest windows, at most one from each tile."""
        per_tile = _COARSE**2 if self._has_crops else 1
        distances = queries.new_empty(len(queries), 0)
        numbers = distances.long()
        step = _WINDOWS_AT_ONCE // per_tile
        for start in range(0, len(self._tiles), step):
            windows = self._windows(self._tiles[start : start + step], 2, 8).flatten(0, 1)
            best = torch.cdist(queries, windows).view(len(queries), -1, per_tile).min(2)
            tiles = start + torch.arange(best.values.shape[1], device=self._device)
            distances = torch.cat([distances, best.values], 1)
            distances, kept = distances.topk(min(_SHORTLIST, distances.shape[1]), largest=False)
            numbers = torch.cat([numbers, tiles * per_tile + best.indices], 1).gather(1, kept)
        return distances, numbers

    def _look_closer(
        self, picture: np.ndarray, shortlist: Sequence[int], is_mirrored: Tensor
    ) -> Original | None:
        """Compares the picture's middle with each candidate, shifted by up to 1/16 of its side."""
        candidates = list(map(self._locate, shortlist))
        shifted = self._windows(_thumbnails(map(self.picture, candidates), _FINE), 4, 14)
        own = self._windows(_thumbnails([picture], _FINE, mirrored=True), 4, 14)
        middles = own[is_mirrored, own.shape[1] // 2]
        distances = (shifted - middles[:, None]).norm(dim=2).amin(1)
        if _ratios(distances) >= _COPY_RATIO:
            return None
        return candidates[int(distances.argmin())]._replace(distance=float(distances.min()))

    def _windows(self, tiles: Tensor, cell: int, side: int) -> Tensor:
        """[tiles, windows, dim]: each window of side² cells, less its brightness and contrast."""
        pixels = tiles.to(self._device).permute(0, 3, 1, 2).float()
        windows = F.unfold(F.avg_pool2d(pixels, cell, stride=1), side, dilation=cell)
        windows = windows.transpose(1, 2).unflatten(2, (3, -1))
        windows = (windows - windows.mean(3, keepdim=True)).flatten(2)
        return F.normalize(windows, dim=2, eps=_MIN_CONTRAST * windows.shape[2] ** 0.5)

    def _tiles_of(self, position: int) -> Iterator[tuple[int, int, np.ndarray]]:
        """Thumbnails. With --crop-size, each holds the 16 x 16 windows that start in one crop."""
        if not self._has_crops:
            yield 0, 0, _resized(self._catalog.picture(position), (_COARSE, _COARSE))
            return
        columns, rows = self._thumbnail_size(position)
        small = _resized(self._catalog.whole_picture(position), (columns, rows))
        small = np.pad(small, ((0, _COARSE), (0, _COARSE), (0, 0)), "edge")
        starts = (range(0, side - _COARSE + 1, _COARSE) for side in (columns, rows))
        for left, top in itertools.product(*starts):
            yield left, top, small[top:, left:][: 2 * _COARSE - 1, : 2 * _COARSE - 1]

    def _locate(self, window: int) -> Original:
        if not self._has_crops:
            return Original(self._places[window][0], (0, 0), 0)
        tile, offset = divmod(window, _COARSE**2)
        position, left, top = self._places[tile]
        cells = np.array([left + offset % _COARSE, top + offset // _COARSE])
        size, crop = (
            np.array(self._catalog.uncropped_size(position)),
            self._catalog.preprocessing.window,
        )
        corner = np.minimum(np.rint(cells * size / self._thumbnail_size(position)), size - crop)
        return Original(position, (int(corner[0]), int(corner[1])), 0)

    def _thumbnail_size(self, position: int) -> tuple[int, int]:
        (width, height), crop = (
            self._catalog.uncropped_size(position),
            self._catalog.preprocessing.window,
        )
        return round(_COARSE * width / crop.width), round(_COARSE * height / crop.height)


def _ratios(distances: Tensor) -> Tensor:
    """Of a shortlist's nearest to its farthest. One that is all duplicates hides no copy."""
    return distances.amin(-1) / distances.amax(-1).clamp_min(_ALWAYS_A_COPY / _COPY_RATIO)


def _resized(picture: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    return np.asarray(to_rgb(picture).resize(size, Image.Resampling.BILINEAR))


def _thumbnails(pictures: Iterable[np.ndarray], side: int, *, mirrored: bool = False) -> Tensor:
    """uint8 [N, side, side, 3]. With `mirrored`, each is followed by its mirror image."""
    small = torch.from_numpy(np.stack([_resized(picture, (side, side)) for picture in pictures]))
    return torch.stack([small, small.flip(2)], 1).flatten(0, 1) if mirrored else small
