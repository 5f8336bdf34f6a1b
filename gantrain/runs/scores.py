"""The scores of a run's checkpoints, and which of them may be compared."""

import dataclasses
import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gantrain.runtime.console import pluralize
from gantrain.runtime.files import writing

NUMBERS = ("fd", "kd", "precision", "recall", "density", "coverage")


@dataclass(frozen=True, kw_only=True)
class Score:
    fd: float
    kd: float
    precision: float
    recall: float
    density: float
    coverage: float
    copies: float  # the share of samples that lie too near a real picture
    variety: float | None
    extractor: str
    is_fid: bool  # The extractor is the standard Inception, so fd and kd are FID and KID.
    real_count: int
    fake_count: int
    data: str  # a hash of the real pictures
    protocol: str | None = None  # "fid50k" for the published protocol
    class_frequencies: bool = False  # Classes were sampled as the data has them, not uniformly.

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> "Score":
        return cls(**{f.name: row[f.name] for f in dataclasses.fields(cls) if f.name in row})

    @property
    def method(self) -> tuple[object, ...]:
        """Scores are comparable only if this is equal."""
        counts = self.real_count, self.fake_count
        return self.extractor, self.data, *counts, self.protocol, self.class_frequencies

    @property
    def description(self) -> str:
        samples = pluralize(self.fake_count, "sample")
        samples += " at the data's class frequencies" * self.class_frequencies
        protocol = f"the {self.protocol} protocol" if self.protocol else "not the fid50k protocol"
        reals = pluralize(self.real_count, "real picture")
        return f"{samples} against {reals}, by {self.extractor}; {protocol}"

    method_in_words = description  # until its callers have switched

    def label(self, name: str) -> str:
        """A metric's name for display. Only the published protocol gets the published names."""
        if not self.is_fid or name not in ("fd", "kd"):
            return name
        published = {"fd": "FID", "kd": "KID"}[name]
        return f"{published}-50k" if self.protocol else f"approx. {published}"


Series = dict[int, Score]  # of one method, by checkpoint number, the oldest first


class Scores:
    """A file that is only appended to. Rows name their checkpoint, and so their branch."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "scores.jsonl"

    def add(self, number: int, step: int, findings: Score | dict[str, float]) -> None:
        fields = dataclasses.asdict(findings) if isinstance(findings, Score) else findings
        line = json.dumps({"checkpoint": number, "step": step, **fields}).encode() + b"\n"
        with writing(self.path), self.path.open("a+b") as file:
            file.seek(max(0, file.tell() - 1))
            was_cut_short = file.read(1) not in (b"", b"\n")
            file.write(b"\n" * was_cut_short + line)

    def all_series(self, numbers: Collection[int]) -> list[Series]:
        """The scores of these checkpoints, with the series that ranks them best first.

        That is one which has something to compare, reaches furthest, and covers most; or a more
        thorough one, if it also has the best and the newest of that one.
        """
        by_method: dict[object, Series] = defaultdict(dict)
        for row in self._rows(numbers):
            with suppress(KeyError, TypeError):
                score = Score.from_row(row)
                if all(math.isfinite(row[name]) for name in (*NUMBERS, "copies", "fake_count")):
                    by_method[score.method][row["checkpoint"]] = score

        def merit(series: Series) -> tuple[int, ...]:
            last = series[max(series)]
            reach = len(series) > 1, max(series), len(series)
            return *reach, last.class_frequencies, last.fake_count

        found = sorted(by_method.values(), key=merit, reverse=True)
        finalists = {ranked(found[0])[0], max(found[0])} if found else set()

        def thoroughness(series: Series) -> int:
            is_fit = len(series) > 1 and finalists <= series.keys()
            return series[max(series)].fake_count * is_fit

        return sorted(found, key=thoroughness, reverse=True)

    def series(self, numbers: Collection[int]) -> Series:
        return next(iter(self.all_series(numbers)), {})

    def latest(self, name: str, numbers: Collection[int]) -> dict[str, Any] | None:
        """The most thorough row that has `name`, of the newest checkpoint that has any."""
        rows = (row for row in self._rows(numbers) if isinstance(row.get(name), float))
        return max(rows, key=lambda r: (r["checkpoint"], r.get("real_count", 0)), default=None)

    def _rows(self, numbers: Collection[int]) -> list[dict[str, Any]]:
        wanted = set(numbers)
        rows = (row for row in rows_of(self.path) if isinstance(row.get("checkpoint"), int))
        return sorted((r for r in rows if r["checkpoint"] in wanted), key=lambda r: r["checkpoint"])


def rows_of(path: Path) -> Iterator[dict[str, Any]]:
    """The whole rows of a file of JSON lines. A kill may have cut one short."""
    with suppress(OSError), path.open("rb") as file:
        for line in file:
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                continue
            if isinstance(row, dict) and isinstance(row.get("step"), int):
                yield row


def ranked(series: Series) -> list[int]:
    """The checkpoints, the best first."""
    return sorted(series, key=lambda number: (series[number].fd, -number))
