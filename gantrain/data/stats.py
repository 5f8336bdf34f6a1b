"""What a scan of the data found and skipped."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from gantrain.data.cache.scan import Scan
from gantrain.data.cache.store import NOT_STORED
from gantrain.data.sources import Source, suffixes, video
from gantrain.data.sources.base import FileSource, MissingExtra, NoPictures
from gantrain.data.text import abbreviate, reason, shorten
from gantrain.errors import install_command, setting
from gantrain.runtime.console import pluralize

SKIPPED_FILE = "skipped.txt"
_MAX_NAMED = 10
_NAME_IT = f"To read one, name it in {setting('data')}."
# What a file that was not read may be, by its suffix, and what to do about it.
_UNREAD = {
    **dict.fromkeys((".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz"), ("archive", _NAME_IT)),
    **dict.fromkeys(video.SUFFIXES - {".ts"}, ("video", _NAME_IT)),  # That is often TypeScript.
    **dict.fromkeys(suffixes.ARRAYS, ("NumPy file", _NAME_IT)),
    ".parquet": ("Parquet file", _NAME_IT),
    **dict.fromkeys(suffixes.RAW, ("camera raw file", "To use them, export them as JPEG or TIFF.")),
    **dict.fromkeys(suffixes.UNREAD, ("picture", "To use that format, convert it to PNG or TIFF.")),
}


@dataclass
class DatasetStats:
    sources: list[str]
    decoded: int = 0
    found: int = 0
    streamed: int = 0
    empty_cells: int = 0
    skipped: list[str] = field(default_factory=list)  # "path: reason"
    other_files: Counter[str] = field(default_factory=Counter)  # by suffix
    missing_extras: Counter[str] = field(default_factory=Counter)
    unread: dict[tuple[str, str], list[str]] = field(default_factory=dict)  # by kind and cure
    other_splits: Counter[tuple[str, str]] = field(default_factory=Counter)  # by folder and unit
    uneven_sheets: list[str] = field(default_factory=list)
    slow_sources: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, sources: Sequence[Source], scans: Sequence[Scan], decoded: int) -> "DatasetStats":
        """Raises NoPictures if nothing is usable."""
        stats = cls([str(source.path) for source in sources], decoded)
        for scan in scans:
            stats._add(scan)
        if not stats.found:
            raise NoPictures("\n".join(stats._nothing_usable()))
        return stats

    def _add(self, scan: Scan) -> None:
        streamed = int((scan.records["start"] == NOT_STORED).sum())
        self.found += len(scan.pictures)
        self.streamed += streamed
        self.empty_cells += scan.empty_cells
        self.skipped += scan.problems
        self.uneven_sheets += scan.uneven_sheets
        unit = "file" if isinstance(scan.source, FileSource) else "picture"
        self.other_splits.update({(name, unit): n for name, n in scan.other_splits.items()})
        if streamed and scan.source.is_sequential:
            self.slow_sources.append(str(scan.source.path))
        for entry, problem in scan.failures:
            if isinstance(problem, MissingExtra):
                self.missing_extras[str(problem)] += 1
            else:
                self.skipped.append(f"{scan.source.describe(entry.name)}: {reason(problem)}")
        for entry in scan.other_files:
            suffix = PurePosixPath(entry.name).suffix.lower()
            self.other_files[suffix[:12] or "no suffix"] += 1
            if (kind := _UNREAD.get(suffix)) and not entry.name.endswith("metadata.parquet"):
                self.unread.setdefault(kind, []).append(entry.name)

    @property
    def where(self) -> str:
        return ", ".join(self.sources) if len(self.sources) < 4 else f"{len(self.sources)} sources"

    def splits_left_out(self) -> list[str]:
        """A line, if there are any."""
        splits = sorted(self.other_splits.items())
        names = [f"{name} ({pluralize(count, unit)})" for (name, unit), count in splits]
        cure = f"To train on those too, pass {setting('split', 'all')}."
        return [f"Took the training split, and left out {abbreviate(names)}. {cure}"] * bool(names)

    def warnings(self) -> list[str]:
        warnings = []
        if self.skipped:
            lines = [f"Skipped {pluralize(len(self.skipped), 'file')}:"]
            lines += [shorten(line, 320) for line in sorted(self.skipped)[:_MAX_NAMED]]
            if len(self.skipped) > _MAX_NAMED:
                more = len(self.skipped) - _MAX_NAMED
                lines.append(f"and {more:,} more" + (f", see {SKIPPED_FILE}" if self.found else ""))
            warnings.append("\n  ".join(lines))
        for extra, count in self.missing_extras.items():
            warnings.append(
                f"Skipped {pluralize(count, f'{extra.upper()} picture')}. "
                f"To read {extra.upper()}, {install_command(extra)}."
            )
        for (kind, cure), names in self.unread.items():
            files = pluralize(len(names), kind)
            warnings.append(f"Skipped {files} inside the data: {abbreviate(names, 4)}. {cure}")
        if self.uneven_sheets:
            warnings.append(
                f"The cells don't divide {abbreviate(self.uneven_sheets, 4)}, so the "
                f"right and bottom edges are left out. Check {setting('cut')}."
            )
        if self.slow_sources:
            warnings.append(
                f"{abbreviate(self.slow_sources, 2)} can only be read in order and does not fit "
                f"the cache, so training will be very slow. Raise {setting('cache_gb')}, "
                "or unpack it."
            )
        return warnings

    def _nothing_usable(self) -> list[str]:
        lines = [f"There are no usable pictures in {self.where}.", *self.warnings()]
        lines += self.splits_left_out()
        if self.empty_cells:
            lines.append(f"All {self.empty_cells:,} cells of {setting('cut')} are empty.")
        if self.other_files:
            kinds = (f"{count:,} {suffix}" for suffix, count in self.other_files.most_common(6))
            lines.append(f"Files that are not pictures: {', '.join(kinds)}.")
        if len(lines) == 1:
            lines.append("It is empty, apart from any hidden files.")
        return [*lines, f"Point {setting('data')} at pictures, such as JPEG, PNG or WebP."]
