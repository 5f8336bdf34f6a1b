"""Scores as text: the table that `gantrain metrics` prints, and the notes under it."""

from collections.abc import Callable, Mapping
from typing import Any

from gantrain.errors import setting
from gantrain.runs.scores import DISTANCES, NUMBERS, Score, format_metric
from gantrain.runs.scores import format_score as format_score

_ENOUGH_PICTURES = 1000


def heading(score: Score) -> str:
    return f"{score.description}\n\n{_line('', score.label)}"


def row(label: str, metrics: Mapping[str, float]) -> str:
    return _line(label, lambda name: format_metric(name, metrics[name]))


def seed_group(group: Mapping[str, Any]) -> str:
    title = f"\n{', '.join(group['names'])} differ only in their seed:"
    return "\n".join([title, row("mean", group["mean"]), row("standard deviation", group["std"])])


def _line(label: str, cell: Callable[[str], str]) -> str:
    cells = (cell(name).rjust(12 if name in DISTANCES else 10) for name in NUMBERS)
    return label.ljust(24) + "".join(cells)


def legend(score: Score) -> str:
    lines = [
        score.meaning,
        f"Lower is better for {score.label('kd')} too, and higher for the rest.",
    ]
    if not score.protocol:
        lines.append(f"To compare with published numbers, use {setting('protocol', 'fid50k')}.")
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
