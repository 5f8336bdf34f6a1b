"""Sets of pictures that are read or drawn when they are needed, and never held all at once."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from gantrain.data.catalog import Catalog
from gantrain.data.preprocess import view


class PictureSet(NamedTuple):
    """In no telling order, so that the first few are a fair sample of all."""

    size: int
    take: Callable[[Iterable[int]], Iterator[np.ndarray]]  # by number, as bytes [H, W, C]

    def first(self, count: int) -> Iterator[np.ndarray]:
        return self.take(range(min(count, self.size)))


def pictures_of(catalog: Catalog, places: np.ndarray) -> PictureSet:
    """The pictures at `places` in the catalog, with no crop or mirror."""

    def take(numbers: Iterable[int]) -> Iterator[np.ndarray]:
        for number in numbers:
            pixels = catalog.pixels(places[number])
            yield view(pixels, catalog.preprocessing, crop_prob=0, mirror=False, position=())

    return PictureSet(len(places), take)


def distinct_pictures_of(catalog: Catalog) -> tuple[PictureSet, np.ndarray]:
    """Each picture once, and their digests. A copy would pass for a very near neighbour."""
    digests, places = np.unique(catalog.digests, return_index=True)
    return pictures_of(catalog, places), digests


def in_colour(picture: np.ndarray) -> Image.Image:
    """Grey as colour, and what is transparent on white, as the data is without --transparent."""
    image = Image.fromarray(picture[..., 0] if picture.shape[2] == 1 else picture)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
