"""Scores of checkpoints: which are comparable, which is best, and what to call them."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from gantrain.runs.jsonl import append_row, read_rows
from gantrain.runtime.console import pluralize

NUMBERS = ("fd", "kd", "precision", "recall", "density", "coverage")
DISTANCES = ("fd", "kd")
QUICK_SAMPLES = 256  # in the scores that are taken while training
RUNOFF_SAMPLES = 1000  # to decide between checkpoints whose quick scores are close
NOT_COMPARABLE = (
    "Their scores were measured in different ways, so they are not comparable. "
    "`gantrain metrics` scores several runs alike."
)
_CLOSE = 1.05  # Within this factor, other samples could reverse the order of two quick scores.
_MAX_FINALISTS = 3


def format_score(value: float) -> str:
    """Three significant digits, or all those before the point."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}" if value else "0"


def format_metric(name: str, value: float) -> str:
    return format_score(value) if name in DISTANCES else f"{value:.2f}"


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
    real_against_real: dict[str, float] | None = None  # NUMBERS, and the two counts
    held_out_copies: float | None = None  # `copies`, for real pictures that were not trained on
    following: float | None = None  # of held-out guides: 0 ignores them, 1 gives their targets
    classes: list[dict[str, Any]] = dataclasses.field(default_factory=list)

    @classmethod
    def from_row(cls, row: Mapping[str, Any]) -> "Score":
        return cls(**{f.name: row[f.name] for f in dataclasses.fields(cls) if f.name in row})

    def as_row(self, number: int, step: int) -> dict[str, Any]:
        return {"checkpoint": number, "step": step, **dataclasses.asdict(self)}

    def as_dict(self) -> dict[str, Any]:
        """With the words to show beside its numbers."""
        words = {name: getattr(self, name) for name in ("summary", "meaning", "description")}
        return dataclasses.asdict(self) | {"label": self.label("fd")} | words

    @property
    def method(self) -> tuple[object, ...]:
        """Scores are comparable only if this is equal."""
        counts = self.real_count, self.fake_count
        return self.extractor, self.data, *counts, self.protocol, self.class_frequencies

    def label(self, name: str) -> str:
        """A metric's name for display. Only the published protocol gets the published names."""
        if not self.is_fid or name not in DISTANCES:
            return name
        published = {"fd": "FID", "kd": "KID"}[name]
        return f"{published}-50k" if self.protocol else f"approx. {published}"

    @property
    def summary(self) -> str:
        samples = pluralize(self.fake_count, "sample")
        return f"{self.label('fd')} {format_score(self.fd)} ({samples})"

    @property
    def meaning(self) -> str:
        """Its direction and its yardstick, for someone who has never seen one."""
        text = f"{self.label('fd')} is the distance from the real pictures: lower is better."
        if not (real := self.real_against_real):
            return text
        text += f" Other real pictures score {format_score(real['fd'])}"
        if (real["real_count"], real["fake_count"]) == (self.real_count, self.fake_count):
            return f"{text}, which is about the best that samples can do."
        counts = f"{real['fake_count']:,} against {real['real_count']:,}"
        return f"{text}, but there are only enough for {counts}, and small counts score worse."

    @property
    def description(self) -> str:
        """Its method, in words."""
        samples = pluralize(self.fake_count, "sample")
        samples += " at the data's class frequencies" * self.class_frequencies
        text = f"{samples} against {pluralize(self.real_count, 'real picture')}"
        text += f", by {self.extractor}"
        if self.protocol:
            return f"{text}; the protocol that NVIDIA's StyleGAN code calls fid50k_full"
        return text + "; not the fid50k protocol" * self.is_fid


Series = dict[int, Score]  # of one method, by checkpoint number, the oldest first


class Entry(NamedTuple):
    number: int
    score: Score
    is_runoff: bool = False  # It was taken only to decide between finalists.


