"""Arrays and data sets that a Python program passes: torchvision's, Hugging Face's, or its own."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gantrain.config.data_sources import PythonData
from gantrain.data.labels.values import class_name, pick_column
from gantrain.data.sources.arrays import channels_last
from gantrain.data.sources.base import (
    Corrected,
    Entry,
    Payload,
    Source,
    Unusable,
    check_count,
    content_hash,
)
from gantrain.data.sources.normalization import Normalization, find_normalization
from gantrain.data.text import abbreviate
from gantrain.errors import UsageError, setting
from gantrain.runtime import console

_ITEMS_READ_TWICE = 24  # enough to notice a random flip
_IMAGE_KEYS = ("image", "img", "pixel_values")


class PythonDataset(Source):
    """Objects have no modification time, so each start reads every item once to hash it."""

    def __init__(self, data: PythonData) -> None:
        self.path, self._dataset = Path(data), data.dataset
        self._labels: dict[int, Any] = {}
        self._problems: list[str] = []

    @cached_property
    def cache_key(self) -> str:  # type: ignore[override]
        return hashlib.sha256("".join(entry.stamp for entry in self._entries).encode()).hexdigest()

    def entries(self, problems: list[str]) -> Iterator[Entry]:
        yield from self._entries
        problems += self._problems

    def load(self, entry: Entry) -> Payload:
        picture = self._item(entry.offset)[0]
        if isinstance(picture, np.ndarray) and self._normalization:
            return Corrected(self._normalization.undo(picture), content_hash(picture))
        return picture

    def labels(self, entries: Sequence[Entry], column: str | None) -> list[str] | None:
        values = [self._labels.get(entry.offset) for entry in entries]
        if values and isinstance(values[0], dict):
            column = pick_column(list(values[0]), column, self.path)
            values = [fields.get(column) for fields in values]  # type: ignore[union-attr]
        if all(value is None for value in values):
            return None
        self.class_names = _class_names(self._dataset, column)
        return [
            class_name(value, self.describe(entry.name), self.class_names)
            for entry, value in zip(entries, values, strict=True)
        ]

    @cached_property
    def _normalization(self) -> Normalization | None:
        entries = self._entries[:: len(self._entries) // _ITEMS_READ_TWICE + 1]
        return find_normalization(self._dataset, (self._item(e.offset)[0] for e in entries))

    @cached_property
    def _entries(self) -> list[Entry]:
        if isinstance(self._dataset, Mapping) and 0 not in self._dataset:
            keys = abbreviate(list(map(str, self._dataset)))
            raise UsageError(f"The data is a dict of {keys}. Pass one data set, such as a split.")
        shape = list(getattr(self._dataset, "shape", ()))
        if len(shape) == 3 and shape[2] in (3, 4):
            raise UsageError(f"The data has the shape {shape} of one picture. Pass a stack.")
        count, entries = len(self._dataset), []
        check_count(count, self.path)
        for index in console.progress_bar(
            "Hashing", count, " items", iterable=range(count), delay=1
        ):
            try:
                picture, self._labels[index] = self._item(index)
            except (Unusable, OSError) as problem:  # OSError is Pillow's, for a corrupt file.
                self._problems.append(f"{self.describe(str(index))}: {problem}")
                continue
            digest = content_hash(picture)
            if index < _ITEMS_READ_TWICE and content_hash(self._item(index)[0]) != digest:
                raise UsageError(
                    f"Item {index} of the data set differs each time that it is read, so the run "
                    "could not be resumed.\nRemove its random transforms, and use "
                    f"{setting('mirror')}, {setting('dataset_aug_prob')} or {setting('crop_size')}."
                )
            entries.append(Entry(str(index), digest[:16].hex(), offset=index))
        return entries

    def _item(self, index: int) -> tuple[bytes | np.ndarray | Image.Image, Any]:
        """The picture, and its label or a dict of the fields that may be one."""
        item, label = self._dataset[index], None
        if isinstance(item, Mapping):
            key = next((key for key in _IMAGE_KEYS if key in item), None)
            if key is None:
                raise UsageError(
                    f"The data set's items have the keys {abbreviate(list(map(str, item)))}. "
                    'Put the picture under "image".'
                )
            label = {str(name): _small(value) for name, value in item.items() if name != key}
            item = item[key]
        elif isinstance(item, tuple | list) and item and not isinstance(item[0], list):
            item, label = item[0], _small(item[1]) if len(item) > 1 else None
        return _as_picture(item), label


def _as_picture(item: Any) -> bytes | np.ndarray | Image.Image:
    if isinstance(item, Mapping):  # Hugging Face's Image(decode=False)
        item = item.get("bytes") or item.get("path")
    if isinstance(item, str | os.PathLike):
        return Path(item).read_bytes()
    if isinstance(item, bytes):
        return item
    if isinstance(item, Image.Image):
        return item.copy()  # loaded, and with no file attached
    if hasattr(item, "detach"):  # a tensor, perhaps on a GPU or in bfloat16
        item = (item.float() if item.is_floating_point() else item).detach().cpu().numpy()
    try:
        return channels_last(np.asarray(item))
    except ValueError:
        raise Unusable(f"a {type(item).__name__} is not a picture") from None


def _small(value: Any) -> Any:
    """Labels are kept for every item, so masks and the like are replaced by a placeholder."""
    if len(getattr(value, "shape", ())) > 1 or isinstance(value, Image.Image | bytes | Mapping):
        return ...
    return value.tolist() if hasattr(value, "tolist") else value


def _class_names(dataset: Any, column: str | None) -> Sequence[str]:
    while dataset is not None:
        with suppress(AttributeError, KeyError, TypeError, IndexError):
            return list(dataset.features[column].names)  # Hugging Face
        if isinstance(names := getattr(dataset, "classes", None), list | tuple):  # torchvision
            return names
        dataset = getattr(dataset, "dataset", None)  # the one behind a Subset
    return ()
