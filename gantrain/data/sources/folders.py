"""Folders and single files."""

import os
import stat
from collections import deque
from collections.abc import Iterator
from typing import IO

from gantrain.data.sources.base import Entry, FileSource, stamp_of
from gantrain.runs.layout import own_output

CACHE_TAG = "CACHEDIR.TAG"
_CLUTTER = {".ds_store", "thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin"}


class SingleFile(FileSource):
    def entries(self, problems: list[str]) -> Iterator[Entry]:
        yield Entry(self.path.name, self.stamp, self.path.stat().st_size)

    def open(self, entry: Entry) -> IO[bytes]:
        return self.path.open("rb")

    def describe(self, name: str) -> str:
        return str(self.path)


class Folder(FileSource):
    def entries(self, problems: list[str]) -> Iterator[Entry]:
        visited = set()
        waiting = deque([""])
        while waiting:
            prefix = waiting.popleft()
            try:
                if (real := (self.path / prefix).resolve()) in visited:
                    continue
                visited.add(real)
                names = set(os.listdir(real))  # noqa: PTH208 (Path objects triple the time)
            except OSError as error:
                problems.append(f"{self.path / prefix}: cannot be listed ({error.strerror})")
                continue
            if prefix:  # With `--data .`, a run must not train on its own previews.
                names -= names if CACHE_TAG in names else own_output(names)
            for name in sorted(names):
                try:
                    status = os.stat(f"{real}{os.sep}{name}")  # noqa: PTH116
                except OSError as error:
                    path = self.path / prefix / name
                    problems.append(f"{path}: cannot be read ({error.strerror})")
                    continue
                if stat.S_ISREG(status.st_mode) and not is_clutter(name):
                    yield Entry(prefix + name, stamp_of(status), status.st_size)
                elif stat.S_ISDIR(status.st_mode) and not _is_hidden(name):
                    # Links go last, so that a folder is known by its own name and not an alias.
                    put = waiting.append if (real / name).is_symlink() else waiting.appendleft
                    put(f"{prefix}{name}/")

    def open(self, entry: Entry) -> IO[bytes]:
        return (self.path / entry.name).open("rb")


def is_clutter(name: str) -> bool:
    *folders, file = name.split("/")
    return file.startswith("._") or file.lower() in _CLUTTER or any(map(_is_hidden, folders))


def _is_hidden(folder: str) -> bool:
    return folder.lower() in _CLUTTER or (folder.startswith(".") and folder not in (".", ".."))