class Scores:
    """scores.jsonl. Each row names its checkpoint, and thereby its branch."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "scores.jsonl"

    def add(self, number: int, step: int, values: Score | dict[str, float], **marks: bool) -> None:
        fields = dataclasses.asdict(values) if isinstance(values, Score) else values
        append_row(self.path, {"checkpoint": number, "step": step, **fields, **marks})

    def entries(self) -> list[Entry]:
        entries = []
        for row in self._rows():
            with suppress(KeyError, TypeError):
                if all(math.isfinite(row[name]) for name in (*NUMBERS, "copies", "fake_count")):
                    entries.append(Entry(row["checkpoint"], Score.from_row(row), "runoff" in row))
        return entries

    def all_series(self, numbers: Collection[int]) -> list[Series]:
        return _main_first(_by_method(self.entries(), numbers).values())

    def latest(self, name: str, numbers: Collection[int]) -> dict[str, Any] | None:
        """Of the newest checkpoint that has a value for `name`, the row with the most reals."""
        wanted = set(numbers)
        rows = [r for r in self._rows() if r["checkpoint"] in wanted and _has_value(r.get(name))]
        return max(
            rows[::-1], key=lambda r: (r["checkpoint"], r.get("real_count", 0)), default=None
        )

    def _rows(self) -> list[dict[str, Any]]:
        return [row for row in read_rows(self.path) if isinstance(row.get("checkpoint"), int)]


class Scoreboard:
    """The scores of one branch. `series` is the one to show, and `ranking` says which is best.

    Where the leaders of `series` were also scored on more samples, that `runoff` orders them.
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        steps: Mapping[int, int],
        branch: Collection[int],
        existing: Collection[int],
    ) -> None:
        self._entries, self._steps, self._existing = entries, steps, set(existing)
        self._branch = {number for number in branch if number in steps}
        regular = [entry for entry in entries if not entry.is_runoff]
        self.all_series = _main_first(_by_method(regular, self._branch).values())
        self.series: Series = next(iter(self.all_series), {})

        order = [number for number in ranked(self.series) if number in self._existing]
        self._close = self._close_to_the_leader(order)
        self.runoff = self._find_runoff(order)
        self.ranking = list(dict.fromkeys([*ranked(self.runoff), *order]))

    def with_score(self, number: int, score: Score) -> "Scoreboard":
        entries = [*self._entries, Entry(number, score)]
        return Scoreboard(entries, self._steps, self._branch, self._existing)

    @property
    def best(self) -> int | None:
        """The checkpoint that "best" loads, even if it is the only one with a score."""
        return next(iter(self.ranking), None)

    @property
    def winner(self) -> int | None:
        """The one to call the best: `best`, if it has beaten another."""
        return self.best if len(self.by_step) > 1 else None

    @property
    def by_step(self) -> dict[int, Score]:
        """Going back or swapping discriminators saves a generator again. Here it counts once."""
        return {self._steps[number]: score for number, score in self.series.items()}

    @property
    def since_best(self) -> int:
        """How many scores have followed the best one. A tie is no new best."""
        newest = max(self.series, default=None)
        is_pending = newest in self.finalists and not any(
            number == newest and score.fake_count >= RUNOFF_SAMPLES
            for number, score, _ in self._entries
        )
        if self.best is None or is_pending:
            return 0
        deciding = self.runoff or self.series
        first = min(n for n, score in deciding.items() if score.fd == deciding[self.best].fd)
        return sum(step > self._steps[first] for step in self.by_step)

    @property
    def finalists(self) -> list[int]:
        """Leaders that their quick scores cannot tell apart, until they have had a runoff."""
        return [] if len(self._close) < 2 or set(self._close) <= self.runoff.keys() else self._close

    @property
    def worth_keeping(self) -> set[int]:
        """The best by each method, on this branch and overall, and any that may yet be."""
        keep = {*self.ranking[:1], *self.finalists}
        for among in (self._existing, self._existing & self._branch):
            keep |= {ranked(series)[0] for series in _by_method(self._entries, among).values()}
        return keep

    @property
    def runoff_note(self) -> str:
        """Why the best may not have the lowest number in `series`."""
        if not (leaders := ranked(self.runoff)[:_MAX_FINALISTS]):
            return ""
        first = self.runoff[leaders[0]]
        scores = ", ".join(f"{format_score(self.runoff[n].fd)} for checkpoint {n}" for n in leaders)
        return f"On {first.fake_count:,} samples, which decide, {first.label('fd')} is {scores}."

    def rows(self) -> list[dict[str, Any]]:
        return [score.as_row(number, self._steps[number]) for number, score in self.series.items()]

    def by_method(self, *, any_branch: bool = False) -> dict[object, Series]:
        return _by_method(self._entries, self._steps if any_branch else self._branch)

    def on_any_branch(self) -> Series:
        """`series`, and the scores of the other branches that are comparable with it."""
        method = next((score.method for score in self.series.values()), None)
        return self.by_method(any_branch=True).get(method, {})

    def _close_to_the_leader(self, order: Sequence[int]) -> list[int]:
        if not order or (leader := self.series[order[0]]).fake_count != QUICK_SAMPLES:
            return []
        close: dict[int, int] = {}
        for number in order:
            if self.series[number].fd <= _CLOSE * leader.fd:
                close.setdefault(self._steps[number], number)
        return list(close.values())[:_MAX_FINALISTS]

    def _find_runoff(self, order: Sequence[int]) -> Series:
        if not order:
            return {}
        leader, own = order[0], self.series[order[0]]
        larger = [
            series
            for series in _by_method(self._entries, order).values()
            if len(series) > 1 and leader in series
            if series[leader].fake_count > own.fake_count
            if series[leader].extractor == own.extractor
        ]

        def authority(series: Series) -> tuple[int, ...]:
            score = series[leader]
            return set(self._close) <= series.keys(), score.fake_count, len(series)

        return max(larger, key=authority, default={})


