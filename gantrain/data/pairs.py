"""Pictures with their guides."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gantrain.data.catalog import Catalog
from gantrain.data.reading import strokes
from gantrain.data.reading.deep import from_array, to_array
from gantrain.data.resize import on_white
from gantrain.runtime.hashing import uniform

_MAX_EXAMPLES, _MAX_EXAMPLE_PIXELS = 256, 256 * 256**2


class Examples(NamedTuple):
    """Pairs as they are, with nothing random: uint8 [N, H, W, C]."""

    guides: np.ndarray
    targets: np.ndarray
    classes: Sequence[int]  # in a model's numbers; 0 if it has none


class Pairs(NamedTuple):
    catalog: Catalog
    source: str  # the `guides` setting
    maps: Catalog | None = None  # None if the guides are made from the pictures
    map_indices: np.ndarray = np.zeros(0, int)  # of each picture's map

    def made_guide(self, picture: np.ndarray, seed: int | None = None) -> np.ndarray:
        image = from_array(np.ascontiguousarray(picture))
        if self.source == "edges":
            return strokes.edges(image, seed)
        return to_array(on_white(image).convert("L"))

    def hold_out(self, share: float) -> tuple["Pairs", "Pairs | None"]:
        """Those to train on, and the others. Its content decides, so new pictures move none."""
        digests = self.catalog.digests.tolist()
        chosen = np.array([uniform(digest, "held out") < share for digest in digests])
        if chosen.all() or not chosen.any():
            return self, None
        indices = self.map_indices if self.maps else np.zeros(len(chosen), int)
        others = self._replace(catalog=self.catalog.split_off(chosen), map_indices=indices[chosen])
        return self._replace(map_indices=indices[~chosen]), others

    def examples(self, classes: Sequence[str] = ()) -> Examples:
        """The first few. They are in the order of their digests, so they are a fair sample."""
        catalog = self.catalog
        most = max(16, _MAX_EXAMPLE_PIXELS // catalog.preprocessing.size.area)
        rows = range(min(len(catalog), _MAX_EXAMPLES, most))
        targets = [catalog.picture(row) for row in rows]
        guides = [
            self.maps.picture(self.map_indices[row]) if self.maps else self.made_guide(targets[row])
            for row in rows
        ]
        numbers = catalog.labels_in(classes)[: len(rows)].clip(0).tolist()
        return Examples(np.stack(guides), np.stack(targets), numbers)
