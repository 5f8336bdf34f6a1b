"""Files that the user asks for. None replaces another, and none appears half written."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from gantrain.errors import UsageError
from gantrain.inference.pictures import png
from gantrain.runtime.files import PARTIAL_SUFFIX, write_atomically, writing

Notes = Mapping[str, str]  # What a file records of how it was made.


def refuse_taken(*paths: Path) -> None:
    for path in paths:
        if os.path.lexists(path):
            raise UsageError(f"{path} exists. Move it, or choose another --out.")


@contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    """A file to fill bit by bit, which takes its name only when it is whole."""
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
            refuse_taken(path)  # Filling it may have taken minutes.
            partial.replace(path)
        finally:
            with suppress(OSError):
                partial.unlink()


def is_wanted(path: Path, notes: Notes) -> bool:
    """False if this very picture is there already. Any other file in its place is an error."""
    if not os.path.lexists(path):
        return True
    with suppress(OSError, Image.DecompressionBombError), Image.open(path, formats=["PNG"]) as old:
        # The same weights may come from a file of another name.
        if {**old.info, "checkpoint": ""} == {**notes, "checkpoint": ""}:
            return False
    raise UsageError(f"{path} exists, and holds something else. Move it, or choose another --out.")


def write_picture(path: Path, picture: np.ndarray, notes: Notes) -> None:
    if is_wanted(path, notes):
        write_atomically(path, png(picture, notes), durable=False)


def as_note(text: object) -> str:
    """File names may hold bytes that are no text, which no format's metadata takes."""
    return str(text).encode(errors="replace").decode()
