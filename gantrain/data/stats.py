"""What a scan of the data found, told in a few lines."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import numpy as np

from gantrain.errors import UsageError, install_command
from gantrain.runtime import console
from gantrain.runtime.console import pluralize

SKIPPED_FILE = "skipped.txt"
_MOST_NAMED = 10
_ARCHIVE_SUFFIXES = {".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz"}


@dataclass
class DatasetStats:
    sources: list[str]
    image_size: int
    skipped: list[str] = field(default_factory=list)  # "path: reason"
    other_files: Counter[str] = field(default_factory=Counter)  # by suffix
    heic_count: int = 0
    decoded: int = 0
    found: int = 0
    small: int = 0
    streamed: int = 0
    classes: int = 0

    def note_other_file(self, name: str) -> None:
        self.other_files[PurePosixPath(name).suffix.lower()[:12] or "no suffix"] += 1

    def conclude(self, *, short_sides: np.ndarray, streamed: int, classes: int) -> None:
        self.found, self.streamed, self.classes = len(short_sides), streamed, classes
        self.small = int((short_sides < self.image_size).sum())
        if not self.found:
            raise UsageError("\n".join(self._nothing_usable()))

    def announce(self) -> None:
        classes = f", in {self.classes} classes" if self.classes > 1 else ""
        console.info(f"Found {pluralize(self.found, 'picture')} in {self._where}{classes}.")
        if self.small:
            console.info(f"Smaller than {self.image_size} px, and so enlarged: {self.small:,}.")
        if self.streamed:
            console.info(
                f"Not in the cache, and so decoded when needed: {self.streamed:,} (see --cache-gb)."
            )
        for problem in self._problems():
            console.warn(problem)

    @property
    def _where(self) -> str:
        return ", ".join(self.sources) if len(self.sources) < 4 else f"{len(self.sources)} sources"

    def _problems(self) -> list[str]:
        problems = []
        if self.skipped:
            lines = [f"Skipped {pluralize(len(self.skipped), 'file')}:"]
            lines += sorted(self.skipped)[:_MOST_NAMED]
            if len(self.skipped) > _MOST_NAMED:
                more = len(self.skipped) - _MOST_NAMED
                lines.append(f"and {more:,} more" + (f", see {SKIPPED_FILE}" if self.found else ""))
            problems.append("\n  ".join(lines))
        if self.heic_count:
            problems.append(
                f"Skipped {pluralize(self.heic_count, 'HEIC picture')}. "
                f"To read HEIC, {install_command('heic')}."
            )
        if archives := sum(self.other_files[suffix] for suffix in _ARCHIVE_SUFFIXES):
            problems.append(
                f"Skipped {pluralize(archives, 'archive')} inside the data. "
                "An archive is read when --data names it."
            )
        return problems

    def _nothing_usable(self) -> list[str]:
        lines = [f"There are no usable pictures in {self._where}.", *self._problems()]
        if self.other_files:
            kinds = (f"{count:,} {suffix}" for suffix, count in self.other_files.most_common(6))
            lines.append(f"Files that are not pictures: {', '.join(kinds)}.")
        if len(lines) == 1:
            lines.append("It is empty, but for any hidden files.")
        return [*lines, "Point --data at JPEG, PNG, WebP, AVIF, TIFF, BMP or GIF pictures."]
