"""The scores of a run's checkpoints, and which of them may be compared."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gantrain.runs.jsonl import append_row, read_rows
from gantrain.runtime.console import pluralize

NUMBERS = ("fd", "kd", "precision", "recall", "density", "coverage")


@dataclass(frozen=True, kw_only=True)
class Score:
    fd: float
    kd: float
    precision: float
    recall: float
    density: float
    coverage: float
    copies: float  # the share of samples that are near copies of a real picture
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

    def as_row(self, number: int, step: int) -> dict[str, Any]:
        return {"checkpoint": number, "step": step, **dataclasses.asdict(self)}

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

    def label(self, name: str) -> str:
        """A metric's name for display. Only the published protocol gets the published names."""
        if not self.is_fid or name not in ("fd", "kd"):
            return name
        published = {"fd": "FID", "kd": "KID"}[name]
        return f"{published}-50k" if self.protocol else f"approx. {published}"


Series = dict[int, Score]  # of one method, by checkpoint number, the oldest first


class Scores:
    """scores.jsonl. Each row names its checkpoint, and thereby its branch."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "scores.jsonl"

    def add(self, number: int, step: int, values: Score | dict[str, float]) -> None:
        fields = dataclasses.asdict(values) if isinstance(values, Score) else values
        append_row(self.path, {"checkpoint": number, "step": step, **fields})

    def all_series(self, numbers: Collection[int]) -> list[Series]:
        """The scores of these checkpoints by method. The first series is the one to rank by.

        That is the one with two or more scores, the newest checkpoint and the most checkpoints;
        or one with more samples, if it also has that series' best and newest checkpoints.
        """
        by_method: dict[object, Series] = defaultdict(dict)
        for row in self._rows(numbers):
            with suppress(KeyError, TypeError):
                score = Score.from_row(row)
                if all(math.isfinite(row[name]) for name in (*NUMBERS, "copies", "fake_count")):
                    by_method[score.method][row["checkpoint"]] = score

        def extent(series: Series) -> tuple[int, ...]:
            last = series[max(series)]
            reach = len(series) > 1, max(series), len(series)
            return *reach, last.class_frequencies, last.fake_count

        found = sorted(by_method.values(), key=extent, reverse=True)
        finalists = {ranked(found[0])[0], max(found[0])} if found else set()

        def sample_count(series: Series) -> int:
            qualifies = len(series) > 1 and finalists <= series.keys()
            return series[max(series)].fake_count * qualifies

        return sorted(found, key=sample_count, reverse=True)

    def series(self, numbers: Collection[int]) -> Series:
        return next(iter(self.all_series(numbers)), {})

    def latest(self, name: str, numbers: Collection[int]) -> dict[str, Any] | None:
        """Of the newest checkpoint that has a value for `name`, the row with the most reals."""
        rows = (row for row in self._rows(numbers) if isinstance(row.get(name), float))
        return max(rows, key=lambda r: (r["checkpoint"], r.get("real_count", 0)), default=None)

    def _rows(self, numbers: Collection[int]) -> list[dict[str, Any]]:
        wanted = set(numbers)
        rows = (row for row in read_rows(self.path) if isinstance(row.get("checkpoint"), int))
        return sorted((r for r in rows if r["checkpoint"] in wanted), key=lambda r: r["checkpoint"])


def ranked(series: Series) -> list[int]:
    """The checkpoints, the best first."""
    return sorted(series, key=lambda number: (series[number].fd, -number))
