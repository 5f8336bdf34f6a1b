"""Output files. None replaces an existing file, and none appears half written."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np

from gantrain.errors import UsageError, setting
from gantrain.inference import stills
from gantrain.inference.stills import Metadata as Metadata
from gantrain.runtime.files import atomic_write


def refuse_existing(*paths: Path) -> None:
    for path in paths:
        if os.path.lexists(path):
            raise UsageError(f"{path} exists. Move it, or choose another {setting('out')}.")


def refuse_used_folder(folder: Path) -> None:
    if not folder.is_dir() or any(folder.iterdir()):
        refuse_existing(folder)


@contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    with atomic_write(path, durable=False, overwrite=False) as file:
        yield file
        refuse_existing(path)  # It may have appeared while we wrote.


def write_new(path: Path, content: bytes) -> None:
    with new_file(path) as file:
        file.write(content)


def needs_writing(path: Path, metadata: Metadata) -> bool:
    """False if this very picture is there already. Any other file in its place is an error."""
    if not os.path.lexists(path):
        return True
    if stills.records(path, metadata):
        return False
    raise UsageError(
        f"{path} exists, and holds something else. Move it, or choose another {setting('out')}."
    )


def write_picture(
    path: Path, picture: np.ndarray, metadata: Metadata, *, pixel_art: bool = False
) -> None:
    """In the format that the path's suffix names."""
    if needs_writing(path, metadata):
        write_new(path, stills.encode(picture, path.suffix, metadata, pixel_art=pixel_art))


def output_names(paths: Iterable[str]) -> list[str]:
    """Relative paths without suffixes, that stay in their folder and differ on any file system."""
    names = []
    for path in paths:
        # An archive's member may be named `../x`, `/x` or `C:x`.
        parts = re.sub(r'[\\:*?"<>|\x00-\x1f]', "_", posixpath.splitext(path)[0]).split("/")
        names.append("/".join(part for part in parts if part.strip(". ")) or "_")
    return unique_names(names)


def unique_names(stems: Iterable[str]) -> list[str]:
    """A name that repeats, in any letter case, gets a number."""
    names, uses = [], Counter[str]()
    for stem in stems:
        name = stem
        while uses[name.casefold()]:
            uses[stem.casefold()] += 1
            name = f"{stem}-{uses[stem.casefold()]}"
        uses[name.casefold()] += 1
        names.append(name)
    return names


def as_text(name: str) -> str:
    """A file's name may hold bytes that are not UTF-8, which metadata cannot."""
    return name.encode(errors="replace").decode()
