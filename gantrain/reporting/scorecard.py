"""Scores as text: the table that `gantrain metrics` prints, and the notes under it."""

from collections.abc import Callable, Mapping
from typing import Any

from gantrain.runs.scores import NUMBERS, Score

_DISTANCES = ("fd", "kd")
_ENOUGH_PICTURES = 1000


def format_score(value: float) -> str:
    """Three significant digits, or all those before the point."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}" if value else "0"


def format_metric(name: str, value: float) -> str:
    return format_score(value) if name in _DISTANCES else f"{value:.2f}"


def heading(score: Score) -> str:
    return f"{score.description}\n\n{_line('', score.label)}"


def row(label: str, metrics: Mapping[str, float]) -> str:
    return _line(label, lambda name: format_metric(name, metrics[name]))


def seed_group(group: Mapping[str, Any]) -> str:
    title = f"\n{', '.join(group['names'])} differ only in their seed:"
    return "\n".join([title, row("mean", group["mean"]), row("standard deviation", group["std"])])


def _line(label: str, cell: Callable[[str], str]) -> str:
    cells = (cell(name).rjust(12 if name in _DISTANCES else 10) for name in NUMBERS)
    return label.ljust(24) + "".join(cells)


def legend(score: Score, baseline: Mapping[str, float] | None) -> str:
    lines = [f"Lower is better for {score.label('fd')} and {score.label('kd')}, else higher."]
    if baseline:
        counts = f"{baseline['fake_count']:,} against {baseline['real_count']:,} others"
        lines.append(f"Real against real ({counts}) is about the best that samples can do.")
    if not score.protocol:
        lines.append("To compare with published numbers, use --protocol fid50k.")
    return "\n".join(lines)


def caveat(score: Score) -> str | None:
    count = min(score.real_count, score.fake_count)
    if count >= _ENOUGH_PICTURES:
        return None
    meaning = "mean little" if count < 100 else "are rough"
    return (
        f"With only {count} pictures on one side, these numbers {meaning}, and "
        f"{score.label('fd')} comes out too high. Compare only at equal counts."
    )
