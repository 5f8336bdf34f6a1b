"""A data set on disk: a folder for each class, a manifest, and what it takes to go on after a kill.

The journal is written last, and says how much of the other files counts. Beside the classes there
are only files, because torchvision takes any folder for a class.
"""

import json
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from gantrain.errors import UsageError, setting
from gantrain.evaluation.spreadsheet import csv_lines
from gantrain.inference.pictures import png
from gantrain.runs.lock import LOCK_FILE, lock_folder
from gantrain.runtime.files import PARTIAL_SUFFIX, Locked, write_atomically, writing

MANIFEST = "manifest.csv"
_COLUMNS = (
    *("file", "class", "source", "seed", "checkpoint", "step", "trunc_psi"),
    *("distance", "distance_ratio"),
)
_JOURNAL, _FEATURES = ".gantrain-dataset.json", ".gantrain-features"
_MAX_NAME = 60  # characters, each of which may take four of a file name's 255 bytes
# Hugging Face takes a folder with one of these words in its name for a split.
_SPLIT_WORD = re.compile(
    r"(?<![^-._ 0-9])(train(ing)?|val(id(ation)?)?|dev|test(ing)?|eval(uation)?)(?![^-._ 0-9])"
)
_WINDOWS_DEVICE = re.compile(r"^(con|prn|aux|nul|com[0-9]|lpt[0-9])(?=\.|$)", re.IGNORECASE)


def read_journal(folder: Path) -> dict[str, Any] | None:
    """None for a folder that is new or empty. Any other that is not a data set is refused."""
    try:
        journal = json.loads((folder / _JOURNAL).read_bytes())
        if journal.keys() >= {"run", "checkpoint", "method", "classes", "lengths"}:
            return journal
    except (AttributeError, OSError, ValueError):
        pass
    others = (path for path in folder.glob("*") if not _is_left_over(path))
    if any(others) or (os.path.lexists(folder) and not folder.is_dir()):
        raise UsageError(
            f"{folder} exists, and is no data set of gantrain's. Choose another {setting('out')}."
        )
    return None


def _is_left_over(path: Path) -> bool:
    return path.name == LOCK_FILE or path.match(f".{_JOURNAL}*{PARTIAL_SUFFIX}")


@contextmanager
def claimed(folder: Path) -> Iterator[None]:
    with ExitStack() as stack:
        try:
            with writing(folder):
                folder.mkdir(parents=True, exist_ok=True)
                stack.enter_context(lock_folder(folder))
        except Locked:
            raise UsageError(f"Another process is writing {folder}. Let it finish.") from None
        with writing(folder):
            yield


class DatasetFolder:
    def __init__(self, path: Path, journal: dict[str, Any]) -> None:
        """Drops what was added to the manifest and the features after `journal` was written."""
        self._path, self._journal = path, journal
        self._write_journal()
        for pattern in (f".*{PARTIAL_SUFFIX}", f"*/.*{PARTIAL_SUFFIX}"):
            for partial in path.glob(pattern):
                partial.unlink()
        lengths = journal["lengths"]
        for name, length in lengths.items():
            if length and (not (path / name).is_file() or (path / name).stat().st_size < length):
                raise UsageError(
                    f"{path / name} was changed or deleted, so this data set cannot be continued. "
                    f"Choose another {setting('out')}."
                )
        self._manifest, self.features = ((path / n).open("a+b") for n in (MANIFEST, _FEATURES))
        for name, file in ((MANIFEST, self._manifest), (_FEATURES, self.features)):
            file.truncate(lengths.get(name, 0))
            file.seek(0, os.SEEK_END)
        if not self._manifest.tell():
            self._manifest.write(csv_lines([_COLUMNS]).encode())

    def add(self, file: str, picture: np.ndarray, facts: Mapping[str, Any]) -> None:
        write_atomically(self._path / file, png(picture), durable=False)
        # A spreadsheet must not run a path either, and an apostrophe would break it.
        row = {"file": file if file[0].isalnum() else f"./{file}", **facts}
        line = csv_lines([[row.get(name) for name in _COLUMNS]])
        self._manifest.write(line.encode(errors="backslashreplace"))

    def discard(self, files: Iterable[str]) -> None:
        """Pictures that an interrupted attempt may have kept, and this one has not."""
        for file in files:
            (self._path / file).unlink(missing_ok=True)

    def commit(self, classes: Sequence[Mapping[str, Any]]) -> None:
        lengths = {}
        for name, file in ((MANIFEST, self._manifest), (_FEATURES, self.features)):
            file.flush()
            lengths[name] = file.seek(0, os.SEEK_END)
        self._journal |= {"classes": classes, "lengths": lengths}
        self._write_journal()

    def close(self) -> None:
        self._manifest.close()
        self.features.close()

    def _write_journal(self) -> None:
        write_atomically(self._path / _JOURNAL, json.dumps(self._journal).encode(), durable=False)


def folder_names(classes: Sequence[str]) -> list[str]:
    """Each class's own name, unless a file system or a loader would misread that."""
    names, taken = {}, {MANIFEST}
    for name in sorted(classes, key=lambda name: _safe(name) != name):
        candidate, number = _safe(name), 1
        while (key := unicodedata.normalize("NFC", candidate).casefold()) in taken:
            candidate = f"{_safe(name)}-{(number := number + 1)}"
        taken.add(key)
        names[name] = candidate
    return [names[name] for name in classes]


def _safe(name: str) -> str:
    name = re.sub(r'[/\\:*?"<>|\x00-\x1f\ud800-\udfff]', "_", name[:_MAX_NAME])
    name = re.sub(r"^[._]{2,}|^\.", "_", name)  # Loaders skip what starts with . or __
    name = re.sub(r"(?<=[. ])$", "~", name)
    return _WINDOWS_DEVICE.sub(r"\g<0>~", _SPLIT_WORD.sub(r"\g<0>~", name)) or "_"