def shared_series(boards: Sequence[Scoreboard], *, any_branch: bool = False) -> list[Series]:
    """Each run's scores by the method that most of them have. It is empty for the others."""
    runs = [board.by_method(any_branch=any_branch) for board in boards]

    def reach(method: object) -> tuple[int, ...]:
        found = [run.get(method, {}) for run in runs]
        bests = sum(board.best in series for board, series in zip(boards, found, strict=True))
        samples = max(score.fake_count for series in found for score in series.values())
        return sum(map(bool, found)), bests, sum(map(len, found)), samples

    common = max((method for run in runs for method in run), key=reach, default=None)
    return [run.get(common, {}) for run in runs]


def ranked(series: Series) -> list[int]:
    """The checkpoints, the best first."""
    return sorted(series, key=lambda number: (series[number].fd, -number))


def _has_value(value: object) -> bool:
    return isinstance(value, float) or (isinstance(value, list) and bool(value))


def _by_method(entries: Iterable[Entry], numbers: Collection[int]) -> dict[object, Series]:
    wanted, found = set(numbers), defaultdict[object, Series](dict)
    for number, score, _ in sorted(entries, key=lambda entry: entry.number):
        if number in wanted:
            found[score.method][number] = score
    return dict(found)


def _main_first(all_series: Iterable[Series]) -> list[Series]:
    """The main series has two or more scores, the newest checkpoint and the most checkpoints.

    One with more samples replaces it, if it has that series' best and newest checkpoints.
    """

    def extent(series: Series) -> tuple[int, ...]:
        last = series[max(series)]
        return len(series) > 1, max(series), len(series), last.class_frequencies, last.fake_count

    found = sorted(all_series, key=extent, reverse=True)
    needed = {ranked(found[0])[0], max(found[0])} if found else set()

    def sample_count(series: Series) -> int:
        return series[max(series)].fake_count * (len(series) > 1 and needed <= series.keys())

    return sorted(found, key=sample_count, reverse=True)
