from pathlib import Path

import numpy as np

from gantrain.config.flags import parse_values
from gantrain.config.settings import Settings
from gantrain.data.loader import open_loader
from tests.support import SHARED_DATA

CASES = SHARED_DATA / "cases"


def settings_of(data, **flags):
    flags = {"data": data, "image_size": 32, "num_workers": 0} | flags
    return Settings(**parse_values(Settings, flags))


def load(data, count=None, **flags):
    """The loader, after it has announced the data, and a batch: by default of one epoch."""
    with open_loader(settings_of(data, **flags)) as loader:
        loader.announce()
        return loader, loader.batch(range(count or len(loader.catalog)), read_ahead=False)


def pictures_by_name(data, **flags):
    with open_loader(settings_of(data, **flags)) as loader:
        loader.announce()
        catalog = loader.catalog
        return {name: catalog.picture(index) for index, name in enumerate(catalog.names())}


def in_order(data, **flags):
    pictures = pictures_by_name(data, **flags)
    return np.stack([pictures[name] for name in sorted(pictures, key=lambda n: (len(n), n))])


def classes_by_name(data, **flags):
    with open_loader(settings_of(data, conditional=True, **flags)) as loader:
        loader.announce()
        labels = (loader.classes[label] for label in loader.labels)
        return dict(zip(loader.catalog.names(), labels, strict=True))


def save(path, image):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def as_set(pictures):
    return {picture.tobytes() for picture in pictures}
