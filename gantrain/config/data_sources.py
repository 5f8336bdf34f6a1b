"""What may be given as the data: paths, or an object in Python."""

import os
from pathlib import Path
from typing import Any

from gantrain.config import flags


class PythonData(str):
    """An array or a data set in place of a path. As text, which a run stores, it is a label."""

    PREFIX = "<Python "
    dataset: Any

    @classmethod
    def of(cls, dataset: Any) -> "PythonData":
        label = cls(f"{cls.PREFIX}{type(dataset).__name__}>")
        label.dataset = dataset
        return label

    def __deepcopy__(self, memo: Any) -> "PythonData":
        return self  # dataclasses.asdict would copy all the pictures.


def data_sources(value: Any) -> tuple[str, ...]:
    """Paths separated by commas, a list of paths, or an array or data set."""
    if isinstance(value, PythonData):
        return (value,)
    if isinstance(value, list | tuple) and all(isinstance(x, str | os.PathLike) for x in value):
        return tuple(x if isinstance(x, PythonData) else flags.path(x) for x in value)
    is_indexable = hasattr(value, "__len__") and hasattr(value, "__getitem__")
    if is_indexable and not isinstance(value, str | bytes):
        return (PythonData.of(value),)
    if not isinstance(value, str | int | os.PathLike):
        raise ValueError("paths, an array or a data set (of a DataLoader, pass its .dataset)")
    pieces = flags.text(value).split(",")
    sources = []
    while pieces:  # A path that exists keeps the commas in its name.
        ends = range(len(pieces), 0, -1)
        end = next((end for end in ends if _exists(",".join(pieces[:end]))), 1)
        source, pieces = ",".join(pieces[:end]), pieces[end:]
        if source.strip():
            sources.append(flags.path(source if _exists(source) else source.strip()))
    if not sources:
        raise ValueError("one or more paths")
    return tuple(sources)


def _exists(source: str) -> bool:
    try:
        return bool(source) and Path(flags.path(source)).exists()
    except OSError:
        return False
