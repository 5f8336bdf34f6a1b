"""Scores as `gantrain metrics` prints them."""

from collections.abc import Mapping

from gantrain.reporting.advice import figure
from gantrain.runs.scores import NUMBERS, Score

_ENOUGH_PICTURES = 1000


def heading(score: Score) -> str:
    return f"{score.method_in_words}\n\n{_line('', [score.label(name) for name in NUMBERS])}"


def row(label: str, numbers: Mapping[str, float]) -> str:
    distances = [figure(numbers[name]) for name in NUMBERS[:2]]
    return _line(label, [*distances, *(f"{numbers[name]:.2f}" for name in NUMBERS[2:])])


def _line(label: str, cells: list[str]) -> str:
    return f"{label:<20}" + "".join(f"{cell:>10}" for cell in cells)


def key(score: Score, scale: Mapping[str, float] | None) -> str:
    lines = [f"Lower is better for {score.label('fd')} and {score.label('kd')}, else higher."]
    if scale:
        lines.append(
            f"Real against real ({scale['fake_count']:,} against {scale['real_count']:,} others) "
            "is about the best that samples can do."
        )
    return "\n".join(lines)


def caveat(score: Score) -> str | None:
    fewest = min(score.real_count, score.fake_count)
    if fewest >= _ENOUGH_PICTURES:
        return None
    meaning = "mean little" if fewest < 100 else "are rough"
    return (
        f"With only {fewest} pictures on one side, these numbers {meaning}, and "
        f"{score.label('fd')} comes out too high. Compare only at equal counts."
    )
